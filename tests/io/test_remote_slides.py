"""A slide in object storage opens as its local copy does, and only the needed bytes are fetched."""

import os
from functools import partial

import numpy as np
import pytest
import tifffile
from pyarrow import fs

from pass_ray.io import storage
from pass_ray.io.images import UnreadableError
from pass_ray.io.slide import Slide
from tests import odd_slides as odd
from tests.slides import damage, tissue_of

IMAGE = tissue_of(701, 1103)
IMAGE[300:400, 200:900] //= 2


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    """The folder that stands for s3://b."""
    system = fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem())
    monkeypatch.setattr(storage, "_bucket", lambda scheme, bucket: system)
    monkeypatch.setenv("PASS_RAY_CACHE", str(tmp_path / "cache"))
    (tmp_path / "b").mkdir()
    return tmp_path / "b"


def assert_opens_alike(path, by_ranges):
    local = Slide(str(path))
    remote = Slide(f"s3://b/{path.name}")
    for name in ("sizes", "downsamples", "bounds", "icc_profile", "unread"):
        assert getattr(remote, name) == getattr(local, name)
    assert remote._mpp == pytest.approx(local._mpp, rel=1e-6, nan_ok=True)
    for level, (width, height) in enumerate(local.sizes):
        box = (level, 0, 0, min(width, 1200), min(height, 1200))
        assert np.array_equal(remote.reader.read(*box), local.reader.read(*box))
    assert (path.parent.parent / "cache").exists() != by_ranges


@pytest.mark.parametrize(
    ("name", "write", "by_ranges"),
    [
        ("s.svs", partial(odd.aperio, note=b"|User = J\xf6rg"), True),
        ("s.tif", partial(odd.generic, untiled_page=True, missing=(0, 3)), True),
        ("s.tif", partial(odd.generic, reduced_flag=False), True),
        ("s.tif", partial(odd.philips, missing=(0,)), True),
        ("s.ome.tif", partial(odd.ome, layout="pages", byteorder=">"), True),
        ("s.ome.tif", partial(odd.ome, layout="planar"), True),
        ("s.qptiff", odd.qptiff, True),
        ("s.svs", partial(odd.aperio, missing=(6,)), False),
        ("s.svs", partial(odd.aperio_jpeg2000, ycbcr=True), False),
    ],
)
def test_generated_slides(bucket, name, write, by_ranges):
    assert_opens_alike(write(bucket / name, IMAGE), by_ranges)


@pytest.mark.parametrize(
    "name",
    [
        *("slides/CMU-1-Small-Region.svs", "slides/TCGA-CR-7395-01A-01-TS1.svs"),
        *("slides/boxes.tiff", "idc/slides/16534.tif", "odd/bioformats-jpeg.ome.tiff"),
    ],
)
def test_real_slides(real_data, bucket, name):
    path = bucket / storage.name(name)
    path.write_bytes((real_data / name).read_bytes())
    assert_opens_alike(path, by_ranges=True)


def test_only_the_needed_tiles_are_fetched_and_neighbours_together(bucket, monkeypatch):
    path = odd.generic(bucket / "s.tif", tissue_of(2048, 2048))
    slide = Slide("s3://b/s.tif")
    source = slide.reader.levels[0]._source
    fetch = source._request
    lengths = []
    monkeypatch.setattr(source, "_request", lambda *span: lengths.append(span[1]) or fetch(*span))
    corners = np.array([(0, 0), (256, 0), (300, 0), (1024, 1024)])
    assert len(list(slide.read_boxes(corners, 256, (256, 256)))) == 4
    with tifffile.TiffFile(path) as tiff:
        needed = sum(tiff.pages[0].databytecounts[index] for index in (0, 1, 2, 36))
    assert len(lengths) == 2
    assert needed <= sum(lengths) < 1.01 * needed


def test_damage_is_reported_as_it_is_on_a_disk(bucket):
    path = odd.aperio(bucket / "s.svs", IMAGE)
    damage(path, 1)
    tiles = dict(Slide("s3://b/s.svs").read_boxes(np.array([(0, 0), (256, 0)]), 256, (256, 256)))
    assert [isinstance(tiles[index], UnreadableError) for index in (0, 1)] == [False, True]
    os.truncate(path, path.stat().st_size // 2)
    with pytest.raises(UnreadableError, match="cut off"):
        Slide("s3://b/s.svs")
