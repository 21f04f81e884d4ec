"""Ways to read a region of one level of a slide, as RGB that is white where unscanned.

Each takes the level's own pixel coordinates, inside the level, and raises one of `READ_ERRORS` if
a tile is damaged.
"""

import threading
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from typing import Literal, Protocol

import numpy as np
import openslide

from pass_ray.io import storage
from pass_ray.io.images import MAX_PIXELS, Size, decode, on_white
from pass_ray.io.slide_readers.tiff_levels import TiffLevel

ReaderName = Literal["auto", "openslide", "cucim"]
Box = tuple[int, int, int, int]  # x, y, width and height.
READ_ERRORS = (openslide.OpenSlideError, RuntimeError, ValueError)
_CACHED_PIXELS = 20 << 20  # Enough for the cascade to come back to a task's small tiles.


class Reader(Protocol):
    """What gives one slide's pixels."""

    name: str
    wants_blocks: bool  # Whether one call for many neighbours is faster than a call for each.

    def read(self, level: int, x: int, y: int, width: int, height: int) -> np.ndarray:
        """The (height, width, 3) uint8 region."""

    def prefetch(self, level: int, boxes: Iterable[Box]) -> None:
        """Say which boxes will be read next, so that a remote file can be asked for them all."""


class Level(Protocol):
    """A grid of tiles, each decoded by its corner."""

    tile_size: Size

    def decode(self, left: int, top: int) -> np.ndarray:
        """The (H, W, 3) uint8 tile at that corner."""


class OpenSlideReader:
    """Reads any format that OpenSlide opens, from a local file."""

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

    def prefetch(self, level: int, boxes: Iterable[Box]) -> None:
        """OpenSlide's file is local."""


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
        self._remote = [each for each in levels if isinstance(each, TiffLevel) and each.is_remote]

    def prefetch(self, level: int, boxes: Iterable[Box]) -> None:
        if not self._remote:
            return
        across, down = self.levels[level].tile_size
        corners = {
            (left, top)
            for x, y, width, height in boxes
            for top in range(y - y % down, y + height, down)
            for left in range(x - x % across, x + width, across)
            if min(left, top) >= 0 and _cache.get((self._key, level, left, top)) is None
        }
        if corners:
            self._remote[level].prefetch(corners)

    def read(self, level: int, x: int, y: int, width: int, height: int) -> np.ndarray:
        if self._rest and level >= len(self.levels):
            return self._rest.read(level, x, y, width, height)
        self.prefetch(level, [(x, y, width, height)])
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
