"""A slide of 2,048 px has 64 tiles, and its tumour is a square of 16."""

import time
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import shapely

from pass_ray import TileSettings
from pass_ray.io.images import UnreadableError
from pass_ray.tiling.annotations import coverage, read_outlines
from pass_ray.tiling.cohort import read_cohort
from pass_ray.tiling.overlaps import class_areas
from pass_ray.tiling.tile_labels import label_tiles, outline_notes
from tests.slides import asap, feature, geojson, square

BOUNDS = (0, 0, 2048, 2048)
CORNERS = np.indices((8, 8)).reshape(2, -1).T * 256
TUMOR = shapely.box(512, 512, 1536, 1536)
WHOLE = shapely.box(*BOUNDS)


def truth_of(annotation, corners=CORNERS, **settings):
    slide = Path(annotation).with_suffix(".svs")
    slide.touch()
    settings = TileSettings(annotations=str(slide.parent), **settings)
    (entry,) = read_cohort(str(slide), settings)
    return label_tiles(entry, BOUNDS, corners, 256, 0.75)


def drawn(folder, *features, **settings):
    return truth_of(geojson(folder / "s.geojson", list(features)), **settings)


def notes(truth):
    return "\n".join(outline_notes([{"slide": "s", **truth.record}, {"slide": "failed"}]))


@pytest.mark.parametrize(
    ("name", "rest", "exhaustive"),
    [("tumor_001", "normal", True), ("tumor_010", "", False), ("other", "", False)],
)
def test_camelyons_groups_label_tiles(tmp_path, name, rest, exhaustive):
    path = asap(
        tmp_path / f"{name}.xml",
        ("_0", square(0, 0, 640, 256)),
        ("_2", square(0, 0, 256, 256)),
        ("_1", square(800, 9, 803, 12)),
    )
    truth = truth_of(path, CORNERS[:40:8])
    assert truth.labels.tolist() == ["normal", "tumor", "", "", rest]
    assert truth.tumor.tolist() == [0, 1, 0.5, 9 / 65536, 0]
    assert truth.exhaustive == exhaustive
    assert len(truth_of(path, CORNERS[:0]).labels) == 0


@pytest.mark.parametrize(
    ("others", "expected"),
    [
        ([(shapely.box(513, 0, 2048, 2048), "Normal")], {"tumor": 16, "normal": 32, "": 16}),
        ([(WHOLE, "Stroma")], {"tumor": 16, "stroma": 48}),
        ([(WHOLE, "None")], {"tumor": 16, "": 48}),
        ([(shapely.box(512, 512, 768, 768), "None")], {"tumor": 16, "": 48}),
        ([(TUMOR, "Normal")], {"tumor": 16, "": 48}),
        (
            [(WHOLE, "Stroma"), (shapely.box(768, 768, 1280, 1280), "negative")],
            {"tumor": 12, "normal": 4, "stroma": 48},
        ),
    ],
)
def test_the_smaller_outline_wins_and_an_ignored_one_does_nothing(tmp_path, others, expected):
    features = [feature(*other) for other in others] + [feature(TUMOR, "metastasis")]
    truth = drawn(tmp_path, *features, class_map=("Stroma=stroma", "None=ignore"))
    assert Counter(truth.labels) == expected


def test_overlaps_agree_with_painting_from_large_to_small():
    rng = np.random.default_rng(0)
    boxes = np.hstack([low := rng.integers(0, 80, (60, 2)), low + rng.integers(1, 40, (60, 2))])
    shapes = shapely.box(*boxes.T)
    classes = rng.choice(np.array(["a", "b", "c"], object), 60)
    painted = np.full((120, 120), "", object)
    for index in np.argsort(shapely.area(shapes), kind="stable")[::-1]:
        left, top, right, bottom = boxes[index]
        painted[left:right, top:bottom] = classes[index]
    corners = np.indices((12, 12)).reshape(2, -1).T * 10
    for name, area in class_areas(shapes, classes).items():
        expected = (painted == name).reshape(12, 10, 12, 10).mean((1, 3)).ravel()
        assert area.is_valid
        assert coverage(area, corners, 10) == pytest.approx(expected)


@pytest.mark.parametrize(
    "marks",
    [
        {"properties": {"objectType": "cell"}},
        {"properties": {"object_type": "tile"}},
        {"id": "PathCellObject"},
    ],
)
def test_detections_are_counted_and_label_nothing(tmp_path, marks):
    cell = feature(shapely.box(10, 10, 20, 20)) | marks
    truth = drawn(tmp_path, feature(TUMOR), cell, cell, exhaustive=True)
    assert Counter(truth.labels) == {"tumor": 16, "normal": 48}
    assert "Ignored 2 detections" in notes(truth)
    assert not drawn(tmp_path, cell, exhaustive=True).exhaustive


@pytest.mark.parametrize("box", [(4096, 4096, 12288, 12288), (0, 0, 8192, 8192)])
def test_outlines_mostly_off_the_slide_reject_it(tmp_path, box):
    with pytest.raises(UnreadableError, match=r"off the slide.*ends at \(2048, 2048\)"):
        drawn(tmp_path, feature(shapely.box(*box)), exhaustive=True)


def test_a_nearly_closed_line_is_closed_and_an_open_one_is_named(tmp_path):
    sides = square(512, 512, 1536, 1536)
    ruler = feature(shapely.LineString([(0, 0), (99, 99)]), "None")
    closed = drawn(
        tmp_path, feature(shapely.LineString([*sides, (512, 530)])), ruler, exhaustive=True
    )
    assert Counter(closed.labels) == {"tumor": 16, "normal": 48}
    assert notes(closed) == "Ignored 1 annotation with no area, on s."
    opened = drawn(tmp_path, feature(shapely.LineString(sides)), exhaustive=True)
    assert (set(opened.labels), opened.exhaustive) == ({""}, False)
    assert "1 open line, on s (tumor)" in notes(opened)


@pytest.mark.parametrize(
    ("name", "vertex", "polygon", "rectangle"),
    [("s.xml", "Vertex", "0", "1"), ("s.annotations", "V", "Polygon", "Rectangle")],
)
def test_imagescope_and_halo_negative_regions(tmp_path, name, vertex, polygon, rectangle):
    def region(kind, negative, points):
        vertices = "".join(f'<{vertex} X="{x}" Y="{y}"/>' for x, y in points)
        attributes = f'Type="{kind}" NegativeROA="{negative}"'
        return f"<Region {attributes}><Vertices>{vertices}</Vertices></Region>"

    regions = region(polygon, 0, square(512, 512, 1536, 1536))
    regions += region(rectangle, 1, [(768, 1280), (1280, 768)])
    regions += region(rectangle, 0, [(768, 768), (1024, 1024)])
    layer = f'<Annotation Name="Tumor"><Regions>{regions}</Regions></Annotation>'
    (tmp_path / name).write_text(f"<Annotations>{layer}</Annotations>")
    assert Counter(truth_of(tmp_path / name, exhaustive=True).labels) == {"tumor": 13, "normal": 51}


def test_real_imagescope_and_halo_files(real_data):
    path = real_data / "odd/imagescope.xml"
    stated = [float(region.get("Area")) for region in ElementTree.parse(path).iter("Region")]
    areas = read_outlines(str(path), {"cap": "cap", "layer 3": "3", "layer 4": "4"}).areas
    assert [areas["3"].area, areas["4"].area] == pytest.approx(stated[2:], rel=0.01)
    assert stated[1] * 0.97 < areas["cap"].area < sum(stated[:2]) * 1.01
    areas = read_outlines(str(real_data / "odd/halo.xml"), {"layer 1": "box"}).areas
    assert areas["tumor"].bounds == (1, 2, 5, 30)
    assert areas["tumor"].area + areas["box"].area == pytest.approx(9 * 39)


def test_many_small_outlines_take_about_linear_time(tmp_path):
    def seconds(side):
        places = np.indices((side, side)).reshape(2, -1).T * (2048 // side)
        cells = [feature(cell) for cell in shapely.box(*(places + 1).T, *(places + 5).T)]
        path = geojson(tmp_path / "s.geojson", [feature(WHOLE, "Normal"), *cells])
        start = time.process_time()
        assert truth_of(path).tumor.sum() * 256**2 == pytest.approx(16 * side**2)
        return time.process_time() - start

    assert seconds(128) < 16 * 4 * seconds(32)
