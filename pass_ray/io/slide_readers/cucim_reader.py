"""cuCIM as the decoder of a slide's JPEG tiles, once it has been checked against tifffile."""

import math
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from tifffile import COMPRESSION

from pass_ray.io.slide_readers.regions import READ_ERRORS, Reader, TileReader
from pass_ray.io.slide_readers.tiff_levels import TiffLevel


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
