"""Rows to batches of pixels for a model, which may travel from one worker to another."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from pass_ray.data.patches import read_rows, scaled
from pass_ray.inference.plan import Scales
from pass_ray.io.rows import is_box, row_batches

_PIXELS_AT_ONCE = 8 << 20
_FILES_AT_ONCE = 8  # Files read at their own size may be of any size, so few are read ahead.
_SCHEMA = pa.schema(
    [
        *((name, pa.int64()) for name in ("batch", "position", "downsample", "width")),
        ("pixels", pa.large_binary()),
    ]
)


class Batch(NamedTuple):
    positions: list[int]
    """Among the rows that were asked for."""
    images: list[np.ndarray]
    downsample: int


def read_batches(
    rows: pd.DataFrame,
    scales: Scales,
    downsample: int | None,
    mpp: float | None,
    rejected: dict[str, str],
) -> Iterator[Batch]:
    """Boxes come at the size that the model sees, and files at their own, for it to resize.

    Args:
        downsample: For boxes. By default, as `scales` says.
        mpp: The patches' µm/px, if the user gave it.
        rejected: Gains the reason for each row that can't be read, and each file of another field.

    Raises:
        InputError: If a box shows another field than the model's.
    """
    rows = rows.reset_index(drop=True)
    boxes = rows[is_box(rows)]
    if len(boxes):
        scales.require_field(boxes, boxes["box_size"], mpp)
        yield from _read_boxes(boxes, scales, downsample, rejected)
    yield from _read_files(rows[~is_box(rows)], scales, mpp, rejected)


def packed(batches: Iterable[Batch]) -> pa.Table:
    """A row for each image."""
    tables = [_SCHEMA.empty_table()]
    for number, (positions, images, downsample) in enumerate(batches):
        widths = [image.shape[1] for image in images]
        pixels = [image.tobytes() for image in images]
        columns = [[number] * len(images), positions, [downsample] * len(images), widths, pixels]
        tables.append(pa.table(columns, schema=_SCHEMA))
    return pa.concat_tables(tables)


def unpacked(table: pa.Table) -> Iterator[Batch]:
    """The inverse of `packed`. The images are views of `table`."""
    for _, same in table.drop_columns("pixels").to_pandas().groupby("batch"):
        images = [
            np.frombuffer(table["pixels"][index].as_buffer(), np.uint8).reshape(-1, width, 3)
            for index, width in same["width"].items()
        ]
        yield Batch(same["position"].tolist(), images, int(same["downsample"].iloc[0]))


def _read_boxes(
    rows: pd.DataFrame, scales: Scales, downsample: int | None, rejected: dict[str, str]
) -> Iterator[Batch]:
    for _, same in rows.groupby("extent"):
        extent = int(same["extent"].iloc[0])
        scale = downsample or scales.downsample_for((extent, extent))
        size = scaled(scales.config.size, scale)
        for some in row_batches(same, max(1, _PIXELS_AT_ONCE // (size[0] * size[1]))):
            some, images, lost = read_rows(some, size)
            rejected |= lost
            if images:
                yield Batch(some.index.tolist(), images, scale)


def _read_files(
    rows: pd.DataFrame, scales: Scales, mpp: float | None, rejected: dict[str, str]
) -> Iterator[Batch]:
    held: dict[int, Batch] = {}
    pixels = 0
    for some in row_batches(rows, _FILES_AT_ONCE):
        some, images, lost = read_rows(some)
        rejected |= lost
        widths = pd.Series([image.shape[1] for image in images], some.index)
        others = scales.other_fields(some, widths, mpp)
        for position, image in zip(some.index, images, strict=True):
            if position in others:
                fields = f"{others[position]:.4g} µm, not the model's {scales.config.field_um:.4g}"
                rejected[some["path"][position]] = f"its field is {fields}"
                continue
            height, width = image.shape[:2]
            scale = scales.downsample_for((width, height))
            batch = held.setdefault(scale, Batch([], [], scale))
            batch.positions.append(position)
            batch.images.append(image)
            pixels += width * height
        if pixels >= _PIXELS_AT_ONCE:
            yield from held.values()
            held = {}
            pixels = 0
    yield from held.values()
