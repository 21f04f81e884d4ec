"""The tiles of one level of a TIFF, decoded as RGB that is white where unscanned."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from PIL import Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from pass_ray.io.images import UnreadableError, on_white
from pass_ray.io.slide_readers.byte_ranges import ByteRanges

Page = Any  # A tifffile.TiffPage, or a TiffFrame, whose tags are those of its `keyframe`.
_JPEG_START = b"\xff\xd8\xff"
_JPEG_END = b"\xff\xd9"
_ALPHA_MODES = {EXTRASAMPLE.ASSOCALPHA: "RGBa", EXTRASAMPLE.UNASSALPHA: "RGBA"}


def has_plain_pixels(page: Page) -> bool:
    """Whether `TiffLevel` can show the page: upright, grey or RGB, with 8 or 16 bits."""
    if page.photometric == PHOTOMETRIC.YCBCR:
        is_colour = page.compression == COMPRESSION.JPEG
    else:
        is_colour = page.photometric == PHOTOMETRIC.RGB
    is_grey = page.photometric == PHOTOMETRIC.MINISBLACK and page.samplesperpixel in (1, 3)
    return (
        (is_grey or (is_colour and page.samplesperpixel in (3, 4)))
        and page.dtype in (np.uint8, np.uint16)
        and page.bitspersample in (8, 16)
        and page.imagedepth == 1
        and page.compression != COMPRESSION.OJPEG
        and page.tags.valueof("Orientation", 1) == 1
    )


class TiffLevel:
    """One page, or a page for each of red, green and blue. An untiled page is one large tile.

    `bits` is how many of a 16-bit sample's bits are in use. Raises ValueError for a bad header.
    """

    def __init__(self, source: ByteRanges, pages: Sequence[Page], bits: int = 16) -> None:
        self.pages = pages
        self._source = source
        self._bits = bits
        self.is_remote = source.is_remote
        page = pages[0].keyframe
        self.size = (page.imagewidth, page.imagelength)
        self.is_tiled: bool = page.is_tiled
        self.tile_size = (page.tilewidth, page.tilelength) if page.is_tiled else self.size
        if not all(isinstance(side, int) and side > 0 for side in (*self.size, *self.tile_size)):
            raise ValueError("a page has no valid size")
        self._columns = math.ceil(self.size[0] / self.tile_size[0])
        self._rows = math.ceil(self.size[1] / self.tile_size[1])
        self._planes, _, _, _, samples = page.shaped
        needed = self._planes * self._rows * self._columns
        if any(not needed <= len(each.dataoffsets) == len(each.databytecounts) for each in pages):
            raise ValueError("a page's list of tiles is incomplete")
        self._is_jpeg = page.compression == COMPRESSION.JPEG
        self._is_rgb8 = page.is_tiled and len(pages) == 1 and samples == 3 and page.dtype == "u1"
        self._decode = page.decode  # Preparing it reads the file, so it is not left to a thread.

    def decode(self, left: int, top: int) -> np.ndarray:
        """The (H, W, 3) uint8 tile at that corner. Raises ValueError or RuntimeError if damaged."""
        if not self.is_tiled:
            return self._decode_strips()
        index = self.index_of(left, top)
        if index is None:
            return np.full((self.tile_size[1], self.tile_size[0], 3), 255, np.uint8)
        if self._is_rgb8:
            return self._segment(self.pages[0], index)
        indices = self._in_each_plane(index)
        return self._as_rgb8([self._segment(page, at) for page in self.pages for at in indices])

    def index_of(self, left: int, top: int) -> int | None:
        """The number of the tile at that corner, or None if the file leaves it out."""
        column = left // self.tile_size[0]
        row = top // self.tile_size[1]
        index: int = row * self._columns + column
        if column >= self._columns or row >= self._rows:
            return None
        return index if self.pages[0].databytecounts[index] else None

    def prefetch(self, corners: Iterable[tuple[int, int]]) -> None:
        """Fetch the bytes of the tiles at those corners together, from a remote file."""
        indices: Sequence[int] = range(len(self.pages[0].dataoffsets))  # Every strip.
        if self.is_tiled:
            found = [at for corner in corners if (at := self.index_of(*corner)) is not None]
            indices = [index for at in found for index in self._in_each_plane(at)]
        self._source.prefetch(
            (page.dataoffsets[index], page.databytecounts[index])
            for page in self.pages
            for index in indices
        )

    def _in_each_plane(self, index: int) -> list[int]:
        return [plane * self._rows * self._columns + index for plane in range(self._planes)]

    def largest_tile(self) -> tuple[int, int]:
        """The corner of the tile with the most bytes, and so the most detail."""
        lengths = self.pages[0].databytecounts[: self._rows * self._columns]
        row, column = divmod(int(np.argmax(lengths)), self._columns)
        return column * self.tile_size[0], row * self.tile_size[1]

    def encoded(self, page: Page, index: int) -> bytes:
        """The bytes of a tile or strip. Raises ValueError if they are not whole."""
        length = page.databytecounts[index]
        content = self._source.read(page.dataoffsets[index], length)
        if len(content) < length:
            raise ValueError("the file is cut off")
        # A JPEG decoder would fill in the missing part without complaint.
        if self._is_jpeg and not (content.startswith(_JPEG_START) and content.rfind(_JPEG_END) > 0):
            raise ValueError("not a whole JPEG")
        return content

    def _segment(self, page: Page, index: int) -> np.ndarray:
        return self._decode(self.encoded(page, index), index, jpegtables=page.jpegtables)[0][0]

    def _decode_strips(self) -> np.ndarray:
        planes = []
        try:
            for page in self.pages:
                for strips in np.arange(len(page.dataoffsets)).reshape(self._planes, -1).tolist():
                    planes.append(np.concatenate([self._segment(page, at) for at in strips]))
        except (ValueError, RuntimeError) as error:
            raise UnreadableError(f"damaged or cut off: {error}") from None
        return self._as_rgb8(planes)

    def _as_rgb8(self, planes: list[np.ndarray]) -> np.ndarray:
        pixels = np.concatenate(planes, 2) if len(planes) > 1 else planes[0]
        if pixels.dtype != np.uint8:
            pixels = (pixels >> (self._bits - 8)).clip(max=255).astype(np.uint8)
        if pixels.shape[2] == 1:
            return pixels.repeat(3, 2)
        extra = self.pages[0].keyframe.extrasamples
        if pixels.shape[2] == 4 and extra and extra[0] in _ALPHA_MODES:
            image = Image.frombytes(_ALPHA_MODES[extra[0]], pixels.shape[1::-1], pixels.tobytes())
            return np.asarray(on_white(image.convert("RGBA")))
        return np.ascontiguousarray(pixels[..., :3])
