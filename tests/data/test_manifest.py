import pandas as pd
import pytest

from pass_ray import InputError
from pass_ray.data.manifest import load_manifest
from pass_ray.io.csv_files import write_csv
from pass_ray.io.names import file_name

CLEAN = """path,label,split,group
d/1.png,007,train,01
d/é 2.png,None,validation,NA
d/3.png,1e3,test,1.0
"""


def touch(folder, *paths):
    for path in paths:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).touch()
    return str(folder)


def from_text(folder, text, encoding="utf-8"):
    (folder / "m.csv").write_bytes(text.encode(encoding))
    return load_manifest(str(folder / "m.csv"))


def test_clutter_is_never_a_patch_or_a_class(tmp_path):
    clutter = [
        "a/._1.png",
        "a/Thumbs.db",
        "a/notes.txt",
        "__MACOSX/a/1.png",
        ".cache/1.png",
        "a/.ipynb_checkpoints/1.png",
        "plot.png",
    ]
    rows = load_manifest(touch(tmp_path, "a/1.png", "b é/x y.JPG", "b é/2.tiff", *clutter))
    assert rows["label"].tolist() == ["a", "b é", "b é"]
    assert set(rows["split"]) == {"train"}


def test_split_folders_in_any_spelling(tmp_path):
    rows = load_manifest(
        touch(
            tmp_path,
            "Train/a/1.png",
            "val/a/1.png",
            "valid/b/1.png",
            "Test2/b/1.png",
            "external/a/1.png",
        )
    )
    assert sorted(zip(rows["split"], rows["label"], strict=True)) == [
        ("external", "a"),
        ("test2", "b"),
        ("train", "a"),
        ("validation", "a"),
        ("validation", "b"),
    ]


@pytest.mark.parametrize(
    "paths", [["set/a/1.png", "set/b/1.png"], ["train/1.png", "test/1.png"], ["a/notes.txt"]]
)
def test_unclear_folders_are_refused(tmp_path, paths):
    with pytest.raises(InputError, match=r"class/file|no images"):
        load_manifest(touch(tmp_path, *paths))


def test_real_folders_and_csv_agree(real_data):
    listed, scanned = (load_manifest(str(real_data / name)) for name in ("crc.csv", "crc"))
    columns = ["path", "label", "split"]
    assert sorted(listed[columns].values.tolist()) == sorted(scanned[columns].values.tolist())
    assert set(listed["group"][listed["split"] == "test"]) == {"05"}


def test_kbsmc_tree(real_data, tmp_path):
    names = pd.read_csv(real_data / "kbsmc-names.csv", dtype=str)
    rows = load_manifest(touch(tmp_path, *names["path"])).set_index("id").loc[names["path"]]
    assert rows[["label", "split"]].values.tolist() == names[["label", "split"]].values.tolist()
    assert rows["group"].tolist() == [path.split("/")[0] for path in names["path"]]


def test_kbsmc_test2_counts_grades_from_one(tmp_path):
    rows = load_manifest(
        touch(
            tmp_path,
            "first/tma06/1_2_3.jpg",
            "second/wsi_001/x/p_1.png",
            "second/wsi_002/y/p_4.png",
        )
    )
    assert rows[["label", "split", "group"]].values.tolist() == [
        ["3", "validation", "tma06"],
        ["0", "test2", "wsi_001"],
        ["3", "test2", "wsi_002"],
    ]


def test_text_stays_text(tmp_path):
    rows = from_text(tmp_path, CLEAN)
    assert rows["label"].tolist() == ["007", "None", "1e3"]
    assert rows["group"].tolist() == ["01", "NA", "1.0"]
    assert rows["path"][1] == str(tmp_path / "d/é 2.png")


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("path,label", "Path,LABEL").replace("group", "Patient"),
        ",,,\n" + CLEAN.replace("\n", "\n\n,,,\n"),
        CLEAN.replace("/", "\\"),
        "My patches\nExported 2024-01-02, by me\n\n" + CLEAN,
        "Image;;;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("train", "Train").replace("validation", "val"),
        CLEAN + "d/1.png,007,train,01",
    ],
)
def test_a_spreadsheets_csv_reads_as_the_clean_one(tmp_path, text):
    columns = ["id", "path", "label", "split", "group"]
    pd.testing.assert_frame_equal(from_text(tmp_path, text)[columns], from_text(tmp_path, CLEAN))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("one,two\n1,2\n", "no column for the path or the label. Its first line reads: one, two"),
        ("", "first line"),
        ("path,label\n", "no rows"),
        (CLEAN.replace("train", "trian"), "meant to be train"),
        (CLEAN + "d/4.png,a,train,1,extra\n", r"Line 5 of .*m.csv does not fit its header"),
        (CLEAN + "d/4.png,a,,2\n", "no split"),
        (CLEAN + "d/4.png,none,train,2\n", "differ only in case"),
        (CLEAN + "d/1.png,other,train,01\n", "two labels"),
        (CLEAN + "d/4.png,a,test,01\n", "Group 01 is in test and train"),
        (CLEAN + "d/../d/1.png,007,test,9\n", "1.png is in test and train"),
        ("id,path,label\n1,a.png,x\n1,b.png,x\n", "one id to several rows"),
    ],
)
def test_faults_are_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        from_text(tmp_path, text)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_are_named(tmp_path, encoding):
    with pytest.raises(InputError, match="CSV UTF-8"):
        from_text(tmp_path, CLEAN, encoding)


def test_parquet_numbers_become_text(tmp_path):
    pd.DataFrame({"path": ["a.png", "b.png"], "label": [1, None]}).to_parquet(
        tmp_path / "m.parquet"
    )
    assert load_manifest(str(tmp_path / "m.parquet"))["label"].tolist() == ["1", ""]


def test_file_names_are_distinct_visible_single_steps():
    names = [
        file_name(text)
        for text in ("a/b", "a_b", "a\\b", "..", ".", "", "<i>", "é" * 300, "tumör 1")
    ]
    assert len(set(names)) == len(names)
    assert all("/" not in name and name[0] != "." and len(name.encode()) < 200 for name in names)
    assert names[-1] == "tumör 1"


def test_formulas_are_written_as_text(tmp_path):
    write_csv(str(tmp_path / "t.csv"), pd.DataFrame({"a": ["=1+1", "b"], "n": [-1, 2]}))
    assert (tmp_path / "t.csv").read_text() == "a,n\n'=1+1,-1\nb,2\n"
