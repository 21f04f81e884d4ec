"""`pass-ray predict` on patches, or on the tiles of a manifest."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import pandas as pd

from pass_ray.data.manifest import read_manifest
from pass_ray.data.predictions import PREDICTION_SCHEMA, PREDICTIONS_FILE, prediction_table
from pass_ray.data.scale import commonest_size
from pass_ray.data.tile_index import ManifestRange, TileIndex, read_tile_index
from pass_ray.evaluation.metrics import METRICS_FILE
from pass_ray.inference.plan import Scales
from pass_ray.inference.predictor import Predictor
from pass_ray.inference.tile_metrics import score_patches
from pass_ray.inference.truth import has_slide_label_only
from pass_ray.io import storage
from pass_ray.io.rows import is_box, is_centred, is_stitched
from pass_ray.messages import counted, require, tally
from pass_ray.models.model_config import MilConfig
from pass_ray.models.model_files import MODEL_FOLDER, SavedModel
from pass_ray.pipelines.predict_model import shared_predictor
from pass_ray.pipelines.row_tasks import RowTask, row_tasks
from pass_ray.pipelines.slide_stages import complete_by_slide
from pass_ray.runs.fingerprints import Inputs, digest
from pass_ray.runs.record import write_json
from pass_ray.runs.run_folder import Result, Run
from pass_ray.runs.run_rules import open_run
from pass_ray.runs.shards import Shard, ShardStore
from pass_ray.runtime.actor_pool import SplitWork
from pass_ray.runtime.job_paths import Data, paths_of
from pass_ray.runtime.session import connect
from pass_ray.settings import DeviceOptions, PredictSettings

_ROWS_PER_TASK = 128
_TILES_PER_TASK = 512  # More than of files, since the driver holds a record of each task.
_UNSCORED = {
    "stitched": is_stitched,
    "placed by an outline": is_centred,
    "with only their slide's label": has_slide_label_only,
}


def predict_patches(
    saved: SavedModel,
    model: str,
    source: Data,
    out: str,
    settings: PredictSettings,
    options: DeviceOptions,
) -> Result:
    """`predict`, for the model `saved` at the path `model`."""
    require(
        not isinstance(saved.config, MilConfig),
        "A model from mil classifies whole slides, and these are patches. Give it the slides.",
    )
    scales = Scales.of(saved.config, settings)
    require(
        not (settings.cascade or settings.annotations or settings.stride),
        "--cascade, --annotations and --stride are for slides, and these are patches.",
    )
    index = read_tile_index(source, settings)
    rows = index.slides if index else read_manifest(source, settings, labelled=False)
    _check_scale(index.ranges[0].rows() if index else rows, scales, settings.mpp)
    named = [*paths_of(source), model, storage.join(model, MODEL_FOLDER)]
    inputs = Inputs(named, rows, saved.sha256)
    outputs = [PREDICTIONS_FILE, METRICS_FILE]
    with open_run(
        out, "predict", settings, inputs, outputs, options.overwrite, incremental=True
    ) as run:
        if not run.finished:
            tasks = _tasks(index, inputs)
            results = run.result_shards(list(tasks), PREDICTIONS_FILE)
            if results.pending():
                with connect(options, run, rows["path"]) as session:
                    predictor = shared_predictor(
                        saved, scales, settings.precision, run, session, options
                    )
                    work = _work(replace(predictor, mpp=settings.mpp))
                    gpu = predictor.on_gpu
                    complete_by_slide(work, tasks, _slide_of, results, session, "Predicting", gpu)
            _conclude(run, results, saved)
        return run.report()


def _check_scale(rows: pd.DataFrame, scales: Scales, mpp: float | None) -> None:
    """Refuse unreadable input, and that of another field. Workers reject a few odd files."""
    width, _ = commonest_size(rows, announce=False)
    boxes = is_box(rows)
    if boxes.any():
        scales.require_field(rows[boxes], rows["box_size"][boxes], mpp)
    elif (
        len(scales.other_fields(rows, widths := pd.Series(width, rows.index), mpp)) > len(rows) / 2
    ):
        scales.require_field(rows, widths, mpp)


def _tasks(index: TileIndex | None, inputs: Inputs) -> Mapping[str, RowTask | ManifestRange]:
    if not index:
        return row_tasks(inputs, _ROWS_PER_TASK)
    tasks: dict[str, ManifestRange] = {}
    for number, tiles in enumerate(index.ranges):
        slide = inputs.key(index.slides.iloc[[number]])
        tasks |= {digest(slide, at): some for at, some in enumerate(tiles.split(_TILES_PER_TASK))}
    return tasks


def _rows_of(task: RowTask | ManifestRange) -> pd.DataFrame:
    return task.rows() if isinstance(task, ManifestRange) else task.rows


def _slide_of(task: RowTask | ManifestRange) -> str | None:
    if isinstance(task, ManifestRange):
        return task.path
    return task.rows["path"].iloc[0] if is_box(task.rows).all() else None


@dataclass
class _PatchPredictor:
    predictor: Predictor

    def read(self, task: RowTask | ManifestRange) -> Shard:
        return self.predictor.read(_rows_of(task))

    def __call__(self, task: RowTask | ManifestRange, pixels: Shard | None = None) -> Shard:
        scan = self.predictor(_rows_of(task), pixels=pixels)
        rows = scan.rows
        distances = rows["stain_distance"]
        counts = Counter(
            patches=len(rows),
            unfamiliar=int((distances > 1).sum()),
            familiar=int((distances <= 1).sum()),
        )
        counts.update(f"downsample {downsample}" for downsample in rows["downsample"])
        for reason, is_unscored in _UNSCORED.items():
            unscored = is_unscored(rows) & (rows["label"] != "")
            counts[reason] = int(unscored.sum())
            rows = rows.assign(label=rows["label"].mask(unscored, ""))
        table = prediction_table(rows, scan.outputs, self.predictor.scales.config.classes)
        return Shard(table, scan.rejected, +counts)


def _work(predictor: Predictor) -> Callable[[RowTask | ManifestRange], Shard]:
    fused = _PatchPredictor(predictor)
    return SplitWork(fused.read, fused) if predictor.on_gpu else fused


def _conclude(run: Run, results: ShardStore, saved: SavedModel) -> None:
    done = results.merge_into(run.path(PREDICTIONS_FILE), PREDICTION_SCHEMA)
    counts = done.counts
    lines = [f"Predicted {counted(counts['patches'], 'patch')}."]
    downsamples = {name: count for name, count in counts.items() if name.startswith("downsample")}
    if set(downsamples) - {"downsample 1"}:
        scales = (f"{count:,} at {name}" for name, count in sorted(downsamples.items()))
        lines.append(f"The detector saw {', '.join(scales)}.")
    if counts["patches"]:
        metrics, scores = score_patches(run.path(PREDICTIONS_FILE), counts["patches"], saved.config)
        lines += scores
        if metrics:
            write_json(run.path(METRICS_FILE), metrics)
    if unscored := {reason: counts[reason] for reason in _UNSCORED if counts[reason]}:
        lines.append(f"Not scored: {tally(unscored)}.")
    if counts["unfamiliar"] > counts["familiar"]:
        lines.append(
            f"The stains of {counted(counts['unfamiliar'], 'patch')} are far from those that the "
            "model learned from, so do not trust these results."
        )
    recorded = {name: counts[name] for name in ("patches", "unfamiliar")}
    run.finish(recorded, done.rejected, "\n".join(lines))
