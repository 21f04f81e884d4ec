"""A scanned cohort: its tables, scores, page and closing lines."""

import pandas as pd

from pass_ray.data.predictions import PREDICTIONS_FILE
from pass_ray.evaluation.metrics import METRICS_FILE
from pass_ray.inference.slide_metrics import score_cohort
from pass_ray.inference.slide_result import SCAN_SCHEMA
from pass_ray.io.csv_files import write_csv
from pass_ray.messages import counted, tally
from pass_ray.reports.html import REPORT_FILE, percent, write_page
from pass_ray.runs.record import write_json
from pass_ray.runs.run_folder import Run
from pass_ray.runs.shards import ShardStore
from pass_ray.tiling.grid import SLIDES_FILE


def conclude_scan(
    run: Run,
    classes: list[str],
    positive: int,
    scans: ShardStore,
) -> None:
    scanned = scans.merge_into(run.path(PREDICTIONS_FILE), SCAN_SCHEMA)
    records = scanned.records
    records.sort(key=lambda record: -record.get("score", -1))
    slides = pd.DataFrame(records).drop(columns="matches", errors="ignore")
    slides = slides.reindex(
        columns=list(
            dict.fromkeys(
                ["slide", "status", "score", "tumor_area_mm2", "largest_lesion_mm", *slides]
            )
        )
    )
    write_csv(run.path(SLIDES_FILE), slides.convert_dtypes())
    statuses = slides["status"].value_counts().to_dict()
    share = scanned.counts["pixels_read"] / max(scanned.counts["full_pixels"], 1)
    seconds = scanned.counts["milliseconds"] / 1000
    lines = [
        f"{counted(len(slides), 'slide')}: {tally(statuses)}.",
        f"The scan read {percent(share)}% of the tissue's pixels, in {seconds:.1f} worker-seconds.",
    ]
    if metrics := score_cohort(run.path(PREDICTIONS_FILE), records, classes, positive):
        write_json(run.path(METRICS_FILE), metrics)
        headline = {
            "Tile accuracy": metrics.get("tiles", {}).get("accuracy"),
            "Slide AUC": metrics.get("slide_auc"),
            "Lesion FROC": metrics.get("froc"),
        }
        lines.append(
            " ".join(
                f"{title} {value:.3f}." for title, value in headline.items() if value is not None
            )
        )
    write_page(
        run.path(REPORT_FILE),
        "predict.html",
        record=run.record,
        notes=[],
        lines=lines,
        slides=records,
        positive=classes[positive],
    )
    readers = {record["slide"]: record["reader"] for record in records if "reader" in record}
    counts = {
        "slides": statuses,
        "share_of_pixels_read": share,
        "scan_seconds": seconds,
        "readers": readers,
    }
    run.finish(counts, scanned.rejected, "\n".join(lines))
