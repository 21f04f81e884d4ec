import json
from types import SimpleNamespace

import numpy as np
import pytest
import shapely

from pass_ray import TileSettings
from pass_ray.inference.qupath import lesions_geojson, measured_tiles_geojson
from pass_ray.inference.slide_map import Lesion
from pass_ray.inference.tile_grid import TileGrid
from pass_ray.io.images import UnreadableError
from pass_ray.io.slide import open_slide
from pass_ray.tiling.cohort import read_cohort
from pass_ray.tiling.grid import find_tiles
from tests.making import crop, save
from tests.slides import GLASS, feature, geojson, pyramid, tissue_of


def tiles_of(path, **settings):
    settings = TileSettings(**settings)
    (entry,) = read_cohort(str(path), settings)
    return find_tiles(entry, settings).tiles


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
        save(tmp_path / "d.tif", crop(0)): "--slide-mpp",
    }.items():
        with pytest.raises(UnreadableError, match=cure):
            tiles_of(path)
    assert len(tiles_of(tmp_path / "a.tif", slide_mpp=0.25)) == 1
    assert tiles_of(tmp_path / "b.tif", level=0)["mpp"].isna().all()


def test_geojson_goes_in_and_out_in_qupaths_frame_when_bounds_are_offset(tmp_path):
    path = pyramid(tmp_path / "s.tif", tissue_of(1024, 1024))
    bounds = open_slide(str(path)).bounds = (256, 512, 768, 512)  # As an MRXS file reports.
    drawn = shapely.box(256, 0, 512, 256)
    geojson(tmp_path / "json/s.geojson", feature(drawn))
    tiles = tiles_of(path, annotations=str(tmp_path / "json"))
    assert (len(tiles), places(tiles[tiles["label"] == "tumor"])) == (6, {(512, 512)})
    lesion = Lesion(shapely.box(512, 512, 768, 768), 1.0, "tumor")
    (exported,) = json.loads(lesions_geojson(SimpleNamespace(lesions=[lesion]), bounds))["features"]
    assert shapely.geometry.shape(exported["geometry"]).equals(drawn)
    grid = TileGrid.of(np.array([[512, 512]]), 256, 256)
    (exported,) = json.loads(measured_tiles_geojson(grid, bounds, {"p": np.ones(1)}))["features"]
    assert shapely.geometry.shape(exported["geometry"]).equals(drawn)
