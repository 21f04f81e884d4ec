"""A manifest's rows as keyed tasks. One slide's tasks do not change when another slide does."""

from dataclasses import dataclass

import pandas as pd

from pass_ray.io.names import file_name
from pass_ray.io.rows import row_batches
from pass_ray.runs.fingerprints import Inputs, digest


@dataclass(frozen=True)
class RowTask:
    """Some rows, all from one slide or from none. `name` suits a file of their results."""

    name: str
    rows: pd.DataFrame


def row_tasks(inputs: Inputs, size: int) -> dict[str, RowTask]:
    """Tasks of at most `size` rows, by keys that change when their rows or files do."""
    rows = inputs.rows
    slides = rows["slide"].fillna("") if "slide" in rows else pd.Series("", rows.index)
    tasks = {}
    for slide, same in rows.groupby(slides, sort=False):
        for number, batch in enumerate(row_batches(same, size)):
            name = f"{file_name(str(slide))}.{number:05d}" if slide else f"part-{number:07d}"
            tasks[digest(name, inputs.key(batch))] = RowTask(name, batch)
    return tasks
