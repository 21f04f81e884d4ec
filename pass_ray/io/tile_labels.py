"""What a slide's outlines and label say about each of its tiles."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely

from pass_ray.io.annotations import IGNORE, coverage
from pass_ray.io.cohort import SlideEntry
from pass_ray.io.names import NORMAL, TUMOR


@dataclass(frozen=True)
class TileLabels:
    """The truth about one slide."""

    labels: np.ndarray
    """Each tile's class, or ""."""
    tumor: np.ndarray
    """The fraction of each tile that is tumour. NaN where only the slide's label is known."""
    areas: dict[str, shapely.Geometry]
    """Each outlined class, in level-0 pixels."""
    slide_label: str
    """The class of the slide as a whole, or ""."""
    exhaustive: bool
    """Whether all of the slide's tumour is known, be it none."""
    record: dict[str, Any]
    """Columns for the slide's row of slides.csv."""


def label_tiles(
    entry: SlideEntry, bounds: tuple[int, ...], corners: np.ndarray, extent: int, threshold: float
) -> TileLabels:
    """Label the square of side `extent` at each (x, y) of `corners`."""
    areas = entry.outlines.on_slide(bounds) if entry.outlines else {}
    covered = {name: coverage(area, corners, extent) for name, area in areas.items()}
    labels, tumor = _labels(entry, covered, len(corners), threshold)
    exhaustive = entry.label == NORMAL or bool(entry.outlines and entry.exhaustive)
    record = {"strays": entry.outlines.strays if entry.outlines else 0}
    return TileLabels(labels, tumor, areas, entry.label, exhaustive, record)


def _labels(
    entry: SlideEntry, covered: dict[str, np.ndarray], count: int, threshold: float
) -> tuple[np.ndarray, np.ndarray]:
    """Each tile's label, and its share of tumour: NaN where nothing says."""
    if entry.outlines is None:
        return np.full(count, entry.label, object), np.full(
            count, 0 if entry.label == NORMAL else np.nan
        )
    tumor = covered.get(TUMOR, np.zeros(count))
    if entry.exhaustive or entry.label == NORMAL:
        others = sum((share for name, share in covered.items() if name != NORMAL), np.zeros(count))
        covered = {**covered, NORMAL: 1 - others}
    labels = np.full(count, "", object)
    claims = {name: share >= threshold - 1e-9 for name, share in covered.items()}
    disputed = sum(claims.values(), np.zeros(count)) > 1
    for name, claim in claims.items():
        if name != IGNORE:
            labels[claim & ~disputed & ((tumor == 0) | (name == TUMOR))] = name
    return labels, tumor
