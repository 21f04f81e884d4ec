"""Three ways to read a region of one level of a slide, as RGB that is white where unscanned.

Each takes the level's own pixel coordinates, inside the level, and raises if a tile is damaged.
"""

import math
import os
from collections import OrderedDict
from typing import Any, Literal, Protocol

import numpy as np
import openslide
import tifffile

from pass_ray.io.images import on_white

ReaderName = Literal["auto", "openslide", "cucim"]
_PLAIN_TIFFS = ("aperio", "generic-tiff")
_KEPT_PIXELS = 20 << 20  # Enough for the cascade to come back to a task's small tiles.
_kept: OrderedDict[object, np.ndarray] = OrderedDict()  # Of all the slides that are open.


class Reader(Protocol):
    name: str
    wants_blocks: bool  # Whether one call for many neighbours is faster than a call for each.

    def read(self, level: int, x: int, y: int, width: int, height: int) -> np.ndarray: ...


def fastest_reader(path: str, slide: openslide.OpenSlide, name: ReaderName) -> Reader:
    """OpenSlide reads every format. The others read tiled JPEG TIFFs several times as fast."""
    if (
        name != "openslide"
        and slide.properties.get("openslide.vendor") in _PLAIN_TIFFS
        and (pages := _jpeg_levels(path, slide))
    ):
        complete = all(all(page.databytecounts) for page in pages)  # cuCIM needs every tile.
        return (CucimReader if complete and name == "cucim" else TiffReader)(path, pages)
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
    name, wants_blocks = "openslide", True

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


class TiffReader:
    """Decodes the file's own tiles, and keeps the latest, since neighbouring boxes share them."""

    name, wants_blocks = "tifffile", False

    def __init__(self, path: str, pages: list[Any]) -> None:
        self._pages = pages
        self._file = open(path, "rb", buffering=0)  # noqa: SIM115  Closed with this object.
        self._key = object()
        self._room = max(4, _KEPT_PIXELS // (pages[0].tilewidth * pages[0].tilelength))

    def read(self, level: int, x: int, y: int, width: int, height: int) -> np.ndarray:
        across, down = self._pages[level].tilewidth, self._pages[level].tilelength
        if (width, height, x % across, y % down) == (across, down, 0, 0):
            return self._decode(level, x, y)  # The box is a tile, which no neighbour needs.
        region = np.empty((height, width, 3), np.uint8)
        for top in range(y - y % down, y + height, down):
            for left in range(x - x % across, x + width, across):
                piece = self._tile(level, left, top)[
                    max(y - top, 0) : y + height - top, max(x - left, 0) : x + width - left
                ]
                row, column = max(top - y, 0), max(left - x, 0)
                region[row : row + piece.shape[0], column : column + piece.shape[1]] = piece
        return region

    def _tile(self, *place: int) -> np.ndarray:
        tile = _kept.pop((self._key, place), None)
        _kept[self._key, place] = tile = self._decode(*place) if tile is None else tile
        while len(_kept) > self._room:
            _kept.popitem(last=False)
        return tile

    def _decode(self, level: int, left: int, top: int) -> np.ndarray:
        page = self._pages[level]
        index = top // page.tilelength * page.chunked[1] + left // page.tilewidth
        if not page.databytecounts[index]:
            return np.full((page.tilelength, page.tilewidth, 3), 255, np.uint8)
        content = os.pread(self._file.fileno(), page.databytecounts[index], page.dataoffsets[index])
        # cuCIM would return stale memory for such a tile.
        if not content.startswith(b"\xff\xd8\xff") or content.rfind(b"\xff\xd9") < 0:
            raise ValueError("not a whole JPEG")
        return self._pixels(level, left, top, index, content)

    def _pixels(self, level: int, left: int, top: int, index: int, content: bytes) -> np.ndarray:
        page = self._pages[level]
        return page.decode(content, index, jpegtables=page.jpegtables)[0][0]


class CucimReader(TiffReader):
    """The same, with cuCIM's faster decoder."""

    name = "cucim"

    def __init__(self, path: str, pages: list[Any]) -> None:
        # Beside torch, it would leave a cufile.log in the user's working folder.
        os.environ.setdefault("CUFILE_LOGFILE_PATH", os.devnull)
        from cucim.clara import CuImage

        super().__init__(path, pages)
        self._image = CuImage(path)
        self._scales = self._image.resolutions["level_downsamples"]

    def _pixels(self, level: int, left: int, top: int, index: int, content: bytes) -> np.ndarray:
        page, scale = self._pages[level], self._scales[level]  # cuCIM divides and rounds down.
        corner = [math.floor((at + 0.5) * scale) if level else at for at in (left, top)]
        size = (
            min(page.tilewidth, page.imagewidth - left),
            min(page.tilelength, page.imagelength - top),
        )
        return np.asarray(self._image.read_region(corner, size, level))
