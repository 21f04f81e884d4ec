"""`pass-ray predict` on slides: find tissue, scan it, and then map and draw each slide."""

from collections.abc import Mapping
from dataclasses import replace

from pass_ray.data.predictions import PREDICTIONS_FILE
from pass_ray.inference.attention_result import (
    ATTENTION_SCHEMA,
    EMBEDDED_SCHEMA,
    AttentionResultWriter,
)
from pass_ray.inference.cascade import FEWEST_TILES
from pass_ray.inference.plan import ScanPlan
from pass_ray.inference.predictor import Predictor
from pass_ray.inference.report import SCAN_OUTPUTS, conclude_scan
from pass_ray.inference.slide_result import RESULT_SCHEMA, SlideResultWriter
from pass_ray.inference.slide_scan import SCANNED_SCHEMA
from pass_ray.io import storage
from pass_ray.models.model_files import MODEL_FOLDER, SavedModel
from pass_ray.pipelines.predict_model import shared_predictor
from pass_ray.pipelines.predict_tasks import (
    ReadAgainTask,
    SlideFinisher,
    SlideTask,
    SlideTiler,
    TileScanner,
    TissuePictures,
)
from pass_ray.pipelines.slide_stages import complete_tiles
from pass_ray.pipelines.slide_tasks import by_key
from pass_ray.reports.html import REPORT_FILE
from pass_ray.runs.fingerprints import Inputs
from pass_ray.runs.run_folder import Result, Run
from pass_ray.runs.run_rules import open_run
from pass_ray.runs.shards import ShardStore
from pass_ray.runtime.actor_pool import SplitWork, complete_shards
from pass_ray.runtime.estimates import require_disk
from pass_ray.runtime.job_paths import Data, paths_of, with_files_located
from pass_ray.runtime.session import Session, connect
from pass_ray.settings import DeviceOptions, PredictSettings
from pass_ray.tiling.cohort import SlideEntry, read_cohort

_BYTES_PER_TILE = 1000  # In shards, predictions.parquet and GeoJSON.
_MOST_SHARES = 16  # Each share of reading again works out all of its slide's doubts.


def predict_slides(
    saved: SavedModel,
    model: str,
    source: Data,
    out: str,
    settings: PredictSettings,
    options: DeviceOptions,
) -> Result:
    """`predict`, for the model `saved` at the path `model`."""
    settings = with_files_located(settings)
    plan = ScanPlan.of(saved.config, settings)
    entries = read_cohort(source, plan.tiling())
    named = [*paths_of(source), settings.annotations, settings.labels]
    named += [model, storage.join(model, MODEL_FOLDER)]
    inputs = Inputs.of_slides(named, entries, saved.sha256)
    with open_run(
        out, "predict", settings, inputs, SCAN_OUTPUTS, options.overwrite, incremental=True
    ) as run:
        if not run.finished:
            slides = by_key(entries, inputs)
            results = run.result_shards(list(slides), PREDICTIONS_FILE)
            if pending := {key: slides[key] for key in results.pending()}:
                with connect(options, run, [entry.path for entry in pending.values()]) as session:
                    predictor = shared_predictor(
                        saved, plan.scales, settings.precision, run, session, options
                    )
                    _scan(run, session, plan, predictor, pending, results)
            name = f"{storage.name(model)} (SHA-256 {saved.sha256[:8]})"
            schema = ATTENTION_SCHEMA if plan.classifies_slides else RESULT_SCHEMA
            conclude_scan(run, plan, name, results, schema)
        return run.report(REPORT_FILE)


def _scan(
    run: Run,
    session: Session,
    plan: ScanPlan,
    predictor: Predictor,
    slides: Mapping[str, SlideEntry],
    results: ShardStore,
) -> None:
    """Complete the shard in `results` of each of `slides`."""
    gpu = predictor.on_gpu
    tiled = run.shards("tiled", list(slides))
    pictures = TissuePictures(storage.join(run.work, "tissue"))
    scanner = TileScanner(predictor, plan, ShardStore(tiled.folder))
    finisher = SlideFinisher(
        SlideResultWriter(plan, run.staging), SCANNED_SCHEMA, scanner.tiled, pictures
    )
    if plan.classifies_slides:
        finisher.write = AttentionResultWriter(plan, run.staging, replace(predictor, device="cpu"))
        finisher.schema = EMBEDDED_SCHEMA
    read_again = run.shards("read again", [])

    def task_of(key: str, scanned: ShardStore, tiles: int) -> SlideTask:
        is_screened = plan.screen and tiles >= FEWEST_TILES
        count = min(len(scanned.keys), _MOST_SHARES) if is_screened else 0
        shares = replace(read_again, keys=[f"{key}-{number}" for number in range(count)])
        return SlideTask(key, slides[key], scanned, shares)

    def finish_copied(key: str, scanned: ShardStore) -> None:
        task = task_of(key, scanned, tiled.read_notes(key).row_count)
        for share, doubt in _doubts(task).items():
            read_again.write(share, scanner.read_again(doubt))
        results.write(key, finisher(task))

    scanned = complete_tiles(
        SlideTiler(plan, pictures),
        SplitWork(scanner.read, scanner.scan) if gpu else scanner.scan,
        slides,
        tiled,
        storage.join(run.work, "scanned"),
        plan.side_computed_on,
        session,
        "Scanning",
        gpu,
        before_work=lambda tiles: require_disk(
            run.out, tiles * _BYTES_PER_TILE, "The tiles' results", "Choose another OUT."
        ),
        after_copied=finish_copied,
    )
    tasks = {key: task_of(key, scanned[key], notes.row_count) for key, notes in tiled.each_notes()}
    doubts = {share: doubt for task in tasks.values() for share, doubt in _doubts(task).items()}
    shares = replace(read_again, keys=list(doubts))
    complete_shards(scanner.read_again, doubts, shares, session, "Reading again", gpu)
    complete_shards(finisher, tasks, results, session, "Drawing")


def _doubts(task: SlideTask) -> dict[str, ReadAgainTask]:
    shares = task.read_again.keys
    return {share: ReadAgainTask(task, number, len(shares)) for number, share in enumerate(shares)}
