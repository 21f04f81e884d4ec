"""A TIFF's levels and scale as tifffile finds them, for files where OpenSlide can't."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np
import tifffile
from defusedxml import ElementTree

from pass_ray.io.images import Size, UnreadableError
from pass_ray.io.slide_readers.byte_ranges import ByteRanges
from pass_ray.io.slide_readers.tiff_levels import Page, TiffLevel, has_plain_pixels

_MICRONS = {
    **dict.fromkeys(("µm", "μm", "um", "micron", "microns", "\\u00B5m"), 1.0),
    "nm": 1e-3,
    "mm": 1e3,
    "cm": 1e4,
    "m": 1e6,
    "in": 25_400.0,
}
_RESOLUTION_UNITS = {tifffile.RESUNIT.INCH: "in", tifffile.RESUNIT.CENTIMETER: "cm"}
_RGB_NAMES = ("red", "green", "blue")
_RGB_CODES = (0xFF0000, 0x00FF00, 0x0000FF)


@dataclass(frozen=True)
class TiffPyramid:
    """One image of a TIFF, from its finest level to its coarsest."""

    levels: list[TiffLevel]
    mpp: tuple[float, float]
    """Across and down. NaN where the file does not say."""
    unread: str
    """Which of the file's images and planes are left out, in words, or ""."""


def read_pyramid(tiff: tifffile.TiffFile, source: ByteRanges) -> TiffPyramid | None:
    """The file's largest image, or None if its pixels are not plain grey or RGB.

    Raises UnreadableError for a file that is cut off, is one of several, or is not brightfield.
    """
    series = max(tiff.series, key=lambda each: math.prod(_size(each.keyframe)))
    if not has_plain_pixels(series.keyframe):
        return None
    pixels = _ome_pixels(tiff, _size(series.keyframe))
    order = _channel_order(pixels)
    pages = [_colour_pages(level, order) for level in series.levels]
    if len(pages) == 1 and len(series.pages) == 1:
        pages += [[page] for page in _reduced_pages(tiff, series.keyframe)]
    require_whole(tiff, source, [page for level in pages for page in level])
    bits = int(pixels.get("SignificantBits", 16))
    levels = [TiffLevel(source, level, bits if 8 <= bits <= 16 else 16) for level in pages]

    unread = []
    # Labels and thumbnails have neither tiles nor levels of their own, in a tiled file.
    images = [each for each in tiff.series if each.keyframe.is_tiled == series.keyframe.is_tiled]
    used = {page.offset for level in pages for page in level}
    if others := sum(each.keyframe.offset not in used for each in images):
        unread.append(f"all but the largest of {others + 1} images")
    if (planes := len(series.pages) // len(pages[0])) > 1:
        unread.append(f"all but the first of {planes} planes")
    mpp = _ome_mpp(pixels) if pixels.get("PhysicalSizeX") else resolution_mpp(tiff, series.keyframe)
    return TiffPyramid(levels, mpp, "; ".join(unread))


def _size(page: Page) -> Size:
    return page.imagewidth, page.imagelength


def _colour_pages(series: Any, order: Sequence[int]) -> list[Page]:
    """The first plane's page, or its pages of red, green and blue."""
    if series.keyframe.samplesperpixel > 1:
        return [series.pages[0]]
    stack = series.shape[:-2]
    axis = series.axes.find("C") if "C" in series.axes else series.axes.find("S")
    if axis < 0:
        return [series.pages[0]]
    if stack[axis] != 3:
        raise UnreadableError(
            f"it has {stack[axis]} channels, as in fluorescence; only brightfield is supported"
        )
    step = math.prod(stack[axis + 1 :])
    return [series.pages[channel * step] for channel in order]


def _reduced_pages(tiff: tifffile.TiffFile, base: Page) -> list[Page]:
    """Further tiled pages that are marked as smaller copies of `base`, largest first."""
    pages = {}
    for page in (page.aspage() for page in tiff.pages):
        height = base.imagelength * page.imagewidth / base.imagewidth
        is_copy = page.imagewidth < base.imagewidth and abs(page.imagelength - height) <= 2
        if page.is_tiled and page.is_reduced and is_copy and has_plain_pixels(page):
            pages[page.imagewidth] = page
    return [pages[width] for width in sorted(pages, reverse=True)]


def require_whole(tiff: tifffile.TiffFile, source: ByteRanges, pages: Sequence[Page]) -> None:
    """Raise UnreadableError if the file is cut off, or any of `pages` is not in it."""
    link = tiff.pages.next_page_offset  # In the last page that could be read. It should be zero.
    if link is not None and any(source.read(link, tiff.tiff.offsetsize)):
        raise UnreadableError("damaged or cut off: a page is missing")
    for page in pages:
        if page is None or page.parent is not tiff:
            raise UnreadableError(
                "its planes are missing or in other files; join them with "
                "`bfconvert IN OUT.ome.tif`"
            )
        if np.add(page.dataoffsets, page.databytecounts).max() > tiff.filehandle.size:
            raise UnreadableError("damaged or cut off: its pixels run past the end of the file")


def _ome_pixels(tiff: tifffile.TiffFile, size: Size) -> Element:
    """The OME `Pixels` element of the image of that size, or an empty one."""
    try:
        found = ElementTree.fromstring(tiff.ome_metadata or "<OME/>").findall(".//{*}Pixels")
    except ElementTree.ParseError:
        found = []  # tifffile has then read the file as a plain TIFF.
    for pixels in found:
        if (pixels.get("SizeX"), pixels.get("SizeY")) == tuple(map(str, size)):
            return pixels
    return Element("Pixels")


def _channel_order(pixels: Element) -> list[int]:
    """Which channels are red, green and blue, by their names or else their display colours."""
    channels = pixels.findall("{*}Channel")
    names = [channel.get("Name", "").lower() for channel in channels]
    if sorted(names) == sorted(_RGB_NAMES):
        return [names.index(name) for name in _RGB_NAMES]
    # OME packs RGBA into a signed 32-bit number.
    codes = [int(channel.get("Color", 0)) >> 8 & 0xFFFFFF for channel in channels]
    if sorted(codes) == sorted(_RGB_CODES):
        return [codes.index(code) for code in _RGB_CODES]
    return [0, 1, 2]


def _ome_mpp(pixels: Element) -> tuple[float, float]:
    x, y = (
        float(pixels.get(f"PhysicalSize{axis}", math.nan))
        * _MICRONS.get(pixels.get(f"PhysicalSize{axis}Unit", "µm"), math.nan)
        for axis in "XY"
    )
    return x, y


def resolution_mpp(tiff: tifffile.TiffFile, page: Page) -> tuple[float, float]:
    """The µm/px across and down by the page's resolution tags, or NaN."""
    unit = (tiff.imagej_metadata or {}).get("unit") or _RESOLUTION_UNITS.get(page.resolutionunit)
    if unit not in _MICRONS or "XResolution" not in page.tags or not all(page.resolution):
        return math.nan, math.nan
    return _MICRONS[unit] / page.resolution[0], _MICRONS[unit] / page.resolution[1]
