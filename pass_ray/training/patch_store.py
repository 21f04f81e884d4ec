"""Decoded patches of one size, kept in blocks that every worker and trial maps into memory.

The system's page cache holds one copy for a whole node, and leaves on disk what does not fit.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from pass_ray.io import storage
from pass_ray.io.cache import cache_limit, local_copy
from pass_ray.io.images import Size
from pass_ray.io.slide_readers.byte_ranges import ByteRanges

_BLOCK_BYTES = 64 << 20
_BLOCK_ROWS = 256


@dataclass(frozen=True)
class PatchStore:
    """A patch is found by its index, which `write` returns."""

    folder: str
    size: Size
    rows: int

    @property
    def patch_bytes(self) -> int:
        return 3 * self.size[0] * self.size[1]

    @property
    def is_streamed(self) -> bool:
        """Whether it is remote and too large for the cache, so that each read fetches one patch."""
        return storage.is_remote(self.folder) and self.rows * self.patch_bytes > cache_limit()

    @property
    def block_rows(self) -> int:
        return min(max(_BLOCK_BYTES // self.patch_bytes, 1), _BLOCK_ROWS)

    def write(self, block: int, images: Sequence[np.ndarray]) -> range:
        with storage.writing(self._path(block)) as partial, open(partial, "wb") as file:
            file.writelines(np.ascontiguousarray(image).data for image in images)
        return range(block * _BLOCK_ROWS, block * _BLOCK_ROWS + len(images))

    def reader(self) -> Callable[[int], np.ndarray]:
        """A function from an index to its read-only pixels. Any thread may call it."""
        if self.is_streamed:
            return self._range_reader()

        @lru_cache(512)  # Each map holds a file descriptor.
        def mapped(block: int) -> np.ndarray:
            pixels = np.asarray(np.memmap(local_copy(self._path(block)), np.uint8, "r"))
            return pixels.reshape(-1, self.size[1], self.size[0], 3)

        return lambda index: mapped(index // _BLOCK_ROWS)[index % _BLOCK_ROWS]

    def _range_reader(self) -> Callable[[int], np.ndarray]:
        """An epoch then fetches each byte once, and its order can stay a full shuffle."""
        opened = lru_cache(None)(lambda block: ByteRanges(self._path(block)))

        def read(index: int) -> np.ndarray:
            block, row = divmod(index, _BLOCK_ROWS)
            content = opened(block).read(row * self.patch_bytes, self.patch_bytes)
            return np.frombuffer(content, np.uint8).reshape(self.size[1], self.size[0], 3)

        return read

    def _path(self, block: int) -> str:
        return storage.join(self.folder, f"{block:07d}.rgb")
