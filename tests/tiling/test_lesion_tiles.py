import numpy as np
import pytest
import shapely

from pass_ray import TileSettings
from pass_ray.tiling.annotations import coverage, read_outlines
from pass_ray.tiling.cohort import read_cohort
from pass_ray.tiling.grid import find_tiles
from pass_ray.tiling.lesion_tiles import centred_corners
from tests.slides import GLASS, feature, geojson, pyramid, tissue_of

LESIONS = {
    "large": shapely.box(0, 0, 600, 600),
    "across four tiles": shapely.box(994, 226, 1054, 286),
    "fills a tile once centred": shapely.box(1400, 130, 1656, 386),
    "at an edge": shapely.box(2, 1100, 30, 1130),
    "on the grid": shapely.box(886, 886, 906, 906),
    "sliver": shapely.box(1300, 700, 1301, 1000),
    "on glass": shapely.box(1880, 1370, 1920, 1410),
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    image = tissue_of(1536, 2048)
    image[1024:, 1536:] = GLASS
    for name in ("train", "test"):
        pyramid(folder / f"{name}.tif", image)
        geojson(folder / f"outlines/{name}.geojson", list(map(feature, LESIONS.values())))
    (folder / "slides.csv").write_text("path,split\ntrain.tif,train\ntest.tif,test\n")
    return folder


def tiles_of(project, slide=0, use_truth=True, **settings):
    settings = TileSettings(annotations=str(project / "outlines"), exhaustive=True, **settings)
    entry = read_cohort(str(project / "slides.csv"), settings)[slide]
    return find_tiles(entry, settings, use_truth=use_truth).tiles.set_index(["x", "y"])


def test_each_lesion_without_a_tile_gets_one_about_its_centre(project):
    grid = tiles_of(project, lesion_tiles="none")
    tiles = tiles_of(project)
    centred = tiles[tiles["centred"]]
    assert centred["tumor"].to_dict() == pytest.approx(
        {(896, 128): 60**2 / 256**2, (1400, 130): 1, (0, 987): 28 * 30 / 256**2}
    )
    assert set(centred["label"]) == {"tumor"}
    assert centred["tissue"].min() > 0.9
    changed = tiles.loc[grid.index, "label"] != grid["label"]
    assert changed[changed].index.tolist() == [(768, 768)]
    assert tiles["id"].is_unique
    assert (172, 172) in tiles_of(project, lesion_tiles="all").index


def test_outlines_add_no_tile_to_a_held_out_slide_or_a_scan(project):
    grid = tiles_of(project, lesion_tiles="none")
    for tiles in (tiles_of(project, slide=1), tiles_of(project, use_truth=False)):
        assert tiles["label"].to_dict() == grid["label"].to_dict()


def test_every_real_lesion_lies_in_a_tumour_tile(real_data):
    files = sorted(real_data.glob("annotations/*.xml"))
    assert files
    for path in files:
        tumor = read_outlines(str(path), {}).areas["tumor"]
        left, top, right, bottom = np.array(tumor.bounds, int) // 512
        grid = 512 * np.mgrid[left : right + 1, top : bottom + 1].reshape(2, -1).T
        labelled = grid[coverage(tumor, grid, 512) >= 0.75]
        added = centred_corners(tumor, labelled, 512, 2, (0, 0, 10**6, 10**6))
        corners = np.concatenate([labelled, added])
        tiles = shapely.union_all(shapely.box(*corners.T, *(corners + 512).T))
        assert shapely.intersects(shapely.get_parts(tumor), tiles).all()
        assert (coverage(tumor, added, 512) > 0).all()
