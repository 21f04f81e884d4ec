"""Which library gives a slide file's geometry, and which its pixels."""

import io
import math
from dataclasses import dataclass
from pathlib import PurePosixPath

import openslide
import tifffile
from PIL import ImageCms

from pass_ray.io import storage
from pass_ray.io.images import (
    IMAGE_SUFFIXES,
    MAX_PIXELS,
    Size,
    TooLargeError,
    UnreadableError,
    image_header,
)
from pass_ray.io.slide_readers.byte_ranges import ByteRanges
from pass_ray.io.slide_readers.choice import GENERIC, HEADER_ERRORS, reader_for, tile_reader
from pass_ray.io.slide_readers.regions import (
    ImageLevel,
    Reader,
    ReaderName,
    TileReader,
)
from pass_ray.io.slide_readers.tiff_pyramids import TiffPyramid, read_pyramid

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
# Later versions of OpenSlide than QuPath's also give bounds to sparse TIFFs, which would shift
# the outlines that QuPath draws on those.
_WITH_BOUNDS = ("leica", "mirax", "ventana")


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
    """Open a local file. Raises UnreadableError, with the fix, if no library can read it."""
    suffix = PurePosixPath(path).suffix.lower()
    try:
        vendor = openslide.OpenSlide.detect_format(path)
        if vendor not in (None, GENERIC):
            return _by_openslide(path, reader)
        # A .vsi file passes for a TIFF, but holds only a preview.
        if suffix not in _CONVERSIONS:
            return _open_generic(path, vendor, reader)
        reason = f"{suffix} files are not read"
    except PermissionError:
        raise UnreadableError("no permission to read it") from None
    except IsADirectoryError:
        raise UnreadableError("a folder, not a file") from None
    except HEADER_ERRORS as error:
        reason = f"damaged or unsupported: {error}"
    raise UnreadableError(f"{reason}; {_CONVERSIONS[suffix]}" if suffix in _CONVERSIONS else reason)


def _open_generic(path: str, vendor: str | None, reader: ReaderName) -> SlideFile:
    """A file in no scanner's own format, as far as OpenSlide knows."""
    source = ByteRanges(path)
    try:
        tiff = tifffile.TiffFile(source.file)
        first = tiff.pages.first
    except HEADER_ERRORS:
        return _by_openslide(path, reader) if vendor else _by_pillow(path)
    if vendor and not is_beyond_openslide(tiff):
        try:
            return _by_openslide(path, reader)
        except openslide.OpenSlideError:
            vendor = None  # tifffile knows more compressions.
    if tiff.is_ndpi or (first.is_tiled and (tiff.is_svs or tiff.is_scn or tiff.is_bif)):
        raise UnreadableError("damaged or cut off: OpenSlide can't open it")
    if pyramid := read_pyramid(tiff, source):
        return from_pyramid(path, pyramid, reader)
    return _by_openslide(path, reader) if vendor else _by_pillow(path)


def is_beyond_openslide(tiff: tifffile.TiffFile) -> bool:
    """Whether OpenSlide, if it opens the file, sees one level, one channel or no scale."""
    return bool(tiff.is_ome or tiff.is_qpi or tiff.is_imagej or tiff.pages.first.subifds)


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
    chosen = reader_for(path, vendor, sizes, reader)
    return SlideFile(chosen, sizes, downsamples, bounds, (x, y), icc_profile)


def from_pyramid(path: str, pyramid: TiffPyramid, reader: ReaderName) -> SlideFile:
    """tifffile's geometry. Raises UnreadableError for an untiled level past the limit."""
    levels = pyramid.levels
    if any(math.prod(level.tile_size) > MAX_PIXELS for level in levels):
        raise UnreadableError(_TOO_LARGE)
    width, height = levels[0].size
    downsamples = [(width / each.size[0] + height / each.size[1]) / 2 for each in levels]
    return SlideFile(
        reader=tile_reader(path, levels, reader),
        sizes=tuple(level.size for level in levels),
        downsamples=tuple(downsamples),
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
