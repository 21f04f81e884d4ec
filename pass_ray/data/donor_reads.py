"""Read a stitching plan's donors slide by slide, rather than in the order that they were drawn."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from pass_ray.data.donors import DonorPool
from pass_ray.data.patches import read_rows
from pass_ray.io import storage
from pass_ray.io.images import Size, UnreadableError, decode, encode, encoded_bytes
from pass_ray.io.rows import is_box, row_batches
from pass_ray.runs.crash_guard import decoding

_HEADER_BYTES_PER_PIXEL = 20 / 256**2  # A TIFF lists the offset and length of every tile.
_PIXELS_AT_ONCE = 16 << 20
_LARGEST_FETCHED_AHEAD = 16 << 20


class PreloadingPool(DonorPool):
    """Makes the same patches as DonorPool. `preload` reads a task's donors before it starts."""

    copies: str | None = None
    """The folder in which `copy_donors` has put the donors that lie in slides."""

    def donors_of(self, patches: Iterable[tuple[str, int]]) -> pd.DataFrame:
        """The rows that the patches numbered (label, index) are made of, if all can be read."""
        drawn = {donor for each in patches for donor in islice(self.candidates(*each), self.parts)}
        return self.rows.iloc[sorted(drawn)]

    def preload(self, patches: Iterable[tuple[str, int]]) -> None:
        """Hold these patches' donors, and no others, if they are in slides or object storage."""
        self._loaded.clear()
        if not self._is_slow_to_read.any():
            return
        rows = self.donors_of(patches)
        rows = rows[self._is_slow_to_read[rows.index]]
        boxes = rows[is_box(rows)]
        files = rows["path"][~is_box(rows)].to_dict()
        if self.copies:
            files |= {donor: _copy_path(self.copies, donor) for donor in boxes.index}
        else:
            for _, same in boxes.groupby("path"):
                self._loaded.update(_read_slide(same, self.size))
        contents = storage.read_ahead(_fetch, files.values())
        for (donor, path), content in zip(files.items(), contents, strict=True):
            with suppress(UnreadableError), decoding(path):  # `make` reads it again, and says why.
                self._loaded[donor] = decode(content, self.size)

    @cached_property
    def read(self) -> Callable[[int], np.ndarray]:
        read_one = super().read
        return lambda donor: self._loaded[donor] if donor in self._loaded else read_one(donor)

    @cached_property
    def _loaded(self) -> dict[Any, np.ndarray]:
        return {}

    @cached_property
    def _is_slow_to_read(self) -> pd.Series:
        return is_box(self.rows) | self.rows["path"].str.contains("://", regex=False)


def copying_pays(boxes: pd.DataFrame, draws: int, tasks: int, size: Size) -> bool:
    """Whether copies of `draws` donors are less to read than their slides' headers, task by task.

    `boxes` are the rows that donors are drawn from.
    """
    from pass_ray.io.slide import SLIDES_KEPT_OPEN

    far_corners = boxes.groupby("path")[["x", "y"]].max()
    if len(far_corners) <= SLIDES_KEPT_OPEN:
        return False
    header = (far_corners["x"] * far_corners["y"]).mean() * _HEADER_BYTES_PER_PIXEL
    slides = len(far_corners)

    def slides_among(count: float) -> float:
        return slides * (1 - (1 - 1 / slides) ** count)

    reopenings = tasks * slides_among(draws / tasks) - slides_among(draws)
    return bool(reopenings * header > encoded_bytes(draws * size[0] * size[1], "png"))


def copy_donors(rows: pd.DataFrame, size: Size, folder: str) -> None:
    """Save a lossless copy of each of one slide's rows that can be read, for `preload`."""
    for some in row_batches(rows, max(1, _PIXELS_AT_ONCE // (size[0] * size[1]))):
        files = {
            _copy_path(folder, donor): encode(image, "png")
            for donor, image in _read_slide(some, size)
        }
        storage.write_many(files)


def _copy_path(folder: str, donor: object) -> str:
    return storage.join(folder, f"{donor}.png")


def _read_slide(rows: pd.DataFrame, size: Size) -> Iterator[tuple[Any, np.ndarray]]:
    """The index and pixels of each readable box of one slide, exactly as if it were read alone."""
    from pass_ray.io.slide import open_slide

    path = rows["path"].iloc[0]
    try:
        with decoding(path):
            # OpenSlide places a box within a block a fraction of a pixel apart.
            at_once = 1 if open_slide(path).reader.wants_blocks else len(rows)
    except UnreadableError:
        return
    for some in row_batches(rows, at_once):
        readable, images, _ = read_rows(some, size)
        yield from zip(readable.index, images, strict=True)


def _fetch(path: str) -> bytes:
    """A file's content, or none if it is missing or large."""
    with suppress(FileNotFoundError), storage.open_file(path) as file:
        if file.seek(0, 2) <= _LARGEST_FETCHED_AHEAD:
            file.seek(0)
            return file.read()
    return b""
