import subprocess
import sys
from importlib.util import find_spec
from unittest.mock import Mock

import numpy as np
import openslide
import pytest
import tifffile

from pass_ray.io.images import UnreadableError
from pass_ray.io.slide import Slide
from tests.slides import damage, pyramid, tissue_of

needs_cucim = pytest.mark.skipif(not find_spec("cucim"), reason="cuCIM is not installed")


@pytest.fixture(params=["openslide", "tifffile", pytest.param("cucim", marks=needs_cucim)])
def opened(request):
    """Opens a slide with each back end in turn."""

    def open_slide(path):
        slide = Slide(str(path), request.param.replace("tifffile", "auto"))
        assert slide.reader.name == request.param
        return slide

    return open_slide


def read(slide, corners, extent, side):
    found = dict(slide.read_boxes(np.array(corners), extent, (side, side)))
    return [found[index] for index in range(len(corners))]


def test_back_ends_agree_with_plain_openslide_on_a_real_slide(opened, real_data):
    path = real_data / "slides/CMU-1-Small-Region.svs"
    corners = [(x, y) for y in range(1500, 2600, 200) for x in range(700, 1500, 200)]
    plain = openslide.OpenSlide(path)
    for corner, tile in zip(corners, read(opened(path), corners, 200, 200), strict=True):
        assert (
            np.abs(
                np.asarray(plain.read_region(corner, 0, (200, 200)))[..., :3] - tile.astype(int)
            ).max()
            <= 2
        )


@pytest.mark.parametrize("downsample", [1, 2, 4, 8, 16])
def test_a_marker_is_in_place_at_every_scale_of_an_odd_pyramid(opened, tmp_path, downsample):
    image = np.full((2311, 2563, 3), 230, np.uint8)
    image[1792:1920, 2176:2304] = 0
    slide = opened(pyramid(tmp_path / "s.tif", image, downsamples=(1, 4, 16)))
    assert slide.downsamples[1] != 4
    assert slide.level_for(downsample) == {1: 0, 2: 0, 4: 1, 8: 1, 16: 2}[downsample]
    marked, edge = read(slide, [(2048, 1536), (2304, 2048)], 512, 512 // downsample)
    assert marked.shape == edge.shape == (512 // downsample, 512 // downsample, 3)
    centre = (np.argwhere(marked[..., 0] < 115).mean(0) + 0.5) * downsample
    assert centre == pytest.approx([320, 192], abs=downsample)
    assert (edge[-1, -1] == 255).all()


def test_boxes_off_the_files_grid_decode_each_tile_once(tmp_path):
    slide = Slide(str(pyramid(tmp_path / "s.tif", tissue_of(1024, 1024), downsamples=(1,))))
    level = slide.reader.levels[0]
    level.decode = decode = Mock(wraps=level.decode)
    read(slide, [(x, y) for y in range(0, 900, 96) for x in range(0, 900, 96)], 96, 96)
    assert decode.call_count == 16


def test_one_damaged_tile_loses_itself_alone(opened, tmp_path):
    path = pyramid(tmp_path / "s.tif", tissue_of(1024, 1024), downsamples=(1,))
    corners = [(x, y) for y in range(0, 1024, 256) for x in range(0, 1024, 256)]
    whole = read(opened(path), corners, 256, 256)
    damage(path, 5)
    tiles = read(opened(path), corners, 256, 256)
    assert isinstance(tiles.pop(5), UnreadableError)
    assert np.array_equal(tiles, whole[:5] + whole[6:])
    assert opened(path).thumbnail(8).shape == (128, 128, 3)


@pytest.mark.parametrize("compression", ["jpeg", "deflate"])
def test_unscanned_areas_are_white(tmp_path, compression):
    tiles = iter([tissue_of(256, 256), None])
    tifffile.imwrite(
        tmp_path / "s.tif",
        tiles,
        shape=(256, 512, 3),
        dtype="u1",
        tile=(256, 256),
        compression=compression,
    )
    scanned, unscanned = read(Slide(str(tmp_path / "s.tif")), [(0, 0), (256, 0)], 256, 256)
    assert scanned.mean() < 230
    assert (unscanned == 255).all()


@needs_cucim
def test_cucim_beside_torch_leaves_no_file_in_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.delenv("CUFILE_LOGFILE_PATH", raising=False)
    pyramid(tmp_path / "a.tif", tissue_of(512, 512))
    script = "import torch; from pass_ray.io.slide import Slide;"
    script += "print(Slide('a.tif', 'cucim').reader.name)"
    said = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert b"cucim" in said.stdout
    assert [path.name for path in tmp_path.iterdir()] == ["a.tif"]
