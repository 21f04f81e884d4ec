"""Each kind of slide file gives the right pixels and geometry, with each reader."""

import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec

import numpy as np
import openslide
import pytest
import tifffile
from PIL import Image, ImageCms

from pass_ray import InputError
from pass_ray.io import slide as slides
from pass_ray.io.images import UnreadableError, on_white
from pass_ray.io.slide import Slide, open_slide, use_reader
from tests import odd_slides as odd
from tests.slides import damage, tissue_of

needs_cucim = pytest.mark.skipif(not find_spec("cucim"), reason="cuCIM is not installed")
IMAGE = tissue_of(700, 1100)
IMAGE[:, 512:] = IMAGE[::-1, 512:, ::-1]  # So that a misplaced tile shows.
IMAGE[300:400, 200:900] //= 2


@pytest.fixture(params=["auto", "openslide", pytest.param("cucim", marks=needs_cucim)])
def reader(request, monkeypatch):
    if request.param != "cucim":
        monkeypatch.setitem(sys.modules, "cucim.clara", None)  # Importing it would now fail.
    return request.param


def whole(slide, level=0):
    return slide.reader.read(level, 0, 0, *slide.sizes[level])


def assert_as_openslide(path, reader):
    slide = Slide(str(path), reader)
    plain = openslide.OpenSlide(path)
    assert (slide.sizes, slide.downsamples) == (plain.level_dimensions, plain.level_downsamples)
    for level, size in enumerate(slide.sizes):
        expected = np.asarray(on_white(plain.read_region((0, 0), level, size)))
        assert np.array_equal(whole(slide, level), expected), level
    return slide


@pytest.mark.parametrize(
    ("name", "default"),
    [
        ("slides/CMU-1-Small-Region.svs", "tifffile"),
        ("slides/TCGA-CR-7395-01A-01-TS1.svs", "tifffile"),
        ("slides/boxes.tiff", "tifffile"),
        ("slides/boxes-dicom/boxes_0.dcm", "openslide"),
        *((f"idc/slides/{n}.tif", "tifffile") for n in (9228, 12871, 13404, 13689, 15514, 16534)),
    ],
)
def test_real_slides_have_openslides_pixels(real_data, reader, name, default):
    path = real_data / name
    if "TCGA" in name and reader == "openslide":
        assert Slide(str(path), reader).reader.name == reader  # Decoding it twice is slow.
        return
    assert assert_as_openslide(path, reader).reader.name in (default, reader)


READ_RIGHTLY = {
    "UPPER.SVS": odd.aperio,
    "latin-1.svs": partial(odd.aperio, note="|User = Jörg".encode("latin-1")),
    "thumbnail.svs": odd.aperio,
    "empty tile.svs": partial(odd.aperio, missing=(6,)),
    "empty reduced tile.svs": partial(odd.aperio, missing_reduced=(0,)),
    "jpeg 2000.svs": partial(odd.aperio_jpeg2000, ycbcr=False),
    "jpeg 2000 ycbcr.svs": partial(odd.aperio_jpeg2000, ycbcr=True),
    "no reduced flag.tif": partial(odd.generic, reduced_flag=False),
    "untiled page.tif": partial(odd.generic, untiled_page=True),
    "sparse.tif": partial(odd.generic, missing=(0, 1, 2, 3, 4, 5, 10)),
    "lzw.btf": partial(odd.generic, compression="lzw", predictor=True),
    "raw.tif": partial(odd.generic, compression=None),
    "philips.tif": partial(odd.philips, missing=(0, 1, 7)),
}


@pytest.mark.parametrize("name", READ_RIGHTLY)
def test_odd_files_have_openslides_pixels(tmp_path, reader, name):
    slide = assert_as_openslide(READ_RIGHTLY[name](tmp_path / name, IMAGE), reader)
    assert slide.mpp() == pytest.approx(0.5)
    assert slide.bounds == (0, 0, *slide.sizes[0])
    if reader != "cucim":
        is_fast = reader == "auto" and "ycbcr" not in name
        assert slide.reader.name == ("tifffile" if is_fast else "openslide")


def test_an_empty_aperio_tile_is_redrawn_from_the_level_below(tmp_path, reader):
    slide = Slide(str(odd.aperio(tmp_path / "s.svs", IMAGE, missing_reduced=(0,))), reader)
    assert np.abs(whole(slide, 1) - odd.reduced(IMAGE, 4).astype(int)).mean() < 12


def sixteen_bits(path, image, bits=16):
    wide = image.astype(np.uint16) << (bits - 8)
    return odd.ome(path, wide, metadata={"PhysicalSizeX": 0.5, "SignificantBits": bits})


def blue_first(path, image):
    metadata = {"PhysicalSizeX": 0.5, "Channel": {"Name": ["Blue", "Green", "Red"]}}
    return odd.ome(path, np.ascontiguousarray(image[..., ::-1]), "pages", metadata=metadata)


MISREAD_BY_OPENSLIDE = {
    "tagged rgb.tif": odd.ycbcr_tagged_rgb,
    "tagged rgb.svs": partial(odd.ycbcr_tagged_rgb, write=odd.aperio),
    "levels.ome.tif": odd.ome,
    "big-endian.ome.tif": partial(odd.ome, byteorder=">"),
    "planar.ome.tif": partial(odd.ome, layout="planar"),
    "pages.ome.tif": partial(odd.ome, layout="pages"),
    "jpeg pages.ome.tif": partial(odd.ome, layout="pages", compression="jpeg"),
    "untiled pages.ome.tif": partial(odd.ome, layout="pages", tile=None),
    "untiled planar.ome.tif": partial(odd.ome, layout="planar", tile=None),
    "jpeg 2000.ome.tif": partial(odd.ome, compression="jpeg2000"),
    "nm.ome.tif": partial(odd.ome, metadata={"PhysicalSizeX": 500, "PhysicalSizeXUnit": "nm"}),
    "16 bits.ome.tif": sixteen_bits,
    "12 bits.ome.tif": partial(sixteen_bits, bits=12),
    "blue first.ome.tif": blue_first,
    "webp.tif": partial(odd.generic, compression="webp"),
    "scan.qptiff": odd.qptiff,
}


@pytest.mark.parametrize("name", MISREAD_BY_OPENSLIDE)
def test_other_files_have_their_colours_levels_and_scale(tmp_path, reader, name):
    slide = Slide(str(MISREAD_BY_OPENSLIDE[name](tmp_path / name, IMAGE)), reader)
    downsample = 2 if name == "scan.qptiff" else 4
    assert slide.downsamples == (1, downsample)
    assert (slide.mpp(), slide.unread) == (pytest.approx(0.5), "")
    tolerance = 4 if "tagged" in name or "jpeg pages" in name else 1 if "bits" in name else 0
    assert np.abs(whole(slide) - IMAGE.astype(int)).mean() <= tolerance
    assert np.abs(whole(slide, 1) - odd.reduced(IMAGE, downsample).astype(int)).mean() <= tolerance


@pytest.mark.parametrize("name", ["bioformats-jpeg.ome.tiff", "bioformats-zlib.ome.tiff"])
def test_bio_formats_files(real_data, reader, name):
    path = real_data / "odd" / name
    pixels = whole(Slide(str(path), reader))
    assert np.array_equal(pixels, tifffile.imread(path))
    lossless = tifffile.imread(real_data / "odd/bioformats-zlib.ome.tiff")
    # The picture has sharp colour edges, which JPEG blurs.
    assert np.abs(odd.reduced(pixels, 8) - odd.reduced(lossless, 8).astype(int)).mean() < 5


def test_planes_and_images_that_are_not_read_are_named(tmp_path):
    with tifffile.TiffWriter(tmp_path / "s.ome.tif") as tiff:
        tiff.write(IMAGE[:300, :300], tile=(256, 256))
        tiff.write(np.stack([IMAGE, IMAGE // 2]), tile=(256, 256), metadata={"axes": "ZYXS"})
    slide = Slide(str(tmp_path / "s.ome.tif"))
    assert np.array_equal(whole(slide), IMAGE)
    assert slide.unread == "all but the largest of 2 images; all but the first of 2 planes"


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        *(("s.png", "RGB"), ("s.png", "RGBA"), ("s.jpg", "RGB")),
        *(("s.tif", mode) for mode in ("RGB", "RGBA", "P", "L", "CMYK")),
    ],
)
def test_an_untiled_image_is_a_slide(tmp_path, reader, name, mode):
    image = Image.fromarray(IMAGE).convert(mode)
    if mode == "RGBA":
        image.paste((0, 0, 0, 0), (250, 250, 300, 300))
    image.save(tmp_path / name)
    slide = Slide(str(tmp_path / name), reader)
    assert (slide.sizes, slide.is_tiled) == (((1100, 700),), False)
    ((_, tile),) = slide.read_boxes(np.array([[200, 100]]), 256, (256, 256))
    assert np.array_equal(tile, np.asarray(on_white(Image.open(tmp_path / name)))[100:356, 200:456])
    with pytest.raises(UnreadableError, match="--slide-mpp"):
        slide.mpp()


def test_an_untiled_image_past_the_limit_is_refused_with_the_conversion(tmp_path):
    Image.new("1", (10_001, 10_000)).save(tmp_path / "s.png")
    tifffile.imwrite(tmp_path / "s.tif", shape=(10_000, 10_001), dtype="u1")
    for name in ("s.png", "s.tif"):
        with pytest.raises(UnreadableError, match=r"over 100 megapixels.*vips tiffsave"):
            Slide(str(tmp_path / name))


@pytest.mark.parametrize(
    ("name", "cure"),
    [("s.vsi", "QuPath"), ("s.CZI", "QuPath"), ("s.isyntax", "isyntax2raw"), ("s.kfb", "KFBIO")],
)
def test_an_unread_format_gets_its_conversion(tmp_path, name, cure):
    odd.generic(tmp_path / name, IMAGE)  # A .vsi file's preview is such a TIFF.
    with pytest.raises(UnreadableError, match=f"convert it.*{cure}"):
        Slide(str(tmp_path / name))


def test_many_channels_are_refused_as_fluorescence(tmp_path):
    channels = np.zeros((5, 512, 512), np.uint8)
    tifffile.imwrite(tmp_path / "s.ome.tif", channels, tile=(256, 256), metadata={"axes": "CYX"})
    with pytest.raises(UnreadableError, match="5 channels, as in fluorescence"):
        Slide(str(tmp_path / "s.ome.tif"))


@pytest.mark.parametrize("name", ["s.svs", "s.tif", "s.ome.tif", "s.png"])
@pytest.mark.parametrize("fraction", [0, 0.001, 0.5])
def test_a_cut_off_file_is_refused(tmp_path, name, fraction):
    path = tmp_path / name
    if name == "s.png":
        Image.fromarray(IMAGE).save(path)
    else:
        {"s.svs": odd.aperio, "s.tif": odd.generic, "s.ome.tif": odd.ome}[name](path, IMAGE)
    os.truncate(path, int(path.stat().st_size * fraction))
    with pytest.raises(UnreadableError, match=r"damaged|empty"):
        Slide(str(path)).thumbnail(8)


@pytest.mark.parametrize("name", ["jpeg 2000.svs", "lzw.btf", "philips.tif", "pages.ome.tif"])
def test_a_damaged_tile_is_lost_alone_in_any_compression(tmp_path, reader, name):
    path = (READ_RIGHTLY | MISREAD_BY_OPENSLIDE)[name](tmp_path / name, IMAGE)
    damage(path, 6)
    corners = np.array([[0, 256], [256, 256]])
    tiles = dict(Slide(str(path), reader).read_boxes(corners, 256, (256, 256)))
    assert isinstance(tiles[1], UnreadableError)
    assert np.abs(tiles[0] - IMAGE[256:512, :256].astype(int)).mean() < 4


def test_a_colour_profile_is_named_and_not_applied(tmp_path):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    Image.fromarray(IMAGE).save(tmp_path / "s.png", icc_profile=profile)
    for path in (
        tmp_path / "s.png",
        odd.generic(tmp_path / "s.tif", IMAGE, compression="zlib", iccprofile=profile),
        odd.ome(tmp_path / "s.ome.tif", IMAGE, iccprofile=profile),
    ):
        slide = Slide(str(path))
        assert "sRGB" in slide.icc_profile
        assert np.array_equal(whole(slide), IMAGE)
    broken = odd.generic(tmp_path / "broken.tif", IMAGE, iccprofile=b"not a profile")
    assert Slide(str(broken)).icc_profile == "unreadable"


def test_open_slide_follows_the_file_and_the_reader(tmp_path, monkeypatch):
    monkeypatch.setattr(slides, "_default_reader", "auto")  # Restored afterwards.
    path = str(odd.generic(tmp_path / "s.tif", IMAGE, compression=None))
    assert open_slide(path) is open_slide(path)
    other = odd.generic(tmp_path / "other.tif", IMAGE // 2, compression=None)
    shutil.copystat(path, other)  # The same size and time.
    os.replace(other, path)
    assert np.array_equal(whole(open_slide(path)), IMAGE // 2)
    use_reader("openslide")
    assert open_slide(path).reader.name == "openslide"
    os.remove(path)
    with pytest.raises(UnreadableError, match="no such file"):
        open_slide(path)


def test_asking_for_cucim_without_it_gets_the_cure(monkeypatch):
    monkeypatch.setattr(slides, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"pass-ray\[cucim\]"):
        use_reader("cucim")


@needs_cucim
def test_cucim_reads_only_the_files_that_it_reads_rightly(tmp_path):
    for name, write, expected in [
        ("a.svs", odd.aperio, "cucim"),
        ("b.SVS", odd.aperio, "tifffile"),
        ("c.tif", odd.ycbcr_tagged_rgb, "tifffile"),
        ("d.tif", partial(odd.generic, untiled_page=True), "tifffile"),
    ]:
        assert Slide(str(write(tmp_path / name, IMAGE)), "cucim").reader.name == expected


def test_threads_can_read_one_slide(tmp_path):
    slide = Slide(str(odd.generic(tmp_path / "s.tif", IMAGE, compression="zlib")))
    corners = [(x, y) for x in range(0, 800, 64) for y in range(0, 400, 64)]
    with ThreadPoolExecutor(4) as pool:
        tiles = pool.map(lambda corner: slide.reader.read(0, *corner, 256, 256), corners)
    for (x, y), tile in zip(corners, tiles, strict=True):
        assert np.array_equal(tile, IMAGE[y : y + 256, x : x + 256])
