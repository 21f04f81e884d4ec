import re

import numpy as np
import pytest
import shapely

from pass_ray import InputError
from pass_ray.tiling.annotations import coverage, read_outlines
from tests.slides import asap, feature, geojson, square


def shoelace(ring):
    x, y = np.array(ring, float).T
    return abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2


def test_real_asap_files_have_their_shoelace_areas(real_data):
    for path in sorted(real_data.glob("annotations/*.xml")):
        drawn = {"tumor": 0, "normal": 0}
        for group, points in re.findall(
            r'PartOfGroup="(\w+)"[^>]*>\s*<Coordinates>(.*?)</Coo', path.read_text(), re.S
        ):
            drawn["normal" if group == "normal" else "tumor"] += shoelace(
                re.findall(r'X="(.*?)" Y="(.*?)"', points)
            )
        outlines = read_outlines(str(path), {})
        assert outlines.areas["tumor"].area == pytest.approx(
            drawn["tumor"] - drawn["normal"], rel=0.01
        )
        assert outlines.zero_area == ("015" in path.name)


def test_real_qupath_files_have_their_shoelace_areas(real_data):
    import json

    for path in sorted(real_data.glob("annotations/*.geojson")):
        document = json.loads(path.read_text())
        polygons = [
            each["geometry"]["coordinates"] for each in document.get("features", [document])
        ]
        expected = sum(shoelace(outer) - sum(map(shoelace, holes)) for outer, *holes in polygons)
        areas = read_outlines(str(path), {"ut": "ut", "i": "i", "none": "x"}).areas
        assert sum(area.area for area in areas.values()) == pytest.approx(expected)


def test_camelyons_groups(tmp_path):
    rings = [
        ("_0", square(0, 0, 10, 10)),
        ("_1", square(20, 0, 30, 10)),
        ("_2", square(2, 2, 5, 5)),
        ("None", [(1, 1), (2, 2)]),
    ]
    outlines = read_outlines(asap(tmp_path / "a.xml", *rings), {})
    assert (outlines.areas["tumor"].area, outlines.areas["normal"].area, outlines.zero_area) == (
        191,
        9,
        1,
    )


def test_a_lesion_inside_a_normal_area_stays(tmp_path):
    areas = read_outlines(
        asap(tmp_path / "a.xml", ("normal", square(0, 0, 10, 10)), ("Tumor", square(2, 2, 4, 4))),
        {},
    ).areas
    assert (areas["tumor"].area, areas["normal"].area) == (4, 96)


@pytest.mark.parametrize(
    ("ring", "area"),
    [
        ([(0, 0), (10, 10), (10, 0), (0, 10)], 50),
        (square(0, 0, 10, 10) + [(0, 0)] + square(2, 2, 8, 8) + [(2, 2)], 100),
    ],
)
def test_self_crossing_outlines_keep_all_their_area(tmp_path, ring, area):
    assert read_outlines(asap(tmp_path / "a.xml", ("_0", ring)), {}).areas["tumor"].area == area


@pytest.mark.parametrize(
    "wrap", [lambda f: f, lambda f: [f], lambda f: {"type": "FeatureCollection", "features": [f]}]
)
def test_geojson_in_any_wrapping_counts_from_the_scanned_area(tmp_path, wrap):
    holed = shapely.MultiPolygon(
        [(square(0, 0, 10, 10), [square(1, 1, 3, 3)]), (square(20, 0, 22, 2), [])]
    )
    document = wrap(feature(shapely.GeometryCollection([holed, shapely.Point(1, 1)])))
    outlines = read_outlines(geojson(tmp_path / "a.geojson", document), {})
    placed = outlines.on_slide((100, 200, 50, 50))["tumor"]
    assert (placed.area, placed.bounds, outlines.zero_area) == (100, (100, 200, 122, 210), 1)


def test_faults_are_named(tmp_path):
    with pytest.raises(InputError, match="Stroma"):
        read_outlines(asap(tmp_path / "a.xml", ("Stroma", square(0, 0, 9, 9))), {})
    (tmp_path / "b.xml").write_text(
        '<!DOCTYPE a [<!ENTITY b "c">]><ASAP_Annotations>&b;</ASAP_Annotations>'
    )
    with pytest.raises(InputError, match="entities"):
        read_outlines(str(tmp_path / "b.xml"), {})
    with pytest.raises(InputError, match="not ASAP, ImageScope or HALO XML, or QuPath"):
        read_outlines(geojson(tmp_path / "c.json", {"a": 1}), {})


@pytest.mark.parametrize("seed", range(3))
def test_coverage_equals_one_intersection_a_tile(seed):
    rng = np.random.default_rng(seed)
    area = shapely.union_all(
        shapely.buffer(shapely.points(rng.uniform(0, 300, (9, 2))), 40)
    ) | shapely.box(0, 0, 100, 50)
    corners = np.indices((30, 30)).reshape(2, -1).T * 10
    expected = (
        shapely.area(area & shapely.box(*corners.T, *(corners + 10 + 5 * seed).T))
        / (10 + 5 * seed) ** 2
    )
    assert coverage(area, corners, 10 + 5 * seed) == pytest.approx(expected)
