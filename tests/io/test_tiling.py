import json

import numpy as np
import pytest
import shapely

from pass_ray import InputError, TileSettings
from pass_ray.io.cohort import read_cohort
from pass_ray.io.images import UnreadableError
from pass_ray.io.slide_files import holds_slides
from pass_ray.io.slides import open_slide
from pass_ray.io.tiling import survey
from pass_ray.models.lesions import find_lesions
from pass_ray.reports.heatmap import as_geojson
from tests.making import crop, save
from tests.slides import GLASS, asap, feature, geojson, pyramid, square, tissue_of


def tiles_of(path, **settings):
    settings = TileSettings(**settings)
    (entry,) = read_cohort(str(path), settings)
    return survey(entry, settings).tiles


def places(tiles):
    return set(zip(tiles["x"], tiles["y"], strict=True))


def test_islands_and_pale_tissue_are_kept_and_glass_is_not(tmp_path):
    image = np.clip(np.random.default_rng(0).normal(GLASS, 2, (1024, 1536, 3)), 0, 255).astype(
        np.uint8
    )
    image[:256, :256] = tissue_of(256, 256) // 2
    image[512:768, 1024:1536] = (238, 222, 234)
    image[768:, :256] = 0  # A scanner's filling.
    assert places(tiles_of(pyramid(tmp_path / "s.tif", image))) == {
        (0, 0),
        (1024, 512),
        (1280, 512),
    }


def test_all_tissue_and_all_glass(tmp_path):
    assert (
        len(
            tiles_of(pyramid(tmp_path / "a.tif", np.full((512, 768, 3), (236, 218, 230), np.uint8)))
        )
        == 6
    )
    assert (
        len(
            tiles_of(pyramid(tmp_path / "b.tif", np.full((512, 768, 3), (228, 226, 217), np.uint8)))
        )
        == 0
    )


def test_scale_stride_and_cap(tmp_path):
    path = pyramid(tmp_path / "s.tif", tissue_of(1027, 2051), mpp=0.243)
    assert set(tiles_of(path, mpp=1)["extent"]) == {1026}  # The level at 4.009, not 4.115.
    assert set(tiles_of(path, mpp=0.5)["extent"]) == {527}
    assert sorted(set(tiles_of(path, level=0, overlap=56)["y"])) == [0, 200, 400, 600, 800]
    capped = [places(tiles_of(path, level=0, max_per_class=5, seed=seed)) for seed in (0, 0, 1)]
    assert len(capped[0]) == 5
    assert capped[0] == capped[1] != capped[2]


def test_what_can_not_be_tiled_gets_its_cure(tmp_path):
    dark = np.zeros((512, 512, 3), np.uint8)
    dark[100:300, 100:300, 2] = 200
    for path, cure in {
        pyramid(tmp_path / "a.tif", tissue_of(512, 512), None): "--slide-mpp",
        pyramid(tmp_path / "b.tif", tissue_of(512, 512), 352.8): "implausible 352.8",
        pyramid(tmp_path / "c.tif", dark): "fluorescence",
        save(tmp_path / "d.tif", crop(0)): "untiled",
    }.items():
        with pytest.raises(UnreadableError, match=cure):
            tiles_of(path)
    assert len(tiles_of(tmp_path / "a.tif", slide_mpp=0.25)) == 1
    assert tiles_of(tmp_path / "b.tif", level=0)["mpp"].isna().all()


@pytest.mark.parametrize(
    ("name", "rest", "split"),
    [
        ("tumor_001", "normal", "train"),
        ("tumor_010", "", "train"),
        ("test_001", "normal", "test"),
        ("other", "", "train"),
    ],
)
def test_labels(tmp_path, name, rest, split):
    path = pyramid(tmp_path / f"{name}.tif", tissue_of(256, 1280))
    asap(
        tmp_path / f"xml/{name}.xml",
        ("_0", square(0, 0, 640, 256)),
        ("_2", square(0, 0, 256, 256)),
        ("_1", square(800, 9, 803, 12)),
    )
    tiles = tiles_of(path, annotations=str(tmp_path / "xml"))
    assert tiles["label"].tolist() == ["normal", "tumor", "", "", rest]
    assert tiles["tumor"].tolist() == [0, 1, 0.5, 9 / 65536, 0]
    assert (set(tiles["split"]), set(tiles["group"])) == ({split}, {name})


def test_geojson_goes_in_and_out_in_qupaths_frame_when_bounds_are_offset(tmp_path):
    path = pyramid(tmp_path / "s.tif", tissue_of(1024, 1024))
    bounds = open_slide(str(path)).bounds = (256, 512, 768, 512)  # As an MRXS file reports.
    drawn = shapely.box(256, 0, 512, 256)
    geojson(tmp_path / "json/s.geojson", feature(drawn))
    tiles = tiles_of(path, annotations=str(tmp_path / "json"))
    assert (len(tiles), places(tiles[tiles["label"] == "tumor"])) == (6, {(512, 512)})
    lesions = find_lesions(tiles[["x", "y"]].to_numpy(), 256, tiles["tumor"].to_numpy(), 0.5)
    (exported,) = json.loads(as_geojson(lesions, "tumor", bounds))["features"]
    assert shapely.geometry.shape(exported["geometry"]).equals(drawn)


def cohort(folder, *names, **settings):
    for name in names:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).touch()
    return read_cohort(str(folder), TileSettings(**settings))


def test_like_names_get_distinct_ids_and_a_patient_is_one_group(tmp_path):
    entries = cohort(
        tmp_path, "a/s.svs", "b/s.svs", "s.1.mrxs", "s.1/Data0000.dat", "patient_004_node_1.tif"
    )
    assert [entry.id for entry in entries] == ["a/s.svs", "b/s.svs", "patient_004_node_1", "s.1"]
    assert entries[2].group == "patient_004"


def test_annotations_and_slides_must_match(tmp_path):
    asap(tmp_path / "xml/tumor_002.xml", ("_0", square(0, 0, 9, 9)))
    with pytest.raises(InputError, match=r"tumor_002\.xml matches no slide"):
        cohort(tmp_path, "tumor_001.tif", annotations=str(tmp_path / "xml"))
    with pytest.raises(InputError, match=r"no outlines.*tumor_001"):
        cohort(tmp_path, "tumor_002.tif", annotations=str(tmp_path / "xml"))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a.svs,p,train\nb.svs,p,test", "Group p is in"),
        ("test_001.tif,p,train", "can't be in train"),
    ],
)
def test_a_table_that_leaks_is_refused(tmp_path, rows, message):
    (tmp_path / "t.csv").write_text(f"path,patient,split\n{rows}")
    with pytest.raises(InputError, match=message):
        read_cohort(str(tmp_path / "t.csv"), TileSettings())


@pytest.mark.parametrize("name", ["reference_all_slides.csv", "reference_test_only.csv"])
def test_camelyons_label_lists(real_data, tmp_path, name):
    entries = cohort(
        tmp_path, "test_001.tif", "test_003.tif", labels=str(real_data / "annotations" / name)
    )
    assert [entry.label for entry in entries] == ["tumor", "normal"]


def test_a_label_list_keeps_its_first_row_and_refuses_two_labels(tmp_path):
    labels = tmp_path / "labels.csv"
    labels.write_text("a.tif;Benign;None;None\nB;;None;None\n")
    entries = cohort(tmp_path, "a.tif", "b.tif", labels=str(labels))
    assert [entry.label for entry in entries] == ["Benign", ""]
    labels.write_text("a.tif,Benign\nA,Tumor\n")
    with pytest.raises(InputError, match="two labels to A"):
        cohort(tmp_path, "a.tif", labels=str(labels))


def test_tiff_patches_are_told_from_tiff_slides(tmp_path):
    assert holds_slides(str(pyramid(tmp_path / "slides/s.tif", tissue_of(512, 512)).parent))
    assert not holds_slides(str(save(tmp_path / "patches/p.tif", crop(0)).parent))
