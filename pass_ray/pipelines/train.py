"""`pass-ray train`: from labelled patches to a saved model and its figures on held-out rows."""

from dataclasses import dataclass, replace

import pyarrow as pa

from pass_ray.data.predictions import PREDICTIONS_FILE, write_predictions
from pass_ray.evaluation.metrics import METRICS_FILE
from pass_ray.evaluation.splits import split_units
from pass_ray.io import storage
from pass_ray.io.names import TRAIN
from pass_ray.messages import say
from pass_ray.models.model_files import MODEL_OUTPUTS
from pass_ray.pipelines.train_prepare import Preparation, Sources, TrainingInput
from pass_ray.pipelines.train_worker import run_trial
from pass_ray.reports.html import REPORT_FILE
from pass_ray.reports.progress import progress
from pass_ray.runs.record import read_json, write_json
from pass_ray.runs.run_folder import Result, Run
from pass_ray.runs.run_rules import open_run
from pass_ray.runtime.actor_pool import run_tasks
from pass_ray.runtime.job_paths import output_path, with_files_located
from pass_ray.runtime.process_state import restoring_process
from pass_ray.runtime.resources import place, refuse_early, wants_gpu
from pass_ray.runtime.session import Session, connect
from pass_ray.settings.train import DEFAULT_BACKBONES, FROZEN, TrainOptions, TrainSettings
from pass_ray.training.cross_validation import (
    fold_choices,
    pooled_predictions,
    score_predictions,
    trial_predictions,
)
from pass_ray.training.plan import TrialPlan
from pass_ray.training.splitting import Splitter
from pass_ray.training.train_report import epoch_status, write_training_report
from pass_ray.training.trial import HISTORY_FILE, TrialFiles, TrialKey, TrialSpec

_FROZEN_FOLDS = 5
Trials = dict[TrialKey, TrialFiles]


@restoring_process()
def train(
    data: Sources,
    out: storage.PathLike,
    settings: TrainSettings = TrainSettings(),
    options: TrainOptions = TrainOptions(),
) -> Result:
    """Train a patch classifier, save it, and score the saved model on every held-out split.

    Args:
        data: One DATA or several: folders, a table, a DataFrame, or another job's OUT.
        out: The folder for the results. Run again to resume.
        settings: What to learn, and how.
        options: Where to run.

    Returns:
        OUT, with the number of rows trained on, added and scored.

    Raises:
        InputError: If the settings or the data are wrong, or the loss turns NaN.
        JobError: If the machine or the cluster fails.
    """
    source = TrainingInput(data, settings)
    settings = _with_defaults(with_files_located(settings), source)
    frozen = settings.recipe == FROZEN
    splitter = Splitter(
        source.data.originals, settings.seed, settings.folds, settings.train_per_class, not frozen
    )
    keys = [TrialKey.of(settings, fold) for fold in (*range(settings.folds or 0), None)]
    preparation = Preparation(source, settings, splitter, keys)
    outputs = [*MODEL_OUTPUTS, METRICS_FILE, PREDICTIONS_FILE, REPORT_FILE]
    outputs += [] if frozen else [HISTORY_FILE]
    inputs = preparation.inputs
    with open_run(output_path(out), "train", settings, inputs, outputs, options.overwrite) as run:
        if not run.finished:
            trials = {key: _files(run, key) for key in keys}
            preparation.stage_weights(run)
            with connect(options, run, source.rows["path"]) as session:
                if not frozen:
                    refuse_early(options, settings.batch_size, source.data.size)
                plan = preparation.run(run, session)
                if frozen:
                    _fit_heads(plan, trials, session, options)
                else:
                    _fine_tune(plan, trials, run, options)
            _conclude(run, plan, trials, preparation)
        return run.report(REPORT_FILE)


def _with_defaults(settings: TrainSettings, source: TrainingInput) -> TrainSettings:
    if settings.recipe != FROZEN:
        return replace(settings, backbone=settings.backbone or DEFAULT_BACKBONES[0])
    rows = source.data.originals
    folds = settings.folds
    if not folds and (rows["split"] == TRAIN).all():  # Folds cost little here, and waste no row.
        folds = max(2, min(_FROZEN_FOLDS, int(split_units(rows).max()) + 1))
    return replace(settings, backbone=settings.backbone or source.default_encoder, folds=folds)


def _files(run: Run, key: TrialKey) -> TrialFiles:
    work = storage.join(run.work, "trials", key.name)
    return TrialFiles(work, run.staging if key.fold is None else storage.join(work, "out"))


def _folds(trials: Trials) -> Trials:
    return {key: files for key, files in trials.items() if key.fold is not None}


@dataclass
class _HeadFitter:
    plan: TrialPlan
    device: str

    def __call__(self, task: tuple[TrialKey, TrialFiles]) -> None:
        key, files = task
        for _ in run_trial(self.plan.build(key, files), 1, self.device):
            pass
        if key.fold is not None:  # Each holds a copy of the encoder.
            storage.remove_folder(files.model)


def _fit_heads(plan: TrialPlan, trials: Trials, session: Session, options: TrainOptions) -> None:
    """The folds and the final fit, side by side. Only added rows need the encoder."""
    waiting = [(key, files) for key, files in reversed(trials.items()) if files.is_waiting()]
    embeds = len(plan.data.stitched) or any(key.method != "none" for key in trials)
    gpu = bool(embeds) and wants_gpu(options.device)
    fitter = _HeadFitter(plan, "cuda" if gpu else "cpu")
    run_tasks(fitter, waiting, session, "Fitting", gpu)
    for files in trials.values():
        files.awaited_outcome()


def _fine_tune(plan: TrialPlan, trials: Trials, run: Run, options: TrainOptions) -> None:
    """The folds in turn, and then the final fit with what they chose."""
    from pass_ray.pipelines.train_ray import fit, reporting_to

    settings = plan.settings
    placement = place(options, settings.batch_size, plan.data.size)
    folds = _folds(trials)
    for key, files in trials.items():
        if files.is_waiting():
            is_refit = folds and key.fold is None
            choices = fold_choices(folds, plan.data.classes) if is_refit else None
            trial = plan.build(key, files, choices)
            assert isinstance(trial, TrialSpec)
            title = "Training" if key.fold is None else f"Fold {key.fold + 1} of {len(folds)}"
            say(f"{title}: {len(trial.rows.train) + len(trial.rows.added):,} rows, by {placement}.")
            done = len(read_json(files.history)) if storage.exists(files.history) else 0
            with (
                progress(title, (choices.epoch if choices else settings.epochs) - done) as advance,
                reporting_to(lambda scores: advance(epoch_status(scores))) as callback,
            ):
                fit(trial, placement, options.compile, [callback])
        if error := files.awaited_outcome().error:
            write_json(run.path(HISTORY_FILE), read_json(files.history))
            run.fail(error, HISTORY_FILE)


def _conclude(run: Run, plan: TrialPlan, trials: Trials, preparation: Preparation) -> None:
    folds = _folds(trials)
    *_, (key, final) = trials.items()
    table: pa.Table = pooled_predictions(folds) if folds else trial_predictions(final)
    write_predictions(run.path(PREDICTIONS_FILE), table)
    metrics = score_predictions(table, plan.data)
    write_json(run.path(METRICS_FILE), metrics)
    notes = preparation.notes
    summary = write_training_report(run, plan.data, table, metrics, final, folds, notes)
    rows = plan.rows(key)[0]
    counts = {"train": len(rows.train) + len(rows.added), "extra": len(rows.added)}
    counts |= {split: scores["rows"] for split, scores in metrics.items()}
    run.finish(counts, preparation.rejected, summary)
