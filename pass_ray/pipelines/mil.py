"""`pass-ray mil`: learn to classify slides from their labels alone."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pass_ray.data.predictions import (
    FOLD_SCHEMA,
    PREDICTION_SCHEMA,
    PREDICTIONS_FILE,
    prediction_table,
    write_predictions,
)
from pass_ray.evaluation.classes import class_map, positive_class
from pass_ray.evaluation.metrics import METRICS_FILE
from pass_ray.io import storage
from pass_ray.io.csv_files import write_csv
from pass_ray.io.names import CROSS_VALIDATION
from pass_ray.messages import counted, name_some, tally
from pass_ray.mil.report import summarise, write_mil_report
from pass_ray.mil.scores import mil_metrics
from pass_ray.mil.sources import H5Slides, StoredSlides
from pass_ray.models.model_config import MilConfig
from pass_ray.models.model_files import MODEL_OUTPUTS
from pass_ray.pipelines.mil_slides import LabelledSlides, load_slides, with_folds
from pass_ray.pipelines.mil_tasks import FoldTask, MilWorker, RefitTask
from pass_ray.reports.html import REPORT_FILE
from pass_ray.runs.fingerprints import Inputs, digest
from pass_ray.runs.record import write_json
from pass_ray.runs.run_folder import Result, Run
from pass_ray.runs.run_rules import open_run
from pass_ray.runs.shards import numbered
from pass_ray.runtime.actor_pool import complete_shards
from pass_ray.runtime.job_paths import input_path, output_path, with_files_located
from pass_ray.runtime.process_state import restoring_process
from pass_ray.runtime.session import connect
from pass_ray.settings import MilSettings, RunOptions

_TOP_TILES_FILE = "top_tiles.csv"
_OUTPUTS = [METRICS_FILE, PREDICTIONS_FILE, _TOP_TILES_FILE, REPORT_FILE, *MODEL_OUTPUTS]


@restoring_process()
def train_mil(
    features: storage.PathLike,
    out: storage.PathLike,
    settings: MilSettings = MilSettings(),
    options: RunOptions = RunOptions(),
) -> Result:
    """Fit a slide classifier by multiple instance learning, and score it on held-out patients.

    Args:
        features: The OUT of `features`, or a folder of CLAM's or TRIDENT's .h5 files.
        out: The folder for model/, metrics.json, predictions.parquet, top_tiles.csv and
            report.html. The same call resumes a stopped run.
        settings: The labels, the folds and the model.
        options: Where to run.

    Returns:
        Where the results are, with counts of the slides used and rejected.

    Raises:
        InputError: If the settings, features or labels are wrong, or `out` holds another run.
        JobError: If storage or the cluster fails.
    """
    settings = with_files_located(settings)
    features = input_path(features)
    found = load_slides(features, settings)
    classes, _ = class_map(found.rows["label"])
    positive = positive_class(classes, settings.positive)
    config = _config(found.source, tuple(classes), None if positive is None else classes[positive])
    slides = with_folds(found.rows, settings)
    slides["target"] = pd.Index(classes).get_indexer(slides["label"])
    has_folds = (slides["split"] == CROSS_VALIDATION).all()
    tasks = numbered(
        [*(FoldTask(fold, saves=False) for fold in range(slides["fold"].max() + 1)), RefitTask()]
        if has_folds
        else [FoldTask(0, saves=True)]
    )
    # Unreadable files count as inputs, so that mending one brings the run up to date.
    files = pd.DataFrame({"id": list(found.rejected), "path": list(found.rejected)}, dtype="str")
    rows = pd.concat([found.rows, files], ignore_index=True)
    inputs = Inputs([features, settings.labels], rows, digest(config.descriptor))
    with open_run(output_path(out), "mil", settings, inputs, _OUTPUTS, options.overwrite) as run:
        if not run.finished:
            shards = run.shards("folds", list(tasks))
            if shards.pending():
                worker = MilWorker(slides, found.source, config, settings, run.staging)
                with connect(options, run, slides["path"]) as session:
                    complete_shards(worker, tasks, shards, session, "Fitting")
            _conclude(run, found, slides, config, shards.notes().records)
        return run.report(REPORT_FILE)


def _config(
    source: StoredSlides | H5Slides, classes: tuple[str, ...], positive: str | None
) -> MilConfig:
    """All that is known before fitting, which sets the aggregator."""
    shared: dict[str, Any] = {
        "classes": classes,
        "positive": positive,
        "aggregator": "discriminant",
    }
    if isinstance(source, H5Slides):
        return MilConfig(**shared, size=(0, 0), descriptor=None)
    stored = source.store.config
    return MilConfig(
        **shared,
        size=stored.size,
        native_size=stored.native_size,
        field_um=stored.field_um,
        descriptor=stored.descriptor,
        downsample=source.view.downsample,
    )


def _conclude(
    run: Run,
    found: LabelledSlides,
    slides: pd.DataFrame,
    config: MilConfig,
    records: Sequence[Mapping[str, Any]],
) -> None:
    results = pd.DataFrame([slide for record in records for slide in record["slides"]])
    results = results.set_index("row").sort_index()
    scored = slides.iloc[results.index]
    ours, control = (np.array(results[name].tolist()) for name in ("probabilities", "control"))
    positive = positive_class(config.classes, config.positive)
    metrics = mil_metrics(scored, ours, control, config.classes, positive)
    write_json(run.path(METRICS_FILE), metrics)
    schema = FOLD_SCHEMA if CROSS_VALIDATION in metrics else PREDICTION_SCHEMA
    write_predictions(
        run.path(PREDICTIONS_FILE), prediction_table(scored, ours, config.classes, schema)
    )
    top_tiles = [
        pd.DataFrame({"slide": slide, **tiles})
        for slide, tiles in zip(scored["id"], results["top_tiles"], strict=True)
    ]
    write_csv(run.path(_TOP_TILES_FILE), pd.concat(top_tiles))
    notes = found.notes + _notes(slides, config, records)
    curves = {"mil": ours, "mean pooling": control}
    write_mil_report(run, scored, curves, metrics, config.classes, positive, notes)
    counts = {"slides": len(slides), "patients": slides["group"].nunique()}
    run.finish(counts, found.rejected, "\n".join([*notes, summarise(metrics)]))


def _notes(
    slides: pd.DataFrame, config: MilConfig, records: Sequence[Mapping[str, Any]]
) -> list[str]:
    (saved,) = (record["aggregator"] for record in records if record["saved"])
    folds = Counter(record["aggregator"] for record in records if not record["saved"])
    notes = [
        f"Scores are over {folds.total()} folds by patient, whose aggregators were {tally(folds)}. "
        f"The saved model ({saved}) was then refitted on all slides."
        if folds
        else f"The saved model ({saved}) learned from every slide outside the test split."
    ]
    if (slides["group"] == slides["id"]).all():
        notes.append(
            "Each slide counts as a patient. If some share one, the scores flatter: name patients "
            "in --labels, or with --group-pattern."
        )
    if duplicates := sorted({name for record in records for name in record.get("duplicates", ())}):
        notes.append(
            f"Kept {counted(len(duplicates), 'slide')} out of training while an identical one was "
            f"held out: {name_some(duplicates)}"
        )
    if not config.descriptor:
        notes.append("The .h5 files carry no encoder, so `predict` can't use this model.")
    return notes
