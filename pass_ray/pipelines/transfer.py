"""`pass-ray transfer`: how well low-resolution and noisy patches can be classified, and how."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from pass_ray.data.manifest import load_manifest
from pass_ray.data.predictions import PREDICTIONS_FILE
from pass_ray.data.scale import field_width
from pass_ray.data.tile_index import read_tile_index
from pass_ray.detector.notes import caveats, splitting_sentence
from pass_ray.detector.report import summarise, write_transfer_report
from pass_ray.detector.scores import repeats_table, results_table
from pass_ray.detector.selection import sample_by_class
from pass_ray.detector.split_plan import SplitPlan, training_rows
from pass_ray.evaluation.classes import class_map, positive_class
from pass_ray.evaluation.metrics import METRICS_FILE
from pass_ray.io import storage
from pass_ray.io.csv_files import write_csv
from pass_ray.io.rows import is_stitched
from pass_ray.kernels.seeds import generator
from pass_ray.messages import counted
from pass_ray.models.model_config import DetectorConfig
from pass_ray.models.model_files import MODEL_OUTPUTS
from pass_ray.models.stored_features import FeatureStore
from pass_ray.pipelines.features_extraction import Extracted, Extraction
from pass_ray.pipelines.transfer_tasks import (
    DetectorTask,
    TransferWorker,
    transfer_tasks,
    views_needed,
)
from pass_ray.reports.html import REPORT_FILE
from pass_ray.runs.fingerprints import Inputs
from pass_ray.runs.record import write_json
from pass_ray.runs.run_folder import Result, Run
from pass_ray.runs.run_rules import open_run
from pass_ray.runs.shards import ShardStore, numbered
from pass_ray.runtime.actor_pool import complete_shards
from pass_ray.runtime.job_paths import Data, input_data, output_path, paths_of, with_files_located
from pass_ray.runtime.process_state import restoring_process
from pass_ray.runtime.session import Session, connect
from pass_ray.settings import DeviceOptions, TransferSettings

_RESULTS_FILE = "results.csv"
_REPEATS_FILE = "repeats.csv"
_OUTPUTS = [
    *(_RESULTS_FILE, _REPEATS_FILE, PREDICTIONS_FILE, METRICS_FILE, REPORT_FILE),
    *MODEL_OUTPUTS,
]
_DETECTOR_KEY = "detector"
_MOST_ROWS = 500_000  # More would narrow no interval, and each takes 120 KB at the defaults.
_SAMPLE_ROWS = 1000


@restoring_process()
def transfer(
    data: Data,
    out: storage.PathLike,
    settings: TransferSettings = TransferSettings(),
    options: DeviceOptions = DeviceOptions(),
) -> Result:
    """Score every pair of scales at every σ in every condition, and save a detector.

    Args:
        data: Labelled patches in any form of DATA. From the OUT of `features`, only the views
            that it lacks are computed.
        out: The folder for results.csv, repeats.csv, metrics.json, predictions.parquet, model/
            and report.html. The same call resumes a stopped run.
        settings: The descriptor, scales, noise levels and splits.
        options: Where to run.

    Returns:
        Where the results are, with counts of the patches used and rejected.

    Raises:
        InputError: If the settings or DATA are wrong, or `out` holds another run.
        JobError: If storage or the cluster fails.
    """
    settings = with_files_located(settings)
    data = input_data(data)
    rows, notes = _load_rows(data, settings)
    classes, _ = class_map(rows["label"])
    positive = positive_class(classes, settings.positive)
    rows = rows.assign(target=pd.Index(classes).get_indexer(rows["label"]))
    SplitPlan.of(rows.assign(digest=rows["id"]), settings)  # To refuse before Ray starts.
    extraction = Extraction(rows, settings, views_needed(settings), FeatureStore.open(data))
    config = DetectorConfig(
        classes=tuple(classes),
        size=extraction.size,
        native_size=extraction.native_size,
        field_um=field_width(rows, extraction.native_size[0], settings.mpp),
        positive=None if positive is None else classes[positive],
        descriptor=extraction.descriptor,
        views=tuple(view for view in extraction.views if view.denoised or not view.sigma),
    )
    inputs = Inputs([*paths_of(data), *extraction.sources], rows, extraction.context)
    with open_run(
        output_path(out), "transfer", extraction.settings, inputs, _OUTPUTS, options.overwrite
    ) as run:
        if not run.finished:
            extraction.stage_encoder(run)
            with connect(options, run, rows["path"]) as session:
                extracted = extraction.run(run, session)
                plan = SplitPlan.of(extracted.rows, settings)
                shards = _run_tasks(run, session, extracted, plan, config, settings)
            _conclude(run, extracted, plan, config, shards, notes)
        return run.report(REPORT_FILE)


def _load_rows(
    data: str | pd.DataFrame, settings: TransferSettings
) -> tuple[pd.DataFrame, list[str]]:
    """The real patches of DATA, or a sample of a very large one, and a note on any left out."""
    notes = []
    index = read_tile_index(data, settings)
    if index and (total := index.slides["tiles"].sum()) > _MOST_ROWS:
        splits = index.slides["split"].unique()
        allowance = _MOST_ROWS // (len(splits) * len(index.counts.columns))
        rows = index.sample(dict.fromkeys(splits, allowance), generator(settings.seed, "sample"))
    else:
        rows = load_manifest(data, settings)
        if stitched := is_stitched(rows).sum():
            notes.append(f"Left out {counted(stitched, 'stitched patch')}, to use only real ones.")
            rows = rows[~is_stitched(rows)]
        total = len(rows)
        strata = rows.groupby(["split", "label"]).ngroup().to_numpy()
        rows = rows.iloc[sample_by_class(strata, _MOST_ROWS)]
    if len(rows) < total:
        notes.append(
            f"Used a random {len(rows):,} of the {total:,} patches, with an equal allowance for "
            "each class. That changes plain accuracy, but not what the other scores estimate."
        )
    return rows, notes


def _run_tasks(
    run: Run,
    session: Session,
    extracted: Extracted,
    plan: SplitPlan,
    config: DetectorConfig,
    settings: TransferSettings,
) -> ShardStore:
    table_file = storage.join(run.work, "plan.parquet")
    with storage.writing(table_file) as partial:
        plan.table.to_parquet(partial, index=False)
    first = plan.partitions[0]
    rows = extracted.rows if plan.refits else extracted.rows[training_rows(plan.table, first, 0)]
    rows = rows[rows["target"] >= 0]
    sample = rows.sample(min(len(rows), _SAMPLE_ROWS), random_state=0)
    tasks = {
        _DETECTOR_KEY: DetectorTask(first, plan.refits, not plan.uses_own_splits, sample),
        **numbered(transfer_tasks(plan, settings)),
    }
    worker = TransferWorker(table_file, extracted.features, config, settings, run.staging)
    return complete_shards(worker, tasks, run.shards("fitted", list(tasks)), session, "Fitting")


def _conclude(
    run: Run,
    extracted: Extracted,
    plan: SplitPlan,
    config: DetectorConfig,
    shards: ShardStore,
    notes: list[str],
) -> None:
    records: Mapping[str, list[Any]] = {key: shard.records for key, shard in shards.each_notes()}
    (detector,) = records[_DETECTOR_KEY]
    scores = [record for key in records if key != _DETECTOR_KEY for record in records[key]]
    results = results_table(scores, plan.blocks)
    repeats = repeats_table(scores)
    metrics = detector["metrics"]
    write_csv(run.path(_RESULTS_FILE), results)
    write_csv(run.path(_REPEATS_FILE), repeats)
    write_json(run.path(METRICS_FILE), metrics)
    splitting = splitting_sentence(plan)
    notes = notes + caveats(plan, config, repeats["pca_rank"].min(), detector["inner_folds"])
    write_transfer_report(
        run, results, config, metrics, extracted.seconds, detector["examples"], splitting, notes
    )
    counts = {"patches": len(plan.table), "unlabelled": int((plan.table["target"] < 0).sum())}
    summary = "\n".join([splitting, *notes, summarise(results, metrics)])
    run.finish(counts, extracted.rejected, summary)
