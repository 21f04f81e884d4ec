"""Which library gives a slide file's geometry, and which its pixels."""

import io
import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

import openslide
import tifffile
from PIL import ImageCms
from tifffile import COMPRESSION, PHOTOMETRIC

from pass_ray.io import storage
from pass_ray.io.images import (
    IMAGE_SUFFIXES,
    MAX_PIXELS,
    Size,
    TooLargeError,
    UnreadableError,
    image_header,
)
from pass_ray.io.readers import (
    READ_ERRORS,
    ImageLevel,
    OpenSlideReader,
    Reader,
    ReaderName,
    TileReader,
    cucim_reader,
)
from pass_ray.io.tiff_levels import ByteRanges, Page, TiffLevel, has_plain_pixels
from pass_ray.io.tiff_pyramids import read_pyramid

_WITH_VIPS = "convert it with `vips tiffsave IN OUT.tif --tile --pyramid --compression jpeg`"
_WITH_QUPATH = "convert it with `QuPath convert-ome IN OUT.ome.tif`"
_WITH_ISYNTAX2RAW = "convert it with `isyntax2raw IN DIR`, then `raw2ometiff --rgb DIR OUT.ome.tif`"
_CONVERSIONS = {
    ".vsi": _WITH_QUPATH,
    ".czi": _WITH_QUPATH,
    ".isyntax": _WITH_ISYNTAX2RAW,
    ".i2syntax": _WITH_ISYNTAX2RAW,
    ".sdpc": "convert it to SVS or TIFF with the scanner's own software",
    ".kfb": "convert it to SVS or TIFF with KFBIO's converter",
}
_TOO_LARGE = f"it is untiled and over {MAX_PIXELS // 10**6} megapixels; {_WITH_VIPS}"
_GENERIC = "generic-tiff"
_PLAIN_TIFFS = ("aperio", "philips", _GENERIC)  # Their tiles lie on a grid, without overlap.
# tifffile decodes these exactly as OpenSlide does. Aperio's YCbCr JPEG 2000 is not among them.
_SAME_PIXELS = (
    *(COMPRESSION.NONE, COMPRESSION.LZW, COMPRESSION.ADOBE_DEFLATE, COMPRESSION.DEFLATE),
    *(COMPRESSION.JPEG, COMPRESSION.APERIO_JP2000_RGB),
)
# Later versions of OpenSlide than QuPath's also give bounds to sparse TIFFs, which would shift
# the outlines that QuPath draws on those.
_WITH_BOUNDS = ("leica", "mirax", "ventana")
# tifffile raises any of these on a header that is damaged.
_HEADER_ERRORS = (*READ_ERRORS, LookupError, TypeError, ArithmeticError, struct.error)


@dataclass(frozen=True)
class SlideFile:
    """An open file. See `Slide` for the fields' meanings."""

    reader: Reader
    sizes: tuple[Size, ...]
    downsamples: tuple[float, ...]
    bounds: tuple[int, ...]
    mpp: tuple[float, float]
    icc_profile: str
    is_tiled: bool = True
    unread: str = ""


def open_slide_file(path: str, reader: ReaderName) -> SlideFile:
    """Open a local file. Raises UnreadableError, with the cure, if no library can read it."""
    suffix = PurePosixPath(path).suffix.lower()
    try:
        vendor = openslide.OpenSlide.detect_format(path)
        if vendor not in (None, _GENERIC):
            return _by_openslide(path, reader)
        # A .vsi file passes for a TIFF, but holds only a preview.
        if suffix not in _CONVERSIONS:
            return _open_generic(path, vendor, reader)
        reason = f"{suffix} files are not read"
    except PermissionError:
        raise UnreadableError("no permission to read it") from None
    except IsADirectoryError:
        raise UnreadableError("a folder, not a file") from None
    except _HEADER_ERRORS as error:
        reason = f"damaged or unsupported: {error}"
    raise UnreadableError(f"{reason}; {_CONVERSIONS[suffix]}" if suffix in _CONVERSIONS else reason)


def _open_generic(path: str, vendor: str | None, reader: ReaderName) -> SlideFile:
    """A file in no scanner's own format, as far as OpenSlide knows."""
    source = ByteRanges(storage.open_file(path))
    try:
        tiff = tifffile.TiffFile(source.file)
        first = tiff.pages.first
    except _HEADER_ERRORS:
        return _by_openslide(path, reader) if vendor else _by_pillow(path)
    # OpenSlide opens these too, but sees one level, one channel or no scale.
    is_partly_seen = tiff.is_ome or tiff.is_qpi or tiff.is_imagej or first.subifds
    if vendor and not is_partly_seen:
        try:
            return _by_openslide(path, reader)
        except openslide.OpenSlideError:
            vendor = None  # tifffile knows more compressions.
    if tiff.is_ndpi or (first.is_tiled and (tiff.is_svs or tiff.is_scn or tiff.is_bif)):
        raise UnreadableError("damaged or cut off: OpenSlide can't open it")
    if opened := _by_tifffile(path, tiff, source, reader):
        return opened
    return _by_openslide(path, reader) if vendor else _by_pillow(path)


def _by_openslide(path: str, reader: ReaderName) -> SlideFile:
    """OpenSlide's geometry. tifffile decodes the tiles where it can, several times as fast."""
    with openslide.OpenSlide(path) as slide:
        properties = dict(slide.properties)
        sizes = slide.level_dimensions
        downsamples = slide.level_downsamples
        try:
            icc_profile = _profile_name(slide.color_profile)
        except ImageCms.PyCMSError:
            icc_profile = "unreadable"
    vendor = properties["openslide.vendor"]
    bounds: tuple[int, ...] = (0, 0, *sizes[0])
    if vendor in _WITH_BOUNDS and "openslide.bounds-x" in properties:
        names = ("x", "y", "width", "height")
        bounds = tuple(int(properties[f"openslide.bounds-{name}"]) for name in names)
    x, y = (float(properties.get(f"openslide.mpp-{axis}", "nan")) for axis in "xy")
    chosen = _reader_for(path, vendor, sizes, reader)
    return SlideFile(chosen, sizes, downsamples, bounds, (x, y), icc_profile)


def _reader_for(path: str, vendor: str, sizes: Sequence[Size], reader: ReaderName) -> Reader:
    try:
        levels = _matching_levels(path, vendor, sizes) if vendor in _PLAIN_TIFFS else []
    except _HEADER_ERRORS:
        levels = []
    pages = [level.pages[0] for level in levels]
    # OpenSlide believes a tag that says RGB, and so miscolours JPEG tiles that are YCbCr.
    is_mistagged = any(page.photometric == PHOTOMETRIC.RGB and page.is_jfif for page in pages)
    if not levels or (reader == "openslide" and not is_mistagged):
        return OpenSlideReader(path)
    is_whole = [all(page.databytecounts) for page in pages]
    if vendor == "aperio" and not all(is_whole) and not is_mistagged:
        # From an empty tile's level up, OpenSlide redraws its place from the level below.
        return TileReader("tifffile", levels[: is_whole.index(False) or 1], OpenSlideReader(path))
    return _tile_reader(path, levels, reader)


def _matching_levels(path: str, vendor: str, sizes: Sequence[Size]) -> list[TiffLevel]:
    """OpenSlide's levels, or none unless tifffile gives the same pixels for them all."""
    source = ByteRanges(storage.open_file(path))
    tiff = tifffile.TiffFile(source.file)
    pages = [page for page in (each.aspage() for each in tiff.pages) if page.is_tiled]
    if vendor != "philips":  # Its pages are padded, and so are larger than its levels.
        by_size: dict[Size, Page] = {}
        for page in pages:
            if vendor == "aperio" or page.index == 0 or page.is_reduced:
                by_size.setdefault((page.imagewidth, page.imagelength), page)
        pages = [by_size[size] for size in sizes if size in by_size]
    if len(pages) != len(sizes) or not all(map(_decodes_alike, pages)):
        return []
    return [TiffLevel(source, [page]) for page in pages]


def _decodes_alike(page: Page) -> bool:
    is_rgb8 = page.shape[2:] == (3,) and page.dtype == "u1"
    is_colour = page.photometric != PHOTOMETRIC.MINISBLACK
    return is_rgb8 and is_colour and page.compression in _SAME_PIXELS and has_plain_pixels(page)


def _tile_reader(path: str, levels: Sequence[TiffLevel], reader: ReaderName) -> Reader:
    return (reader == "cucim" and cucim_reader(path, levels)) or TileReader("tifffile", levels)


def _by_tifffile(
    path: str, tiff: tifffile.TiffFile, source: ByteRanges, reader: ReaderName
) -> SlideFile | None:
    pyramid = read_pyramid(tiff, source)
    if pyramid is None:
        return None
    levels = pyramid.levels
    if any(math.prod(level.tile_size) > MAX_PIXELS for level in levels):
        raise UnreadableError(_TOO_LARGE)
    width, height = levels[0].size
    return SlideFile(
        reader=_tile_reader(path, levels, reader),
        sizes=tuple(level.size for level in levels),
        downsamples=tuple((width / each.size[0] + height / each.size[1]) / 2 for each in levels),
        bounds=(0, 0, width, height),
        mpp=pyramid.mpp,
        icc_profile=_profile_name(levels[0].pages[0].keyframe.iccprofile),
        is_tiled=levels[0].is_tiled,
        unread=pyramid.unread,
    )


def _by_pillow(path: str) -> SlideFile:
    try:
        with storage.open_file(path) as file:
            size, details = image_header(file)
    except TooLargeError:
        raise UnreadableError(_TOO_LARGE) from None
    except UnreadableError:
        if path.lower().endswith(IMAGE_SUFFIXES):
            raise
        raise UnreadableError("empty, damaged, or in no format that can be read") from None
    x, y = (25_400 / float(dpi) if dpi else math.nan for dpi in details.get("dpi", (0, 0)))
    return SlideFile(
        reader=TileReader("pillow", [ImageLevel(path, size)]),
        sizes=(size,),
        downsamples=(1.0,),
        bounds=(0, 0, *size),
        mpp=(x, y),
        icc_profile=_profile_name(details.get("icc_profile")),
        is_tiled=False,
    )


def _profile_name(profile: bytes | ImageCms.ImageCmsProfile | None) -> str:
    if not profile:
        return ""
    try:
        readable = io.BytesIO(profile) if isinstance(profile, bytes) else profile
        return ImageCms.getProfileDescription(readable).strip() or "unnamed"
    except ImageCms.PyCMSError:
        return "unreadable"
