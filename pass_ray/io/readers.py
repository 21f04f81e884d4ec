"""Three ways to read a region of one level of a slide, as RGB that is white where unscanned.

Each takes the level's own pixel coordinates, inside the level, and raises if a tile is damaged.
"""

import math
import os
from collections.abc import Iterator
from functools import lru_cache
from importlib.util import find_spec
from typing import Any, Protocol

import numpy as np
import openslide
import tifffile

from pass_ray.io.images import on_white

_PLAIN_TIFFS = ("aperio", "generic-tiff")


class Reader(Protocol):
    name: str

    def read(self, level: int, x: int, y: int, width: int, height: int) -> np.ndarray: ...


def fastest_reader(path: str, slide: openslide.OpenSlide) -> Reader:
    """OpenSlide reads every format. The others read tiled JPEG TIFFs several times as fast."""
    if slide.properties.get("openslide.vendor") in _PLAIN_TIFFS and (
        pages := _jpeg_levels(path, slide)
    ):
        complete = all(
            all(page.databytecounts) for page in pages
        )  # cuCIM has no notion of unscanned.
        return (
            CucimReader(path, pages) if complete and find_spec("cucim") else TiffReader(path, pages)
        )
    return OpenSlideReader(path)


def _jpeg_levels(path: str, slide: openslide.OpenSlide) -> list[Any]:
    """The TIFF page of each level, or nothing unless they are all 8-bit colour JPEG."""
    with tifffile.TiffFile(path) as tiff:
        pages = {
            (page.imagewidth, page.imagelength): page
            for page in reversed([page.aspage() for page in tiff.pages])
            if page.is_tiled
            and page.compression == 7
            and page.shape[2:] == (3,)
            and page.dtype == "u1"
        }
        for page in pages.values():
            _ = page.decode  # Prepared while the file is open.
    sizes = slide.level_dimensions
    return [pages[size] for size in sizes] if set(sizes) <= set(pages) else []


class OpenSlideReader:
    name = "openslide"

    def __init__(self, path: str) -> None:
        self._path = path
        self._slide = openslide.OpenSlide(path)

    def read(self, level: int, x: int, y: int, width: int, height: int) -> np.ndarray:
        scale = self._slide.level_downsamples[level]
        try:
            region = self._slide.read_region(
                (round(x * scale), round(y * scale)), level, (width, height)
            )
        except openslide.OpenSlideError:
            self._slide = openslide.OpenSlide(self._path)  # The handle would fail every later read.
            raise
        return np.asarray(on_white(region))


class _JpegTiles:
    """A TIFF's own tiles, still encoded."""

    def __init__(self, path: str, pages: list[Any]) -> None:
        self.pages = pages
        self._file = open(path, "rb", buffering=0)  # noqa: SIM115  Closed with this object.

    def under(
        self, level: int, x: int, y: int, width: int, height: int
    ) -> Iterator[tuple[int, int, int]]:
        """The index, left and top of each tile that the region touches."""
        page = self.pages[level]
        across = -(-page.imagewidth // page.tilewidth)
        for top in range(y - y % page.tilelength, y + height, page.tilelength):
            for left in range(x - x % page.tilewidth, x + width, page.tilewidth):
                yield top // page.tilelength * across + left // page.tilewidth, left, top

    def content(self, level: int, index: int) -> bytes:
        page = self.pages[level]
        content = os.pread(self._file.fileno(), page.databytecounts[index], page.dataoffsets[index])
        if not content.startswith(b"\xff\xd8\xff") or content.rfind(b"\xff\xd9") < 0:
            raise ValueError("not a whole JPEG")
        return content


class CucimReader:
    name = "cucim"

    def __init__(self, path: str, pages: list[Any]) -> None:
        from cucim.clara import CuImage

        self._image, self._tiles = CuImage(path), _JpegTiles(path, pages)
        self._scales = self._image.resolutions["level_downsamples"]

    def read(self, level: int, x: int, y: int, width: int, height: int) -> np.ndarray:
        for index, _, _ in self._tiles.under(level, x, y, width, height):
            self._tiles.content(level, index)  # For a damaged tile, cuCIM returns stale memory.
        scale = self._scales[level]  # cuCIM divides by this and rounds down.
        corner = [math.floor((at + 0.5) * scale) if level else at for at in (x, y)]
        return np.asarray(self._image.read_region(corner, (width, height), level))


class TiffReader:
    name = "tifffile"

    def __init__(self, path: str, pages: list[Any]) -> None:
        self._tiles = _JpegTiles(path, pages)
        self._tile = lru_cache(32)(self._decode)  # Unaligned blocks share their edge tiles.

    def _decode(self, level: int, index: int) -> np.ndarray:
        page = self._tiles.pages[level]
        if not page.databytecounts[index]:
            return np.full((page.tilelength, page.tilewidth, 3), 255, np.uint8)
        return page.decode(self._tiles.content(level, index), index, jpegtables=page.jpegtables)[0][
            0
        ]

    def read(self, level: int, x: int, y: int, width: int, height: int) -> np.ndarray:
        region = np.empty((height, width, 3), np.uint8)
        for index, left, top in self._tiles.under(level, x, y, width, height):
            piece = self._tile(level, index)[
                max(y - top, 0) : y + height - top, max(x - left, 0) : x + width - left
            ]
            row, column = max(top - y, 0), max(left - x, 0)
            region[row : row + piece.shape[0], column : column + piece.shape[1]] = piece
        return region
