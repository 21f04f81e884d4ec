"""One scanned slide's results: its summary, its tiles' rows, and its files."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import shapely

from pass_ray.data.predictions import prediction_table
from pass_ray.inference.plan import ScanPlan
from pass_ray.inference.slide_files import SlideFiles
from pass_ray.inference.slide_map import SUSPICIOUS
from pass_ray.inference.slide_scan import TILE_FIELDS, ScannedSlide
from pass_ray.inference.slide_summary import FAILED, UNFAMILIAR, SlideSummary
from pass_ray.inference.tissue_picture import TissuePicture
from pass_ray.inference.truth import is_positive
from pass_ray.io.names import NORMAL, TUMOR
from pass_ray.models.appearance import is_unfamiliar
from pass_ray.runs.shards import Shard
from pass_ray.tiling.cohort import SlideEntry, entry_outlines

RESULT_SCHEMA = pa.schema(
    [
        *TILE_FIELDS,
        ("map_probability", pa.float32()),
        ("map_class", pa.string()),
        ("false_positive", pa.bool_()),
    ]
)
_SUMMARY_COLUMNS = ("slide", "status", "label", "split", "group", "reason")


@dataclass(frozen=True)
class SlideTruth:
    """What is known of one slide, in terms of the classes to detect."""

    lesions: shapely.Geometry
    is_complete: bool
    """Whether `lesions` are all that it has."""
    is_positive: bool | None
    label: str

    @classmethod
    def of(cls, entry: SlideEntry, record: dict[str, Any], plan: ScanPlan) -> "SlideTruth":
        answers = is_positive(plan.config.classes, plan.positive_names)
        if "scan" not in record:  # It could not be tiled.
            return cls(shapely.Polygon(), False, answers.get(entry.label), entry.label)
        outlines = entry_outlines(entry)
        areas = outlines.on_slide(record["scan"]["bounds"]) if outlines else {}
        names = [name for name, area in areas.items() if answers.get(name) and not area.is_empty]
        # To be exhaustive is to have all tumour outlined, which says nothing of other classes.
        is_complete = record["scan"]["exhaustive"] and bool(names or answers.get(TUMOR))
        label = entry.label or (names[0] if names else NORMAL if is_complete else "")
        lesions = shapely.union_all([areas[name] for name in names])
        return cls(lesions, is_complete, True if names else answers.get(label), label)


def start_summary(record: dict[str, Any], truth: SlideTruth, damaged: int) -> SlideSummary:
    """A slide's summary before it has a map, from its record of tiling."""
    known = {name: record[name] for name in _SUMMARY_COLUMNS if name in record}
    summary = SlideSummary(**known, is_positive=truth.is_positive)
    summary.label = truth.label
    summary.tiling = {name: record[name] for name in record if name not in (*known, "scan")}
    summary.damaged_tiles = damaged
    if damaged and damaged == record["tiles"]:
        summary.status = FAILED
        summary.reason = "no tile could be read"
    return summary


def add_stains(summary: SlideSummary, tiles: pd.DataFrame) -> None:
    """Withhold the call of a slide whose stains the model has not met."""
    distances = tiles["stain_distance"].dropna().to_numpy(float)
    if len(distances):
        summary.stain_distance = round(float(np.median(distances)), 2)
    if is_unfamiliar(distances):
        summary.status = UNFAMILIAR
        summary.reason = "its stains are far from those that the model learned from"
        summary.call = summary.score = None


@dataclass(frozen=True)
class SlideInputs:
    """What the tasks before the last have found of one slide."""

    entry: SlideEntry
    record: dict[str, Any]
    """Its record of tiling."""
    scanned: pa.Table
    read_again: pa.Table
    tissue: TissuePicture | None
    """None if no tile was read."""
    damaged: int


@dataclass
class SlideResultWriter:
    """Writes a slide's files under `out`, and gives a shard of its rows and its summary."""

    plan: ScanPlan
    out: str

    def __call__(self, slide: SlideInputs) -> Shard:
        record = slide.record
        truth = SlideTruth.of(slide.entry, record, self.plan)
        summary = start_summary(record, truth, slide.damaged)
        summary.has_outlines = bool(slide.entry.annotation)
        shard = Shard()
        if slide.tissue:
            scanned = ScannedSlide.of(self.plan, slide.scanned, record)
            scanned.update(slide.read_again)
            result = scanned.map()
            summary.add_map(result, scanned.rows, record["slide_mpp"])
            add_stains(summary, scanned.rows)
            is_false = np.zeros(len(scanned.rows), bool)
            if truth.is_complete:  # Elsewhere, a detection outside the outlines may well be right.
                is_false = summary.add_truth(result, truth.lesions, record["slide_mpp"])
            names = pd.Series(np.array(result.classes)[result.class_map])
            rows = scanned.rows.assign(
                map_probability=result.map_probability,
                map_class=names.mask(result.class_map == SUSPICIOUS),
                false_positive=is_false,
            )
            shard.rows = prediction_table(rows, result.probabilities, result.classes, RESULT_SCHEMA)
            files = SlideFiles(self.out, shard, summary, slide.tissue, self.plan.describe())
            files.write_map(result, scanned.rows, truth.lesions, record["scan"]["bounds"])
        elif truth.is_complete and summary.status != FAILED:
            summary.add_truth(None, truth.lesions, record["slide_mpp"])
        shard.records = [vars(summary)]
        return shard
