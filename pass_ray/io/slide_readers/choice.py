"""Which reader gives the pixels of a slide that OpenSlide opens."""

import struct
from collections.abc import Sequence

import tifffile
from tifffile import COMPRESSION, PHOTOMETRIC

from pass_ray.io.images import Size
from pass_ray.io.slide_readers.byte_ranges import ByteRanges
from pass_ray.io.slide_readers.cucim_reader import cucim_reader
from pass_ray.io.slide_readers.regions import (
    READ_ERRORS,
    OpenSlideReader,
    Reader,
    ReaderName,
    TileReader,
)
from pass_ray.io.slide_readers.tiff_levels import Page, TiffLevel, has_plain_pixels

GENERIC = "generic-tiff"
_PLAIN_TIFFS = ("aperio", "philips", GENERIC)  # Their tiles lie on a grid, without overlap.
# tifffile decodes these exactly as OpenSlide does. Aperio's YCbCr JPEG 2000 is not among them.
_SAME_PIXELS = (
    *(COMPRESSION.NONE, COMPRESSION.LZW, COMPRESSION.ADOBE_DEFLATE, COMPRESSION.DEFLATE),
    *(COMPRESSION.JPEG, COMPRESSION.APERIO_JP2000_RGB),
)
# tifffile raises any of these on a header that is damaged.
HEADER_ERRORS = (*READ_ERRORS, LookupError, TypeError, ArithmeticError, struct.error)


def reader_for(path: str, vendor: str, sizes: Sequence[Size], reader: ReaderName) -> Reader:
    """The reader asked for, unless it would misread the file. The arguments are OpenSlide's."""
    try:
        levels = _matching_levels(path, vendor, sizes) if vendor in _PLAIN_TIFFS else []
    except HEADER_ERRORS:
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
    return tile_reader(path, levels, reader)


def _matching_levels(path: str, vendor: str, sizes: Sequence[Size]) -> list[TiffLevel]:
    """OpenSlide's levels, or none unless tifffile gives the same pixels for them all."""
    source = ByteRanges(path)
    tiff = tifffile.TiffFile(source.file)
    pages = [page for page in (each.aspage() for each in tiff.pages) if page.is_tiled]
    if vendor != "philips":  # Its pages are padded, and so are larger than its levels.
        by_size: dict[Size, Page] = {}
        for page in pages:
            if vendor == "aperio" or page.index == 0 or page.is_reduced:
                by_size.setdefault((page.imagewidth, page.imagelength), page)
        pages = [by_size[size] for size in sizes if size in by_size]
    if len(pages) != len(sizes) or not all(map(decodes_alike, pages)):
        return []
    return [TiffLevel(source, [page]) for page in pages]


def decodes_alike(page: Page) -> bool:
    """Whether tifffile gives the page's pixels exactly as OpenSlide does."""
    is_rgb8 = page.shape[2:] == (3,) and page.dtype == "u1"
    is_colour = page.photometric != PHOTOMETRIC.MINISBLACK
    return is_rgb8 and is_colour and page.compression in _SAME_PIXELS and has_plain_pixels(page)


def tile_reader(path: str, levels: Sequence[TiffLevel], reader: ReaderName) -> Reader:
    """tifffile's reader, or cuCIM's if it is asked for and agrees."""
    return (reader == "cucim" and cucim_reader(path, levels)) or TileReader("tifffile", levels)
