"""Columns, names and groups, as `train` gets them from patch tables and folders."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from pass_ray import InputError
from pass_ray.data.manifest import load_manifest
from pass_ray.settings.data import DataSettings
from tests.making import crop, save
from tests.slides import pyramid, tissue_of

TEXT = ["id", "path", "label", "split", "group"]


def touch(folder, *paths):
    for path in paths:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).touch()
    return folder


def load(data, **settings):
    return load_manifest(str(data), DataSettings(**settings))


def from_text(folder, text, **settings):
    (folder / "t.csv").write_text(text)
    return load(folder / "t.csv", **settings)


@pytest.mark.parametrize("name", ["case_id", "Patient ID", "PatientID", "subject", "submitter_id"])
def test_a_patient_under_any_usual_name_outranks_the_slide(tmp_path, name):
    with pytest.raises(InputError, match="Group p1 is in test and train"):
        from_text(
            tmp_path, f"path,label,split,slide_id,{name}\na.png,x,train,s1,p1\nb.png,y,test,s2,p1\n"
        )


@pytest.mark.parametrize(
    "header", ["filename,class,set", "Image,Diagnosis,Subset", "wsi,label,partition"]
)
def test_other_usual_names_are_known_and_said(tmp_path, capsys, header):
    rows = from_text(tmp_path, f"{header},age\na.png,x,train,61\nb.png,y,test,70\n")
    assert rows[["id", "label", "split", "group"]].values.tolist() == [
        ["a.png", "x", "train", ""],
        ["b.png", "y", "test", ""],
    ]
    printed = capsys.readouterr().out
    assert f"{header.split(',')[2]} as the split. Not used: age." in printed


@pytest.mark.parametrize(
    ("text", "message", "fix", "column", "expected"),
    [
        (
            "path,label,fold 1\na.png,x,test",
            "--column 'split=fold 1'",
            "split=fold 1",
            "split",
            "test",
        ),
        ("path,label,fold\na.png,x,test", "--column split= to leave", "split=", "split", "train"),
        ("path,label,set\na.png,x,colon", "holds colon", "split=", "split", "train"),
        (
            "path,class,diagnosis\na.png,x,y",
            "--column label=class",
            "label=Diagnosis",
            "label",
            "y",
        ),
        ("path,label,case,subject\na.png,x,c,s", "case and subject", "group=subject", "group", "s"),
        ("f1,grade\na.png,2", "--column path=NAME label=NAME", "path=f1 label=grade", "label", "2"),
    ],
)
def test_a_role_in_doubt_is_refused_until_it_is_chosen(
    tmp_path, text, message, fix, column, expected
):
    with pytest.raises(InputError, match=message):
        from_text(tmp_path, text)
    pairs = tuple(fix.split()) if fix.count("=") > 1 else (fix,)
    assert from_text(tmp_path, text, column=pairs)[column].tolist() == [expected]


def test_a_column_with_its_roles_own_name_needs_no_choice(tmp_path):
    text = "path,filename,label,class,split,fold\na.png,b.png,x,y,train,test\n"
    assert from_text(tmp_path, text)[["id", "label", "split"]].values.tolist() == [
        ["a.png", "x", "train"]
    ]
    assert from_text(tmp_path, text, column=("label=class",))["label"].tolist() == ["y"]
    with pytest.raises(InputError, match="group=patinet names no column"):
        from_text(tmp_path, text, column=("group=patinet",))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"column": ("patient=p",)}, "ROLE=NAME"),
        ({"column": ("label=a", "label=b")}, "repeats"),
        ({"group_pattern": "HE-.."}, "needs brackets"),
        ({"group_pattern": "(a"}, "not a regular expression"),
    ],
)
def test_wrong_settings_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        DataSettings(**settings)


@pytest.mark.parametrize(
    "text",
    [
        "path,label,split\n{0}1/a.png,x,train\nb_{0}2.png,y,test",
        "path,label,split,slide\na.png,x,train,{0}1\nb.png,y,test,{0}2",
        "path,label,split,group\na.png,x,train,{0}1\nb.png,y,test,{0}2",
    ],
)
def test_two_tcga_slides_of_one_patient_are_one_group(tmp_path, text):
    with pytest.raises(InputError, match="Group TCGA-05-4244 is in test and train"):
        from_text(tmp_path, text.format("TCGA-05-4244-01Z-00-DX"))


def test_the_kather_layout(tmp_path):
    for name in (
        "01_TUMOR/1A11_CRC-Prim-HE-07_022.tif_Row_601_Col_151.tif",
        "02_STROMA/10AB_CRC-Prim-HE-02_copy.tif_Row_1_Col_301.tif",
    ):
        save(tmp_path / name, crop(0, 150))
    rows = load(tmp_path, group_pattern=r"HE-(\d+)")
    assert rows[["label", "group"]].values.tolist() == [["01_TUMOR", "07"], ["02_STROMA", "02"]]
    with pytest.raises(InputError, match="no group in 1 path: 02_STROMA/10AB"):
        load(tmp_path, group_pattern="HE-(07)")


def test_real_idc_tiles_by_pattern_have_their_tables_patients(real_data):
    found = load(real_data / "idc/tiles", group_pattern=r"^(\d+)_idx")
    listed = load(real_data / "idc/tiles.csv")
    columns = ["path", "label", "group"]
    assert sorted(found[columns].values.tolist()) == sorted(listed[columns].values.tolist())
    assert found["group"].nunique() == 200


@pytest.mark.parametrize(
    "layout", ["{label}/{group}/1.png", "{group}/{label}/1.png", "train/{label}/{group}/1.png"]
)
def test_a_folder_may_be_the_group(tmp_path, layout):
    pairs = [["a", "s1"], ["a", "s2"], ["b", "s1"]]
    touch(tmp_path, *(layout.format(label=label, group=group) for label, group in pairs))
    with pytest.raises(InputError, match="--group-pattern"):
        load(tmp_path)
    rows = load(tmp_path, group_pattern=r"(s\d)/")
    assert sorted(rows[["label", "group"]].values.tolist()) == pairs


@pytest.mark.parametrize("ending", ["", ".tif"])
@pytest.mark.parametrize("given", ["labels.csv", "."])
def test_names_find_their_files_under_the_tables_folder(tmp_path, ending, given):
    touch(tmp_path, "images/007.tif", "images/1.5.tif")
    (tmp_path / "labels.csv").write_text(f"id,label\n007{ending},0\n1.5{ending},1\n")
    rows = load(tmp_path / given)
    assert rows["path"].tolist() == [f"{tmp_path}/images/007.tif", f"{tmp_path}/images/1.5.tif"]
    assert rows["label"].tolist() == ["0", "1"]


def test_a_name_with_two_files_or_names_with_none_are_refused(tmp_path):
    touch(tmp_path, "images/a.tif", "masks/a.png")
    with pytest.raises(InputError, match=r"a could be images/a\.tif or masks/a\.png"):
        from_text(tmp_path, "id,label\na,0\n")
    with pytest.raises(InputError, match=r"No file under .* column id"):
        from_text(tmp_path, "id,label\nb,0\n")
    assert from_text(tmp_path, "id,label\nimages/a,0\n")["path"][0].endswith("images/a.tif")


def test_a_workbook_and_a_dataframe_read_as_the_csv(tmp_path, monkeypatch):
    clean = from_text(tmp_path, "path,label,patient,mpp\na.png,1,007,0.5\nb.png,,NA,\n")
    frame = pd.DataFrame(
        {
            "Path": ["a.png", "b.png"],
            "label": [1, None],
            "patient": ["007", "NA"],
            "mpp": [0.5, None],
        }
    )
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        pd.DataFrame([["Cohort of 2024"]]).to_excel(book, header=False, index=False)
        frame.to_excel(book, startrow=2)
    monkeypatch.chdir(tmp_path)
    objects = frame.assign(
        Path=frame["Path"].map(Path), patient=frame["patient"].astype("category")
    )
    for data in (
        str(tmp_path / "t.xlsx"),
        frame,
        objects.set_index("Path"),
        frame.set_axis([5, 5]),
    ):
        pd.testing.assert_frame_equal(load_manifest(data)[[*TEXT, "mpp"]], clean[[*TEXT, "mpp"]])
    assert list(frame) == ["Path", "label", "patient", "mpp"]
    (tmp_path / "t.xlsx").write_text("path,label")
    with pytest.raises(InputError, match="not a readable workbook"):
        load(tmp_path / "t.xlsx")


def test_a_decimal_comma_is_read_and_other_text_is_named(tmp_path):
    rows = from_text(tmp_path, "path;label;mpp\na.png;x;0,5\nb.png;x;NA\n")
    np.testing.assert_equal(rows["mpp"].tolist(), [0.5, np.nan])
    with pytest.raises(InputError, match=r"t\.csv, the row for b\.png has the mpp 20x"):
        from_text(tmp_path, "path,label,mpp\na.png,x,0.5\nb.png,x,20x\n")


def test_a_stitched_row_has_no_group(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = "TCGA-05-4244-01Z_1.png"
    frame = pd.DataFrame(
        {"path": [name, f"new/{name}"], "label": "x", "sources": [None, [name]], "source_ids": None}
    )
    assert load_manifest(frame)["group"].tolist() == ["TCGA-05-4244", ""]
    by_pattern = load_manifest(frame, DataSettings(group_pattern=r"_(\d)"))
    assert by_pattern["group"].tolist() == ["1", ""]


def test_slides_are_refused_with_tile_as_the_fix(tmp_path):
    slide = pyramid(tmp_path / "tiff/tumor/a.tif", tissue_of(512, 512))
    touch(tmp_path, "svs/b.svs", "svs/b.png")
    (tmp_path / "t.csv").write_text("slide_id,label\na,x\nb,y\n")
    for data in (slide, tmp_path / "tiff", tmp_path / "svs", tmp_path / "t.csv"):
        with pytest.raises(InputError, match="pass-ray tile"):
            load(data)


def test_large_patches_and_a_slide_among_many_patches_are_still_patches(tmp_path, capsys):
    save(tmp_path / "a/0.tif", np.zeros((8, 3000, 3), np.uint8))
    touch(tmp_path, "source.svs", *(f"b/{number}.png" for number in range(11)))
    assert len(load(tmp_path)) == 12
    assert "Ignored 1 slide among the patches: source.svs" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("column", "cells"),
    [("patient", ["12", "12.0"]), ("label", ["tumor", "tumor."]), ("label", ["1", "\uff11"])],
)
def test_one_value_written_two_ways_is_refused(column, cells):
    rows = pd.DataFrame({"path": ["/a/1.png", "/a/2.png"], "label": "a", column: cells})
    with pytest.raises(InputError, match="Write each one way"):
        load_manifest(rows)
