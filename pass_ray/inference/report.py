"""A scanned cohort: its tables, scores, page and closing lines."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from pass_ray.data.predictions import PREDICTIONS_FILE
from pass_ray.evaluation.metrics import METRICS_FILE
from pass_ray.evaluation.summary import score_lines
from pass_ray.inference.lesion_rule import can_calibrate, held_out_evidence
from pass_ray.inference.plan import ScanPlan
from pass_ray.inference.slide_metrics import score_cohort
from pass_ray.inference.slide_summary import MAP_COLUMNS, UNFAMILIAR, SlideSummary
from pass_ray.inference.truth import knows_its_groups, slides_seen
from pass_ray.io.csv_files import write_csv
from pass_ray.messages import counted, name_some, tally
from pass_ray.reports.html import REPORT_FILE, percent, write_page
from pass_ray.runs.record import write_json
from pass_ray.runs.run_folder import Run
from pass_ray.runs.shards import ShardStore
from pass_ray.tiling.grid import SLIDES_FILE
from pass_ray.tiling.tile_labels import outline_notes

AREAS_FILE = "areas.csv"
SUSPICIOUS_FILE = "suspicious.csv"
SCAN_OUTPUTS = [
    *(PREDICTIONS_FILE, METRICS_FILE, SLIDES_FILE),
    *(AREAS_FILE, SUSPICIOUS_FILE, REPORT_FILE),
]
_TITLES = {
    "sensitivity": "Slide sensitivity",
    "specificity": "Slide specificity",
    "slide_auc": "Slide AUC",
    "map_auc": "Tile AUC of the map",
    "dice": "Mean Dice",
    "froc": "Lesion FROC",
}


def conclude_scan(
    run: Run, plan: ScanPlan, model: str, results: ShardStore, schema: pa.Schema
) -> None:
    """Gather the slides' `results`, whose rows have `schema`, and finish `run`.

    `model` is the name that the user knows the model by.
    """
    scanned = results.merge_into(run.path(PREDICTIONS_FILE), schema)
    slides = [SlideSummary(**record) for record in scanned.records]
    known = pd.DataFrame([(slide.slide, slide.group, slide.split) for slide in slides])
    seen = slides_seen(plan.config, known.set_axis(["slide", "group", "split"], axis=1))
    for slide, was_seen in zip(slides, seen.tolist(), strict=True):
        slide.seen = was_seen
    slides.sort(key=lambda slide: 1 if slide.score is None else -slide.score)
    table = pd.DataFrame([slide.row() for slide in slides])
    if plan.classifies_slides:
        table = table.drop(columns=list(MAP_COLUMNS))
    else:
        _write_map_tables(run, slides)
    write_csv(run.path(SLIDES_FILE), table.convert_dtypes())

    statuses = dict(Counter(slide.status for slide in slides).most_common())
    tiles = sum(slide.tiles_read for slide in slides)
    fraction = scanned.counts["pixels_read"] / max(tiles * int(np.prod(plan.config.size)), 1)
    seconds = scanned.counts["milliseconds"] / 1000
    lines = [
        f"{counted(len(slides), 'slide')}: {tally(statuses)}.",
        f"The scan read {percent(fraction)}% of the tissue's pixels, in {seconds:.1f} "
        "worker-seconds.",
    ]
    if metrics := score_cohort(run.path(PREDICTIONS_FILE), slides, plan):
        write_json(run.path(METRICS_FILE), metrics)
        lines += _metric_lines(metrics, knows_its_groups(plan.config))
    notes = _notes(slides, plan)
    write_page(
        run.path(REPORT_FILE),
        "predict.html",
        record=run.record,
        notes=notes,
        lines=lines,
        slides=slides,
        model=f"{model}. {plan.describe()}",
        positive=" or ".join(plan.positive_names),
    )
    counts = {
        "slides": statuses,
        "share_of_pixels_read": fraction,
        "scan_seconds": seconds,
        "readers": {
            each.slide: each.tiling["reader"] for each in slides if "reader" in each.tiling
        },
    }
    run.finish(counts, scanned.rejected, "\n".join(lines + notes))


def _write_map_tables(run: Run, slides: Sequence[SlideSummary]) -> None:
    areas = []
    for slide in slides:
        tissue = sum(slide.areas_mm2.values()) + (slide.suspicious_area_mm2 or 0)
        areas += [
            (slide.slide, name, area, area / tissue) for name, area in slide.areas_mm2.items()
        ]
    columns = ["slide", "class", "area_mm2", "fraction"]
    write_csv(run.path(AREAS_FILE), pd.DataFrame(areas, columns=columns))
    listed = [{"slide": slide.slide, **tile} for slide in slides for tile in slide.listed]
    columns = ["slide", "x", "y", "probability"]
    write_csv(run.path(SUSPICIOUS_FILE), pd.DataFrame(listed, columns=columns))


def _metric_lines(metrics: Mapping[str, Any], knows_groups: bool) -> list[str]:
    unseen = "Slides whose groups the model has not seen:"
    seen = "Slides whose groups the model has seen, whose scores flatter it:"
    if not knows_groups:
        unseen = "Scores (the model does not say which slides it learned from):"
        seen = "Slides in train or validation, which it presumably learned from:"
    lines = []
    for title, scores in ((unseen, metrics), (seen, metrics.get("seen", {}))):
        found = [_score_line(scores, name) for name in _TITLES if name in scores]
        if "slides" in scores:
            found += score_lines({"Slides' classes": scores["slides"]}, "slide")
            if left_out := scores["slides"]["not_assessed"]:
                found.append(f"    Left out: {tally(left_out)}.")
        if "tiles" in scores:
            found += score_lines({"Each tile alone": scores["tiles"]}, "tile")
        lines += [title, *found] if found else []
    return lines


def _score_line(scores: Mapping[str, Any], name: str) -> str:
    bounds = scores["intervals"][name]
    spread = f" ({bounds[0]:.3f} to {bounds[1]:.3f})" if bounds else ""
    count = scores["counted"][name]
    noun = "slide" if "slides" in count else "tile"
    left_out = f"; left out: {tally(count['left_out'])}" if count["left_out"] else ""
    on = counted(count[f"{noun}s"], noun)
    return f"  {_TITLES[name]} {scores[name]:.3f}{spread}, on {on}{left_out}"


def _notes(slides: Sequence[SlideSummary], plan: ScanPlan) -> list[str]:
    notes = outline_notes([{"slide": slide.slide, **slide.tiling} for slide in slides])
    if unfamiliar := [slide.slide for slide in slides if slide.status == UNFAMILIAR]:
        notes.append(
            f"No call is made on {name_some(unfamiliar)}, whose stains are far from those that "
            "the model learned from."
        )
    normal, _ = held_out_evidence(plan.config.held_out, plan.positive)
    if not (plan.classifies_slides or can_calibrate(normal)):
        notes.append(
            "The model has too few held-out scores to set a cut for slides, so large normal slides "
            "may often be flagged. Train it again, with validation rows."
        )
    return notes
