"""What a slide's outlines and label say about each of its tiles."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely

from pass_ray.io.images import UnreadableError
from pass_ray.io.names import NORMAL, TUMOR
from pass_ray.messages import InputError, counted, name_some
from pass_ray.tiling.annotations import Outlines, coverage
from pass_ray.tiling.cohort import SlideEntry, entry_outlines

_LEAST_ON_SLIDE = 0.5
_ROUNDING = 1e-9
_NO_OUTLINES = Outlines({}, from_bounds=False, zero_area=0, detections=0, ignored=0, open_lines=[])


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
    """Label the square of side `extent` at each (x, y) of `corners`, of which there may be none.

    `bounds` is the scanned (x, y, width, height). A tile takes a class that covers `threshold` of
    it. Raises UnreadableError if the slide's outlines can't be read, or lie mostly off the slide.
    """
    try:
        outlines = entry_outlines(entry) or _NO_OUTLINES
    except InputError as error:
        raise UnreadableError(str(error)) from None
    areas = outlines.on_slide(bounds)
    _require_on_slide(areas, bounds)
    # An open line, or a file of detections alone, marks something whose area is not known.
    is_partial = bool(set(outlines.open_lines) - {NORMAL} or (outlines.detections and not areas))
    exhaustive = bool(entry.annotation and entry.exhaustive and not is_partial)
    exhaustive |= entry.label == NORMAL and TUMOR not in outlines.open_lines
    count = len(corners)
    if entry.annotation:
        covered = {name: coverage(area, corners, extent) for name, area in areas.items()}
        tumor = covered.get(TUMOR, np.zeros(count))
        labels = _labels(covered, tumor, exhaustive, threshold)
    else:
        tumor = np.full(count, 0.0 if entry.label == NORMAL else np.nan)
        labels = np.full(count, entry.label if entry.labels_tiles else "", object)
    record = {
        "given_label": entry.given_label,
        "zero_area": outlines.zero_area,
        "detections": outlines.detections,
        "ignored_outlines": outlines.ignored,
        "open_lines": len(outlines.open_lines),
        "open_line_classes": ", ".join(sorted(set(outlines.open_lines))),
    }
    return TileLabels(labels, tumor, areas, entry.label, exhaustive, record)


def outline_notes(records: list[dict[str, Any]]) -> list[str]:
    """A summary's lines on what annotation files hold that labels no tile.

    Each record is a row of slides.csv: `slide` and, unless the slide failed, `TileLabels.record`.
    """
    notes = []
    for column, noun, why in (
        ("zero_area", "annotation", "with no area"),
        ("detections", "detection", "from QuPath, since only annotations count"),
        ("ignored_outlines", "outline", "as --class-map says"),
    ):
        if counts := {record["slide"]: record[column] for record in records if record.get(column)}:
            total = counted(sum(counts.values()), noun)
            notes.append(f"Ignored {total} {why}, on {name_some(counts, 3)}.")
    slides = [
        f"{record['slide']} ({record['open_line_classes']})"
        for record in records
        if record.get("open_lines")
    ]
    if slides:
        total = counted(sum(record.get("open_lines", 0) for record in records), "open line")
        notes.append(
            f"Ignored {total}, on {name_some(slides)}. A slide is not exhaustive while a line "
            "that may mark a lesion is open, so close each one."
        )
    return notes


def _require_on_slide(areas: dict[str, shapely.Geometry], bounds: tuple[int, ...]) -> None:
    left, top, width, height = bounds
    drawn = list(areas.values())
    total = sum(area.area for area in drawn)
    frame = (left, top, left + width, top + height)
    inside = sum(shapely.clip_by_rect(area, *frame).area for area in drawn)
    if inside < _LEAST_ON_SLIDE * total:
        *_, right, bottom = shapely.total_bounds(drawn)
        raise UnreadableError(
            f"{1 - inside / total:.0%} of its outlined area is off the slide: the outlines reach "
            f"({right:.0f}, {bottom:.0f}), and the slide ends at {frame[2:]}; export them in "
            "pixels of this slide's full resolution"
        )


def _labels(
    covered: dict[str, np.ndarray], tumor: np.ndarray, exhaustive: bool, threshold: float
) -> np.ndarray:
    """Each tile's class, given the fraction of it that each class covers."""
    zeros = np.zeros(len(tumor))
    if exhaustive:
        others = sum((fraction for name, fraction in covered.items() if name != NORMAL), zeros)
        covered = {**covered, NORMAL: 1 - others}
    labels = np.full(len(tumor), "", object)
    claims = {name: fraction >= threshold - _ROUNDING for name, fraction in covered.items()}
    disputed = sum(claims.values(), zeros) > 1
    for name, claim in claims.items():
        labels[claim & ~disputed & ((tumor == 0) | (name == TUMOR))] = name
    return labels
