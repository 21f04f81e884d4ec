"""Ways to read a region of one level of a slide, as RGB that is white where unscanned.

Each takes the level's own pixel coordinates, inside the level, and raises one of `READ_ERRORS` if
a tile is damaged.
"""

import math
import os
import threading
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any, Literal, Protocol

import numpy as np
import openslide
from tifffile import COMPRESSION

from pass_ray.io import storage
from pass_ray.io.images import MAX_PIXELS, Size, decode, on_white
from pass_ray.io.tiff_levels import TiffLevel

ReaderName = Literal["auto", "openslide", "cucim"]
READ_ERRORS = (openslide.OpenSlideError, RuntimeError, ValueError)
_CACHED_PIXELS = 20 << 20  # Enough for the cascade to come back to a task's small tiles.


class Reader(Protocol):
    name: str
    wants_blocks: bool  # Whether one call for many neighbours is faster than a call for each.

    def read(self, level: int, x: int, y: int, width: int, height: int) -> np.ndarray: ...


class Level(Protocol):
    """A grid of tiles, each decoded by its corner."""

    tile_size: Size

    def decode(self, left: int, top: int) -> np.ndarray: ...


class OpenSlideReader:
    name = "openslide"
    wants_blocks = True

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


class _TileCache:
    """The latest decoded tiles of all open slides, since neighbouring boxes overlap them."""

    def __init__(self) -> None:
        self._tiles: OrderedDict[object, np.ndarray] = OrderedDict()
        self._bytes = 0
        self._lock = threading.Lock()

    def get(self, key: object) -> np.ndarray | None:
        with self._lock:
            tile = self._tiles.get(key)
            if tile is not None:
                self._tiles.move_to_end(key)
            return tile

    def put(self, key: object, tile: np.ndarray) -> None:
        # A box may lie on four tiles. The bytes of an RGB pixel are three.
        limit = max(3 * _CACHED_PIXELS, min(4 * tile.nbytes, 3 * MAX_PIXELS))
        with self._lock:
            if key not in self._tiles:
                self._tiles[key] = tile
                self._bytes += tile.nbytes
            while self._bytes > limit:
                self._bytes -= self._tiles.popitem(last=False)[1].nbytes


_cache = _TileCache()


class TileReader:
    """Puts regions together from the file's own tiles. `rest` reads any further levels."""

    wants_blocks = False

    def __init__(self, name: str, levels: Sequence[Level], rest: Reader | None = None) -> None:
        self.name = name
        self.levels = levels
        self._rest = rest
        self._key = object()

    def read(self, level: int, x: int, y: int, width: int, height: int) -> np.ndarray:
        if self._rest and level >= len(self.levels):
            return self._rest.read(level, x, y, width, height)
        across, down = self.levels[level].tile_size
        if (width, height, x % across, y % down) == (across, down, 0, 0):
            return self.levels[level].decode(x, y)  # The box is a tile, which no neighbour needs.
        region = np.empty((height, width, 3), np.uint8)
        for top in range(y - y % down, y + height, down):
            for left in range(x - x % across, x + width, across):
                piece = self._tile(level, left, top)[
                    max(y - top, 0) : y + height - top, max(x - left, 0) : x + width - left
                ]
                row = max(top - y, 0)
                column = max(left - x, 0)
                region[row : row + piece.shape[0], column : column + piece.shape[1]] = piece
        return region

    def _tile(self, level: int, left: int, top: int) -> np.ndarray:
        key = (self._key, level, left, top)
        tile = _cache.get(key)
        if tile is None:
            tile = self.levels[level].decode(left, top)
            _cache.put(key, tile)
        return tile


class ImageLevel:
    """An ordinary image file, as one large tile."""

    def __init__(self, path: str, size: Size) -> None:
        self.tile_size = size
        self._path = path

    def decode(self, left: int, top: int) -> np.ndarray:
        return decode(storage.read_bytes(self._path))


class CucimLevel:
    """A level whose tiles cuCIM decodes. `image` is the file's `CuImage`."""

    def __init__(self, image: Any, number: int, default: TiffLevel) -> None:
        self.tile_size = default.tile_size
        self._image = image
        self._number = number
        self._default = default
        self._scale = image.resolutions["level_downsamples"][number]

    def decode(self, left: int, top: int) -> np.ndarray:
        index = self._default.index_of(left, top)
        if index is None:
            return self._default.decode(left, top)
        # This raises for a damaged tile, where cuCIM would return stale memory.
        self._default.encoded(self._default.pages[0], index)
        # cuCIM divides by the scale and rounds down.
        corner = [math.floor((at + 0.5) * self._scale) for at in (left, top)]
        width, height = self._default.size
        size = (min(self.tile_size[0], width - left), min(self.tile_size[1], height - top))
        return np.asarray(self._image.read_region(corner, size, self._number))

    def agrees(self) -> bool:
        """Whether the level's most detailed tile is exactly as the default reader gives it."""
        corner = self._default.largest_tile()
        tile = self.decode(*corner)
        return np.array_equal(tile, self._default.decode(*corner)[: len(tile), : tile.shape[1]])


def _suits_cucim(level: TiffLevel) -> bool:
    """cuCIM crashes on a file with any deflated page, and its JPEG 2000 pixels differ."""
    page = level.pages[0].keyframe
    compressions = {each.aspage().compression for each in page.parent.pages}
    is_safe = compressions <= {COMPRESSION.JPEG, COMPRESSION.LZW, COMPRESSION.NONE}
    return is_safe and page.is_tiled and page.compression == COMPRESSION.JPEG


def cucim_reader(path: str, levels: Sequence[TiffLevel]) -> Reader | None:
    """cuCIM's reader, or None if it refuses the file or differs from `levels` on any of them."""
    if not all(map(_suits_cucim, levels)):
        return None
    # Beside torch, it would leave a cufile.log in the user's working folder.
    os.environ.setdefault("CUFILE_LOGFILE_PATH", os.devnull)
    from cucim.clara import CuImage

    try:
        image = CuImage(path)
        sizes = [tuple(size) for size in image.resolutions["level_dimensions"]]
        if sizes != [level.size for level in levels]:
            return None
        theirs = [CucimLevel(image, number, level) for number, level in enumerate(levels)]
        return TileReader("cucim", theirs) if all(level.agrees() for level in theirs) else None
    except READ_ERRORS:
        return None
