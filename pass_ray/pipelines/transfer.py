"""`pass-ray transfer`: how well low-resolution and noisy patches can be classified, and how."""

from typing import Any

import numpy as np
import pandas as pd

from pass_ray.data.manifest import load_manifest
from pass_ray.data.predictions import PREDICTIONS_FILE
from pass_ray.data.scale import field_width
from pass_ray.detector.estimators import EXACT_SVM_ROWS, PCA_RANKS
from pass_ray.detector.experiment import SCORES, has_own_splits, split_for
from pass_ray.detector.report import (
    cost_table,
    summarise,
    write_transfer_report,
)
from pass_ray.evaluation.classes import class_map, positive_class
from pass_ray.evaluation.splits import has_groups
from pass_ray.io import storage
from pass_ray.io.csv_files import write_csv
from pass_ray.io.names import TRAIN
from pass_ray.io.rows import is_stitched
from pass_ray.messages import counted, require, say
from pass_ray.models.model_config import DetectorConfig
from pass_ray.models.model_files import MODEL_OUTPUTS
from pass_ray.pipelines.features import DIGEST_SCHEMA, Extraction
from pass_ray.pipelines.transfer_tasks import Student, views_needed
from pass_ray.reports.html import REPORT_FILE
from pass_ray.runs.fingerprints import Inputs
from pass_ray.runs.run_folder import Result, Run
from pass_ray.runs.run_rules import open_run
from pass_ray.runs.shards import Shard, numbered
from pass_ray.runtime.actor_pool import complete_shards
from pass_ray.runtime.job_paths import (
    Data,
    input_data,
    output_path,
    paths_of,
    weights_file,
    weights_stamp,
    with_files_located,
)
from pass_ray.runtime.process_state import restoring_process
from pass_ray.runtime.session import connect
from pass_ray.settings import DeviceOptions, TransferSettings

_RESULTS_FILE, _REPEATS_FILE = "results.csv", "repeats.csv"
_OUTPUTS = [_RESULTS_FILE, _REPEATS_FILE, PREDICTIONS_FILE, REPORT_FILE, *MODEL_OUTPUTS]
_CELL = ["hr", "lr", "sigma", "condition", "split"]


@restoring_process()
def transfer(
    data: Data,
    out: storage.PathLike,
    settings: TransferSettings = TransferSettings(),
    options: DeviceOptions = DeviceOptions(),
) -> Result:
    """Score every pair of scales at every σ in all seven conditions, and save the detector."""
    settings = with_files_located(settings)
    data = input_data(data)
    rows = load_manifest(data, settings)
    if stitched := is_stitched(rows).sum():
        say(f"Left out {counted(stitched, 'stitched patch')}: the study is of real ones.")
    rows = rows[~is_stitched(rows)]
    classes = class_map(rows["label"])[0]
    positive = positive_class(classes, settings.positive)
    _require_learnable(rows.assign(digest=rows["id"]), settings.seed)
    inputs = Inputs([*paths_of(data), weights_file(settings)], rows, weights_stamp(settings))
    extraction = Extraction(inputs, settings, views_needed(settings))
    field = field_width(rows, extraction.native[0], settings.mpp)
    config = DetectorConfig(
        classes=tuple(classes),
        size=extraction.size,
        native_size=extraction.native,
        field_um=field,
        positive=None if positive is None else classes[positive],
        descriptor=extraction.descriptor,
        views=tuple(view for view in extraction.views if view.denoised or not view.sigma),
    )
    with open_run(
        output_path(out),
        "transfer",
        settings,
        inputs,
        _OUTPUTS,
        options.overwrite,
    ) as run:
        if not run.finished:
            extraction.stage_encoder(run)
            with connect(options, run, rows["path"]) as session:
                store = run.shards("described", list(extraction.tasks))
                extraction.run(store, run.work, session, options.device, digests=True)
                described = store.gather(DIGEST_SCHEMA)
                files = [storage.join(run.work, name) for name in described.files]
                rows = described.rows.to_pandas().merge(
                    rows.drop(columns="digest", errors="ignore"), on="id"
                )
                rows["target"] = pd.Index(classes).get_indexer(rows["label"])
                _require_learnable(rows, settings.seed)
                student = Student(
                    rows,
                    config,
                    extraction.views,
                    settings,
                    files,
                    extraction.encoder_file,
                    run.staging,
                )
                tasks = numbered(student.tasks())
                studied = run.shards("studied", list(tasks))
                complete_shards(student, tasks, studied, session, "Studying")
            _conclude(run, student, studied.notes().records, described)
        return run.report(REPORT_FILE)


def _require_learnable(rows: pd.DataFrame, seed: int) -> None:
    labelled = rows["label"] != ""
    require(labelled.any(), "No labelled patch can be read.")
    splits = split_for(rows, seed, 0)[labelled]
    sizes = rows["label"][labelled][splits == TRAIN].value_counts()
    require(
        (sizes >= 2).sum() >= 2 and (~splits.isin([TRAIN, ""])).any(),
        "The study needs patches to test on, and two classes with two training patches each "
        f"that differ from those. Training has: {sizes.to_dict()}.",
    )


def _conclude(run: Run, student: Student, records: list[dict[str, Any]], described: Shard) -> None:
    repeats = pd.DataFrame(records[1:])
    cells = repeats.drop(columns=["repeat", "pca_rank"]).groupby(_CELL, sort=False)
    results = cells.mean()
    if not has_own_splits(student.rows):
        results = results.join(cells[list(SCORES)].std().add_suffix("_sd"))
    results = results.reset_index().sort_values(["hr", "lr", "sigma"], kind="stable")
    write_csv(run.path(_RESULTS_FILE), results)
    write_csv(run.path(_REPEATS_FILE), repeats)
    notes = _notes(student, repeats["pca_rank"].min())
    seconds = np.median([record["seconds"] for record in described.records], axis=0)
    costs = cost_table(results, student.config, dict(zip(student.views, seconds, strict=True)))
    write_transfer_report(run, results, student.config, costs, records[0]["examples"], notes)
    counts = {"patches": len(student.rows), "unlabelled": int((student.rows["target"] < 0).sum())}
    run.finish(counts, described.rejected, "\n".join([*notes, summarise(results)]))


def _notes(student: Student, rank: int) -> list[str]:
    rows, repeats = student.rows, counted(student.settings.repeats, "random 2:1 split")
    labelled, splits = rows[rows["target"] >= 0], split_for(rows, student.settings.seed, 0)
    if has_own_splits(rows):
        notes = ["DATA's own splits were used. The spread is a bootstrap's standard deviation."]
    elif has_groups(labelled):
        notes = [f"The mean and spread are over {repeats} by group."]
    else:
        notes = [f"The mean and spread are over {repeats} by patch, for want of groups."]
        notes[0] += " A slide may be on both sides, so the scores may flatter."
    if rank < PCA_RANKS[-1]:
        notes.append(f"With so few rows or varying features, PCA's rank was lowered to {rank}.")
    if twins := (splits == "").sum():
        notes.append(f"Dropped {counted(twins, 'training patch')} identical to held-out ones.")
    if (splits[labelled.index] == TRAIN).sum() > EXACT_SVM_ROWS:
        notes.append(f"Past {EXACT_SVM_ROWS:,} training rows, the SVM's kernel is approximated.")
    return notes
