"""`pass-ray predict`: apply a saved model to patches or slides."""

from dataclasses import dataclass

from pass_ray.data.manifest import read_manifest
from pass_ray.data.predictions import (
    PREDICTION_SCHEMA,
    PREDICTIONS_FILE,
    prediction_table,
    probabilities_of,
    read_predictions,
)
from pass_ray.data.scale import commonest_size
from pass_ray.evaluation.metrics import METRICS_FILE, evaluate_splits
from pass_ray.evaluation.summary import score_lines
from pass_ray.inference.predictor import Predictor, scales_for, stage_model
from pass_ray.io import storage
from pass_ray.io.rows import is_stitched
from pass_ray.messages import counted, name_some, require, say
from pass_ray.models.model_files import MODEL_FOLDER, read_model
from pass_ray.pipelines.row_tasks import RowTask, row_tasks
from pass_ray.runs.fingerprints import Inputs
from pass_ray.runs.record import write_json
from pass_ray.runs.run_folder import Result
from pass_ray.runs.run_rules import open_run
from pass_ray.runs.shards import Shard
from pass_ray.runtime.actor_pool import complete_shards
from pass_ray.runtime.job_paths import Data, input_data, input_path, output_path, paths_of
from pass_ray.runtime.process_state import restoring_process
from pass_ray.runtime.resources import wants_gpu
from pass_ray.runtime.session import connect
from pass_ray.settings import DeviceOptions, PredictSettings
from pass_ray.tiling.discovery import holds_slides


@restoring_process()
def predict(
    model: storage.PathLike,
    source: Data,
    out: storage.PathLike,
    settings: PredictSettings = PredictSettings(),
    options: DeviceOptions = DeviceOptions(),
) -> Result:
    """Write each patch's or tile's probabilities and, for slides, heatmaps and outlines."""
    model, source, out = input_path(model), input_data(source), output_path(out)
    saved = read_model(model)
    config = saved.config
    model_files = [model, storage.join(model, MODEL_FOLDER)]
    scales_for(config, settings)
    if holds_slides(source, settings):
        from pass_ray.pipelines.predict_slides import predict_slides

        return predict_slides(saved, model_files, source, out, settings, options)
    require(
        not (settings.cascade or settings.annotations),
        "--cascade and --annotations are for slides, and these are patches.",
    )
    rows = read_manifest(source, settings, labelled=False)
    commonest_size(rows, announce=False)  # Refuses input of which nothing can be read.
    rows["label"] = rows["label"].mask(is_stitched(rows), "")  # A stitched row is never scored.
    if unknown := sorted(set(rows["label"].unique()) - {"", *config.classes}):
        say(f"Not scored, since the model has no such class: {name_some(unknown)}")
    inputs = Inputs([*paths_of(source), *model_files], rows, saved.sha256)
    outputs = [PREDICTIONS_FILE, METRICS_FILE]
    with open_run(
        out, "predict", settings, inputs, outputs, options.overwrite, incremental=True
    ) as run:
        if not run.finished:
            tasks = row_tasks(inputs, 128)
            parts = run.result_shards(list(tasks), PREDICTIONS_FILE)
            if parts.pending():
                with connect(options, run, rows["path"]) as session:
                    gpu = config.needs_torch and wants_gpu(options.device)
                    staged = stage_model(saved, run)
                    work = _PatchPredictor(
                        Predictor(staged, settings, None, "cuda" if gpu else "cpu")
                    )
                    complete_shards(work, tasks, parts, session, "Predicting", gpu)
            done = parts.merge_into(run.path(PREDICTIONS_FILE), PREDICTION_SCHEMA)
            lines = [f"Predicted {counted(done.counts['patches'], 'patch')}."]
            if done.counts["patches"]:
                table = read_predictions(run.path(PREDICTIONS_FILE), ["label", "split", "group"])
                known = table.drop_columns("probabilities").to_pandas()
                if metrics := evaluate_splits(
                    known, probabilities_of(table), config.classes, config.ordered
                ):
                    write_json(run.path(METRICS_FILE), metrics)
                    lines += score_lines(metrics)
            run.finish({"patches": done.counts["patches"]}, done.rejected, "\n".join(lines))
        return run.report()


@dataclass
class _PatchPredictor:
    scanner: Predictor

    def __call__(self, task: RowTask) -> Shard:
        scan = self.scanner(task.rows)
        scan.counts["patches"] = len(scan.rows)
        table = prediction_table(scan.rows, scan.probabilities, self.scanner.model.classes)
        return Shard(table, scan.rejected, scan.counts)
