"""One slide: its scale, and its pixels at any scale, read in blocks."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from importlib.util import find_spec
from typing import get_args

import numpy as np

from pass_ray.io import storage
from pass_ray.io.cache import local_copy
from pass_ray.io.images import Size, UnreadableError, resize
from pass_ray.io.slide_readers.formats import open_slide_file
from pass_ray.io.slide_readers.regions import READ_ERRORS, ReaderName
from pass_ray.io.slide_readers.remote import open_by_ranges
from pass_ray.messages import require

LEVEL_TOLERANCE = 0.05  # A level this near the scale asked for is used as it is.
BLOCK = 2048  # The side of the largest region that is read in one call.
SLIDES_KEPT_OPEN = 4
_PREFETCHED_PIXELS = 16 << 20  # How far ahead of decoding a remote file is fetched.
_PLAUSIBLE_MPP = (0.05, 10)  # Beyond these lie printers' defaults, such as 72 dpi.
_DAMAGED_TINT = (150, 100, 160)  # Counts as tissue, so that the loss is counted when it is read.
_default_reader: ReaderName = "auto"


def use_reader(name: ReaderName) -> ReaderName:
    """Choose the reader of every slide that this process opens from now on, and return the last.

    A slide that the chosen reader would refuse or misread is read as "auto" reads it.
    Raises InputError for an unknown name, or for "cucim" when it is not installed.
    """
    global _default_reader
    _require_reader(name)
    previous = _default_reader
    _default_reader = name
    return previous


def _require_reader(name: ReaderName) -> None:
    require(name in get_args(ReaderName), f"--reader takes auto, openslide or cucim, not {name!r}.")
    require(
        name != "cucim" or find_spec("cucim"),
        "--reader cucim needs cuCIM. Run `pip install 'pass-ray[cucim]'`, or leave --reader out.",
    )


def needs_copy(path: str) -> bool:
    """Whether this slide is in object storage, and can be read only from a copy of all of it."""
    if not storage.is_remote(path):
        return False
    try:
        return _default_reader != "auto" or open_by_ranges(path) is None
    except FileNotFoundError:
        return False


def copied_slides(paths: list[str]) -> set[str]:
    """Those of `paths` that a node must fetch whole before it can read any tile."""
    remote = list(filter(storage.is_remote, dict.fromkeys(paths)))
    answers = storage.read_ahead(needs_copy, remote)
    return {path for path, is_copied in zip(remote, answers, strict=True) if is_copied}


def open_slide(path: str) -> "Slide":
    """`Slide(path)`, kept open from one call to the next until its file changes."""
    # A forked process must not share its parent's position in the file.
    return _open_slide(path, _default_reader, (_version(path), os.getpid()))


@lru_cache(SLIDES_KEPT_OPEN)
def _open_slide(path: str, reader: ReaderName, version: object) -> "Slide":
    return Slide(path, reader)


def _version(path: str) -> object:
    if storage.is_remote(path):
        file = storage.info(path)
        return file.size, file.mtime_ns
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    # A copy that keeps the modification time still has another inode or change time.
    return status.st_size, status.st_mtime_ns, status.st_ino, status.st_ctime_ns


class Slide:
    """An open slide. Positions are level-0 pixels.

    Args:
        path: A file on a disk or in object storage.
        reader: As for `use_reader`, whose choice is the default.

    Attributes:
        sizes: Each level's (width, height).
        downsamples: Level-0 pixels to one pixel of each level.
        bounds: The scanned (x, y, width, height), from whose corner QuPath counts.
        reader: What decodes the pixels. It has a `name`.
        icc_profile: The name of the embedded colour profile, which is not applied, or "".
        is_tiled: False for an ordinary image file, which is decoded whole.
        unread: Which of the file's images and planes are left out, in words, or "".

    Raises:
        UnreadableError: The file is missing, damaged or unsupported. The message gives the fix.
    """

    def __init__(self, path: str, reader: ReaderName | None = None) -> None:
        if reader:
            _require_reader(reader)
        if storage.is_remote(path) and path.lower().endswith((".mrxs", ".dcm", ".vms", ".vmu")):
            raise UnreadableError("a slide in several files must be on a disk, not object storage")
        if not storage.exists(path):
            raise UnreadableError("no such file")
        reader = reader or _default_reader
        file = open_by_ranges(path) if storage.is_remote(path) and reader == "auto" else None
        file = file or open_slide_file(local_copy(path), reader)
        self.sizes = file.sizes
        self.downsamples = file.downsamples
        self.bounds = file.bounds
        self.reader = file.reader
        self.icc_profile = file.icc_profile
        self.is_tiled = file.is_tiled
        self.unread = file.unread
        self._mpp = file.mpp

    def mpp(self) -> float:
        """The µm/px that the file states, or UnreadableError. No objective is used to guess it."""
        x, y = self._mpp
        if _PLAUSIBLE_MPP[0] <= x <= _PLAUSIBLE_MPP[1] and not abs(y / x - 1) > LEVEL_TOLERANCE:
            return x
        stated = "no µm/px" if math.isnan(x) else f"an implausible {x:.4g} by {y:.4g} µm/px"
        raise UnreadableError(f"the file states {stated}; give --slide-mpp")

    def snapped(self, downsample: float) -> float:
        """The downsample of a level within tolerance, or else `downsample` itself."""
        nearest = min(self.downsamples, key=lambda each: abs(each / downsample - 1))
        return nearest if abs(nearest / downsample - 1) <= LEVEL_TOLERANCE else downsample

    def level_for(self, downsample: float) -> int:
        """The coarsest level that is fine enough."""
        fine = [each <= downsample * (1 + LEVEL_TOLERANCE) for each in self.downsamples]
        return max(sum(fine) - 1, 0)

    def read_boxes(
        self, corners: np.ndarray, extent: int, size: Size
    ) -> Iterator[tuple[int, np.ndarray | UnreadableError]]:
        """(index, pixels or fault) for the square at each (x, y), in the order that reads best."""
        level = self.level_for(extent / max(size))
        side = max(1, round(extent / self.downsamples[level]))
        corners = np.rint(corners / self.downsamples[level]).astype(np.int64)
        blocks: dict[tuple[int, int], list[int]] = {}
        for index, (x, y) in enumerate((corners // BLOCK).tolist()):
            blocks.setdefault((y, x), []).append(index)
        ordered = corners[[index for members in blocks.values() for index in members]].tolist()
        batch = _PREFETCHED_PIXELS // side**2
        done = 0
        announced = 0
        for members in blocks.values():
            done += len(members)
            if done > announced:
                upcoming = ordered[announced : done + batch] if side <= BLOCK else []
                self.reader.prefetch(level, ((x, y, side, side) for x, y in upcoming))
                announced = done + batch
            if self.reader.wants_blocks and side <= BLOCK:
                yield from self._read_near(level, corners, members, side, size)
            else:
                for index, (x, y) in zip(members, corners[members].tolist(), strict=True):
                    yield index, self._read_one(level, (x, y, side, side), size)

    def _read_one(
        self, level: int, box: tuple[int, ...], size: Size
    ) -> np.ndarray | UnreadableError:
        try:
            if box[2] > 2 * BLOCK:
                return self._shrunk(level, box, size, None)
            return resize(self._region(level, *box), size)
        except READ_ERRORS as error:
            return UnreadableError(f"damaged tile: {error}")

    def _read_near(
        self, level: int, corners: np.ndarray, members: list[int], side: int, size: Size
    ) -> Iterator[tuple[int, np.ndarray | UnreadableError]]:
        """Read neighbours in one call if they fill most of it, and else, or on damage, halve."""
        start = corners[members].min(0)
        width, height = (corners[members].max(0) + side - start).tolist()
        box = (*start.tolist(), width, height)
        if len(members) == 1:
            yield members[0], self._read_one(level, box, size)
            return
        if len(members) * side * side >= 0.8 * width * height:
            with suppress(*READ_ERRORS):
                region = self._region(level, *box)
                for index, (x, y) in zip(members, (corners[members] - start).tolist(), strict=True):
                    yield index, resize(region[y : y + side, x : x + side], size)
                return
        members = sorted(members, key=lambda index: corners[index, int(height >= width)])
        for half in (members[: len(members) // 2], members[len(members) // 2 :]):
            yield from self._read_near(level, corners, half, side, size)

    def thumbnail_size(self, downsample: float) -> Size:
        """The (width, height) of the scanned area, `downsample` times smaller."""
        width, height = self.bounds[2:]
        return max(1, round(width / downsample)), max(1, round(height / downsample))

    def thumbnail(self, downsample: float, size: Size | None = None) -> np.ndarray:
        """The scanned area, about `downsample` times smaller, or from that level at `size`."""
        level = self.level_for(downsample)
        x, y, width, height = (round(at / self.downsamples[level]) for at in self.bounds)
        size = size or self.thumbnail_size(downsample)
        return self._shrunk(level, (x, y, max(width, 1), max(height, 1)), size, _DAMAGED_TINT)

    def _shrunk(
        self, level: int, box: tuple[int, ...], size: Size, damaged: tuple[int, ...] | None
    ) -> np.ndarray:
        """`box` at `size`, by halves, so that memory is flat even where there is no pyramid."""
        axis = int(box[3] > box[2])
        length = box[2 + axis]
        divisible = size[axis] > 1
        if length <= BLOCK or not divisible:
            try:
                return resize(self._region(level, *box), size)
            except READ_ERRORS:
                if damaged is None:
                    raise
                if length <= 64 or not divisible:
                    return np.full((size[1], size[0], 3), damaged, np.uint8)
        pixels = size[axis] // 2
        cut = round(length * pixels / size[axis])
        halves = []
        for offset, span, count in ((0, cut, pixels), (cut, length - cut, size[axis] - pixels)):
            half = list(box)
            half[axis] += offset
            half[2 + axis] = span
            shape = (size[0], count) if axis else (count, size[1])
            halves.append(self._shrunk(level, tuple(half), shape, damaged))
        return np.concatenate(halves, 1 - axis)

    def _region(self, level: int, x: int, y: int, width: int, height: int) -> np.ndarray:
        """White beyond the level's right and lower edges."""
        inside = min(width, self.sizes[level][0] - x), min(height, self.sizes[level][1] - y)
        if inside == (width, height):
            return self.reader.read(level, x, y, width, height)
        region = np.full((height, width, 3), 255, np.uint8)
        if min(inside) > 0:
            region[: inside[1], : inside[0]] = self.reader.read(level, x, y, *inside)
        return region
