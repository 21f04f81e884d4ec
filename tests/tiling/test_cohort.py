import numpy as np
import pandas as pd
import pytest

from pass_ray import InputError, TileSettings
from pass_ray.tiling.cohort import read_cohort
from pass_ray.tiling.discovery import holds_slides
from pass_ray.tiling.tile_labels import label_tiles
from tests.making import crop, save
from tests.slides import asap, geojson, pyramid, square, tissue_of

TCGA = "TCGA-05-4244-01Z-00-DX"


def cohort(folder, *names, table=None, listed=None, **settings):
    """Empty slides in `folder`, read by the text of a `table` or with that of a --labels list."""
    for name in names:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).touch()
    if listed:
        (folder / "labels.csv").write_text(listed)
        settings["labels"] = str(folder / "labels.csv")
    if table:
        (folder / "table.csv").write_text(table)
    return read_cohort(str(folder / "table.csv" if table else folder), TileSettings(**settings))


def facts(entries, *names):
    return [tuple(getattr(entry, name) for name in names) for entry in entries]


def one_tile(entry):
    return label_tiles(entry, (0, 0, 256, 256), np.zeros((1, 2), int), 256, 0.75)


def test_like_names_get_distinct_ids_and_a_patient_is_one_group(tmp_path):
    entries = cohort(
        tmp_path, "a/s.svs", "b/s.svs", "s.1.mrxs", "s.1/Data0000.dat", "patient_004_node_1.tif"
    )
    assert [entry.id for entry in entries] == ["a/s.svs", "b/s.svs", "patient_004_node_1", "s.1"]
    assert entries[2].group == "patient_004"


def test_no_kind_of_slide_vanishes_and_pictures_are_slides_only_alone(tmp_path, capsys):
    names = [f"{ending}.{ending}" for ending in ("btf", "czi", "isyntax", "kfb", "qptiff", "vsi")]
    assert len(cohort(tmp_path / "", *names, "thumbnail.png")) == 6
    assert "Ignored 1 picture beside the slides: thumbnail.png" in capsys.readouterr().out
    assert facts(cohort(tmp_path / "pictures", "a.png", "b.JPG"), "id") == [("a",), ("b",)]
    assert facts(read_cohort(str(tmp_path / "thumbnail.png"), TileSettings()), "id") == [
        ("thumbnail",)
    ]


def test_a_clam_table_beside_its_slides_gives_patients_and_tile_labels(tmp_path):
    entries = cohort(
        tmp_path,
        *("slides/s1.svs", "slides/s2.ome.tif", "slides/s3.svs", "masks/s1.jpg"),
        table="case_id,slide_id,label\np1,s1,LUAD\np1,s2,Normal\np2,s3.svs,LUSC\n",
    )
    assert facts(entries, "path", "group") == [
        (f"{tmp_path}/slides/s1.svs", "p1"),
        (f"{tmp_path}/slides/s2.ome.tif", "p1"),
        (f"{tmp_path}/slides/s3.svs", "p2"),
    ]
    truths = list(map(one_tile, entries))
    assert [truth.labels[0] for truth in truths] == ["LUAD", "normal", "LUSC"]
    np.testing.assert_equal([truth.tumor[0] for truth in truths], [np.nan, 0, np.nan])
    assert holds_slides(str(tmp_path / "table.csv"))


def test_a_dataframe_of_slides_and_a_pattern(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = pd.DataFrame(
        {"wsi": ["p1_a.svs", "p1_b.svs"], "mpp": [0.25, None], "exhaustive": [1, 0]}
    )
    entries = read_cohort(frame, TileSettings(group_pattern="(p.)_"))
    assert facts(entries, "path", "group", "mpp", "exhaustive") == [
        (f"{tmp_path}/p1_a.svs", "p1", 0.25, True),
        (f"{tmp_path}/p1_b.svs", "p1", None, False),
    ]
    assert holds_slides(frame)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("path,patient,split\na.svs,p,train\nb.svs,p,test", "Group p is in"),
        (f"path,split\n{TCGA}1.svs,train\n{TCGA}2.svs,test", "Group TCGA-05-4244 is in"),
        ("path,split\ntest_001.tif,train", "can't be in train"),
        ("path,exhaustive\na.svs,partly", "row for a, `exhaustive` must be yes or no"),
    ],
)
def test_a_table_that_leaks_or_is_unclear_is_refused(tmp_path, table, message):
    with pytest.raises(InputError, match=message):
        cohort(tmp_path, table=table)


@pytest.mark.parametrize("name", ["reference_all_slides.csv", "reference_test_only.csv"])
def test_camelyons_label_lists(real_data, tmp_path, name):
    entries = cohort(
        tmp_path, "test_001.tif", "test_003.tif", labels=str(real_data / "annotations" / name)
    )
    assert [entry.label for entry in entries] == ["tumor", "normal"]


@pytest.mark.parametrize(
    "listed",
    [
        "a.tif;Benign;None;None\nB;;None;None\n",
        "a,Benign\n",
        "Reference standard\n\na,Benign,IDC\nq1,Benign,ILC\n",
        "Specimen,Finding\na.svs,Benign\n",
        "Slide,Finding\na,Benign\n",
        ",slide_id,age,diagnosis\n0,a,61,Benign\n",
    ],
)
def test_a_label_list_with_any_header_or_none(tmp_path, listed):
    assert facts(cohort(tmp_path, "a.tif", "b.tif", listed=listed), "label") == [("Benign",), ("",)]


def test_a_label_list_gives_patients_and_splits_and_names_what_it_misses(tmp_path, capsys):
    listed = "slide_id,case_id,label,set\na,p1,x,train\nb,p2,y,test\nd,p3,y,test\n"
    entries = cohort(tmp_path, "a.svs", "b.svs", "c.svs", listed=listed)
    assert facts(entries, "label", "group", "split") == [
        ("x", "p1", "train"),
        ("y", "p2", "test"),
        ("", "c", "train"),
    ]
    printed = capsys.readouterr().out
    assert "has no row for 1 slide: c" in printed
    assert "with no slide: d" in printed


@pytest.mark.parametrize("header", ["", "bcr_patient_barcode,label\n", "case_id,subtype\n"])
def test_bare_tcga_barcodes_label_their_slides(tmp_path, header):
    slides = (f"{TCGA}1.1f3a.svs", f"{TCGA}2.9bc0.svs", "TCGA-05-4244-11A-01-TS1.77aa.svs")
    entries = cohort(tmp_path, *slides, listed=f"{header}TCGA-05-4244,LUAD\nTCGA-05-4244-11,normal")
    assert [entry.label for entry in entries] == ["LUAD", "LUAD", "normal"]
    assert {entry.group for entry in entries} == {"TCGA-05-4244"}


@pytest.mark.parametrize(
    ("listed", "message"),
    [
        ("a.tif,Benign\nA,Tumor\n", "two labels to A"),
        ("s,Benign\n", "s could be .*x/s.svs or"),
        ("q,Benign\n", "names none of the slides"),
        ("Specimen,Donor,Finding\na,p1,Benign\n", "--column label=NAME"),
        ("slide,patient,label,split\na,p,1,train\nx/s,p,1,test\n", "Group p is in"),
    ],
)
def test_an_unclear_label_list_is_refused(tmp_path, listed, message):
    with pytest.raises(InputError, match=message):
        cohort(tmp_path, "a.tif", "x/s.svs", "y/s.svs", listed=listed)


def test_camelyon17s_stages_label_slides_and_not_tiles(tmp_path):
    stages = ["negative", "itc", "micro", "macro"]
    names = [f"patient_000_node_{node}.tif" for node in range(4)]
    listed = "patient,stage\npatient_000.zip,pN1\n" + "\n".join(map("{},{}".format, names, stages))
    asap(tmp_path / "xml/patient_000_node_3.xml", ("metastases", square(0, 0, 256, 256)))
    entries = cohort(tmp_path, *names, listed=listed, annotations=str(tmp_path / "xml"))
    truths = list(map(one_tile, entries))
    assert [truth.slide_label for truth in truths] == ["normal", "tumor", "tumor", "tumor"]
    assert [truth.labels[0] for truth in truths] == ["normal", "", "", "tumor"]
    assert [truth.record["given_label"] for truth in truths] == stages
    assert {entry.group for entry in entries} == {"patient_000"}


def test_negative_beside_positive_is_a_class_of_its_own(tmp_path):
    entries = cohort(tmp_path, table="path,label\na.svs,negative\nb.svs,positive")
    assert [entry.label for entry in entries] == ["negative", "positive"]


def test_exhaustive_outranks_a_name_and_a_table_outranks_both(tmp_path):
    table = "path,exhaustive\ntumor_001.tif,\ntumor_010.tif,\ntumor_002.tif,No"
    assert facts(cohort(tmp_path, table=table), "exhaustive") == [(True,), (False,), (False,)]
    flagged = cohort(tmp_path, table=table, exhaustive=True)
    assert facts(flagged, "exhaustive") == [(True,), (True,), (False,)]


def test_annotations_and_slides_must_match(tmp_path):
    asap(tmp_path / "xml/tumor_002.xml", ("_0", square(0, 0, 9, 9)))
    with pytest.raises(InputError, match=r"tumor_002\.xml matches no slide"):
        cohort(tmp_path, "tumor_001.tif", annotations=str(tmp_path / "xml"))
    with pytest.raises(InputError, match=r"no outlines.*tumor_001"):
        cohort(tmp_path, "tumor_002.tif", annotations=str(tmp_path / "xml"))


@pytest.mark.parametrize("name", ["x", "x.ome", "x.ome.tif", "X.outlines", "x.ome.outlines"])
def test_the_names_that_an_annotation_file_may_have(tmp_path, name):
    path = geojson(tmp_path / f"{name}.geojson", [])
    assert facts(cohort(tmp_path, "x.ome.tif", annotations=str(tmp_path)), "annotation") == [
        (path,)
    ]


@pytest.mark.parametrize("name", ["x.ndpi.ndpa", "drawn/x.qpdata", "drawn/x.csv", "drawn/y.ndpa"])
def test_outlines_of_an_unread_kind_are_refused_by_name(tmp_path, name):
    with pytest.raises(InputError, match=f"{name} are of a kind .* QuPath"):
        cohort(tmp_path, "x.ndpi", name, annotations=str(tmp_path))


def test_an_unknown_group_is_refused_early_and_entries_hold_no_geometry(tmp_path):
    asap(tmp_path / "a.xml", ("Stroma", square(0, 0, 9, 9)))
    with pytest.raises(InputError, match="no class: Stroma"):
        cohort(tmp_path, "a.svs", annotations=str(tmp_path))
    (entry,) = cohort(tmp_path, annotations=str(tmp_path), class_map=("stroma=Tumour",))
    assert "outlines" not in vars(entry)
    assert list(one_tile(entry).areas) == ["tumor"]


def test_tiff_patches_are_told_from_tiff_slides(tmp_path):
    assert holds_slides(str(pyramid(tmp_path / "slides/s.tif", tissue_of(512, 512)).parent))
    assert not holds_slides(str(save(tmp_path / "patches/p.tif", crop(0)).parent))
