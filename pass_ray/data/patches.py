"""Rows to pixels. Every job reads its patches through here, late, on the worker."""

import hashlib
import io
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from pass_ray.io import storage
from pass_ray.io.images import Size, UnreadableError, decode, image_size, resize
from pass_ray.io.rows import is_box, places
from pass_ray.runs.crash_guard import decoding

Row = Mapping[Any, Any]
Result = TypeVar("Result")
PIXEL_COLUMNS = ("path", "x", "y", "extent", "box_size")
_MAX_FILE_BYTES = 1 << 30


def read_patch(row: Row, size: Size | None = None) -> np.ndarray:
    """A row's (H, W, 3) uint8 RGB pixels, resized to `size` if given. Raises UnreadableError."""
    if not _is_box(row):
        content = _using_file(row["path"], _read_whole)
        with decoding(row["path"]):
            return decode(content, size)
    ((_, pixels),) = _read_boxes([row], size)
    if isinstance(pixels, UnreadableError):
        raise pixels
    return pixels


def read_rows(
    rows: pd.DataFrame, size: Size | None = None
) -> tuple[pd.DataFrame, list[np.ndarray], dict[str, str]]:
    """The rows that can be read, their pixels, and the reason for each that can't, by place.

    Boxes are read together, from the coarsest level of the pyramid that gives `size`.
    """
    records = rows[[name for name in PIXEL_COLUMNS if name in rows]].to_dict("records")
    found: dict[int, np.ndarray | UnreadableError] = {}
    slides: dict[tuple, list[int]] = {}
    for index, row in enumerate(records):
        if _is_box(row):
            slides.setdefault((row["path"], row["extent"], row["box_size"]), []).append(index)
            continue
        try:
            found[index] = read_patch(row, size)
        except UnreadableError as error:
            found[index] = error
    for members in slides.values():
        found.update(
            (members[at], pixels) for at, pixels in _read_boxes([records[i] for i in members], size)
        )
    outcomes = [found[index] for index in range(len(rows))]
    failed = np.array([isinstance(outcome, UnreadableError) for outcome in outcomes], bool)
    reasons = [str(outcome) for outcome in outcomes if isinstance(outcome, UnreadableError)]
    rejected = dict(zip(places(rows[failed]), reasons, strict=True)) if reasons else {}
    return rows[~failed], [image for image in outcomes if isinstance(image, np.ndarray)], rejected


def scaled(size: Size, downsample: int) -> Size:
    """`size` made `downsample` times smaller, to the nearest pixel."""
    return max(1, round(size[0] / downsample)), max(1, round(size[1] / downsample))


def read_scales(
    rows: pd.DataFrame, size: Size, downsamples: Sequence[int]
) -> tuple[pd.DataFrame, dict[int, list[np.ndarray]], dict[str, str]]:
    """`read_rows` at each downsample of `size`.

    A file is decoded once, and resized from its own size to each. A box comes from the pyramid.
    """
    sizes = {downsample: scaled(size, downsample) for downsample in downsamples}
    found: dict[int, dict[object, np.ndarray]] = {downsample: {} for downsample in sizes}
    rejected = {}
    for index, path in rows["path"][~is_box(rows)].items():
        try:
            image = read_patch({"path": path})
        except UnreadableError as error:
            rejected[path] = str(error)
            continue
        for downsample, wanted in sizes.items():
            found[downsample][index] = resize(image, wanted)
    boxes = rows[is_box(rows)]
    for downsample, wanted in sizes.items():
        boxes, images, lost = read_rows(boxes, wanted)
        found[downsample].update(zip(boxes.index, images, strict=True))
        rejected |= lost
    rows = rows[rows.index.isin(list(found[downsamples[-1]]))]
    by_scale = {scale: [read[index] for index in rows.index] for scale, read in found.items()}
    return rows, by_scale, rejected


def _is_box(row: Row) -> bool:
    return bool(pd.notna(row.get("box_size")))


def _read_boxes(
    rows: list[Any], size: Size | None
) -> list[tuple[int, np.ndarray | UnreadableError]]:
    """For boxes of one slide and one extent."""
    from pass_ray.io.slide import open_slide  # Jobs on image files need not load its libraries.

    path, corners = rows[0]["path"], np.array([(row["x"], row["y"]) for row in rows])
    try:
        with decoding(path):
            return list(
                open_slide(path).read_boxes(
                    corners, int(rows[0]["extent"]), size or patch_size(rows[0])
                )
            )
    except UnreadableError as error:
        return [(index, error) for index in range(len(rows))]


def pixel_digest(image: np.ndarray) -> str:
    """The same for the same picture, whatever its file's name and format."""
    return hashlib.sha256(np.ascontiguousarray(image).data).hexdigest()[:32]


def patch_size(row: Row) -> Size:
    """A row's own width and height, without decoding it. Raises UnreadableError."""
    if _is_box(row):
        return int(row["box_size"]), int(row["box_size"])
    return _using_file(row["path"], image_size)


def _using_file(path: str, use: Callable[[Any], Result]) -> Result:
    """A fault of the file is its own. A fault of the disk or the network stops the job."""
    try:
        with storage.open_file(path) as file:
            return use(file)
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
        raise UnreadableError("no such file") from None
    except PermissionError:
        raise UnreadableError("permission denied") from None


def _read_whole(file: io.BufferedIOBase) -> bytes:
    if (length := file.seek(0, io.SEEK_END)) > _MAX_FILE_BYTES:
        raise UnreadableError("over 1 GB; if it is a slide, run `pass-ray tile` on it")
    file.seek(0)
    return file.read(length)
