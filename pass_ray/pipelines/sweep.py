"""`pass-ray sweep`: train a grid of settings, and say which differences are real."""

import shlex
from collections import Counter
from dataclasses import asdict, replace
from functools import partial

from pass_ray.data.predictions import PREDICTIONS_FILE, write_predictions
from pass_ray.evaluation.metrics import METRICS_FILE
from pass_ray.io import storage
from pass_ray.io.csv_files import write_csv
from pass_ray.io.names import CROSS_VALIDATION, VALIDATION
from pass_ray.messages import JobError, counted, say, tally
from pass_ray.models.model_files import MODEL_FOLDER, MODEL_OUTPUTS, read_model, write_model
from pass_ray.pipelines.train_prepare import Preparation, Sources, TrainingInput
from pass_ray.reports.html import REPORT_FILE
from pass_ray.reports.progress import progress, say_above_bar
from pass_ray.runs.record import write_json
from pass_ray.runs.run_folder import Result, Run
from pass_ray.runs.run_rules import open_run
from pass_ray.runtime.job_paths import output_path, with_files_located
from pass_ray.runtime.process_state import restoring_process
from pass_ray.runtime.resources import place, refuse_early
from pass_ray.runtime.session import Session, connect
from pass_ray.settings.train import DEFAULT_BACKBONES, FROZEN, SweepSettings, TrainOptions
from pass_ray.training.cross_validation import fold_choices, pooled_predictions, score_predictions
from pass_ray.training.plan import TrialPlan
from pass_ray.training.sweep_grid import Setting, draws, grid
from pass_ray.training.sweep_report import TABLE_FILES, trial_line, write_sweep_report
from pass_ray.training.sweep_results import CHOSEN_BY, SweepResults
from pass_ray.training.trial import TrialFiles, TrialKey
from pass_ray.training.verdict import verdict

_RESULTS_FILE = "results.csv"
_BEST_FILE = "best.json"
_LOGS = "tensorboard"
_TRIALS = "trials"
_OUTPUTS = [_RESULTS_FILE, _BEST_FILE, REPORT_FILE, *TABLE_FILES, *MODEL_OUTPUTS, _LOGS, _TRIALS]


@restoring_process()
def sweep(
    data: Sources,
    out: storage.PathLike,
    settings: SweepSettings = SweepSettings(),
    options: TrainOptions = TrainOptions(),
    dry_run: bool = False,
) -> Result:
    """Train every setting with every draw, compare them, and save a model of the best.

    Args:
        data: One DATA or several, as for `train`.
        out: The folder for the results. Run again to resume.
        settings: The grid.
        options: Where to run.
        dry_run: List the trials and what they need, and write nothing.

    Returns:
        OUT, with the number of trials that finished, were stopped and failed.

    Raises:
        InputError: If the settings or the data are wrong.
        JobError: If no trial finishes.
    """
    source = TrainingInput(data, settings)
    settings = with_files_located(settings)
    if FROZEN not in settings.recipe:
        settings = replace(settings, backbone=settings.backbone or DEFAULT_BACKBONES)
    every = grid(settings, source.default_encoder)
    splitter, drawn = draws(settings, source.data.originals, every[0])
    # Draw by draw, so that a sweep that is cut short has whole comparisons.
    keys = [setting.trial(seed, fold) for seed, fold in drawn for setting in every]
    refits = [setting.trial(settings.seed) for setting in every] if splitter.folds else []
    preparation = Preparation(source, settings, splitter, keys + refits)
    out = output_path(out)
    size = source.data.size
    if dry_run:
        with connect(options):
            placement = place(options, settings.batch_size, size, len(keys))
        say("\n".join(key.name for key in keys))
        say(f"{counted(len(keys), 'trial')} in all, up to {placement.side_by_side} at once.")
        say(f"Each takes {placement}.")
        return Result(out, {"trials": len(keys)})
    outputs = _OUTPUTS + ([PREDICTIONS_FILE, METRICS_FILE] if settings.folds else [])
    with open_run(out, "sweep", settings, preparation.inputs, outputs, options.overwrite) as run:
        if not run.finished:
            preparation.stage_weights(run)
            files_of = partial(_files, run.work, run.staging)
            in_order = sorted(keys, key=lambda key: every.index(Setting.of(key)))
            results = SweepResults({key: files_of(key) for key in in_order}, source.data)
            with connect(options, run, source.rows["path"], dashboard=True) as session:
                refuse_early(options, settings.batch_size, size)
                plan = preparation.run(run, session, pads_steps=settings.method != ("none",))
                winner = _run_all(keys, results, plan, run, session, settings, options)
            _conclude(run, results, winner, plan, preparation)
        return run.report(REPORT_FILE)


def _files(work: str, staging: str, key: TrialKey) -> TrialFiles:
    return TrialFiles(storage.join(work, key.name), storage.join(staging, _TRIALS, key.name))


def _run_all(
    keys: list[TrialKey],
    results: SweepResults,
    plan: TrialPlan,
    run: Run,
    session: Session,
    settings: SweepSettings,
    options: TrainOptions,
) -> TrialKey:
    """Run the trials that are waiting, and return the one whose model is the sweep's."""
    from pass_ray.pipelines.sweep_ray import TrialRunner, run_trials

    placement = place(options, settings.batch_size, plan.data.size, len(keys))
    files_of = partial(_files, run.work, run.staging)
    runner = TrialRunner(plan, files_of, placement, options.compile)
    if waiting := [key for key in keys if files_of(key).is_waiting()]:
        say(f"{counted(len(waiting), 'trial')} to run, each by {placement}.")
        say(f"Watch with: tensorboard --logdir {shlex.quote(run.out)}")
        if session.dashboard:
            say(f"Ray's dashboard: http://{session.dashboard}")
            say("For its token, run: ray get-auth-token")
        with_models = set(results.finished)
        with progress("Sweeping", len(waiting)) as advance:

            def ended(key: TrialKey) -> None:
                results.update(key)
                say_above_bar(trial_line(key, results))
                with_models.add(key)
                kept = set() if plan.splitter.folds else results.possible_winners()
                for outdone in with_models - kept:
                    storage.remove_folder(files_of(outdone).model)
                    with_models.remove(outdone)
                advance()

            run_trials(waiting, runner, settings.early_stopping, run.path(_LOGS), ended)
    if not results.finished:
        raise JobError(f"No trial finished. {next(iter(_errors(results).values()), '')}")
    best = results.ranking()[0]
    if not plan.splitter.folds:
        return results.best_trial(best)
    refit = best.trial(settings.seed)
    if files_of(refit).is_waiting():
        say(f"Fitting the best setting with nothing held out: {refit.name}")
        folds = {key: files_of(key) for key in results.finished_of(best)}
        runner = replace(
            runner,
            placement=place(options, settings.batch_size, plan.data.size, 1),
            choices=fold_choices(folds, plan.data.classes),
        )
        run_trials([refit], runner, False, storage.join(run.work, _LOGS), lambda key: None)
    outcome = files_of(refit).outcome()
    if outcome and outcome.error:
        raise JobError(f"The best setting's final fit failed. {outcome.error}")
    return refit


def _errors(results: SweepResults) -> dict[str, str]:
    outcomes = ((key, files.outcome()) for key, files in results.trials.items())
    return {f"{_TRIALS}/{key.name}": end.error for key, end in outcomes if end and end.error}


def _conclude(
    run: Run, results: SweepResults, winner: TrialKey, plan: TrialPlan, preparation: Preparation
) -> None:
    table = results.table()
    write_csv(run.path(_RESULTS_FILE), table)
    best = Setting.of(winner)
    # With fixed splits, the verdict guides a choice, so it must not look at a test split.
    judged_on = CROSS_VALIDATION if plan.splitter.folds else VALIDATION
    sentences = verdict(results.draws(judged_on), results.ranking(), results.has_groups)
    chosen = {"trial": winner.name, **asdict(winner)}
    chosen |= {f"mean_{CHOSEN_BY}": results.validation_score(best), "verdict": sentences}
    write_json(run.path(_BEST_FILE), chosen)
    if plan.settings.folds:
        finished = results.finished_of(best)
        seed = Counter(key.seed for key in finished).most_common(1)[0][0]
        pooled = pooled_predictions(
            {key: results.trials[key] for key in finished if key.seed == seed}
        )
        write_predictions(run.path(PREDICTIONS_FILE), pooled)
        write_json(run.path(METRICS_FILE), score_predictions(pooled, plan.data))
    model = _files(run.work, run.staging, winner).model
    if storage.exists(model):  # Not if a kill came after the move.
        saved = read_model(model)
        write_model(run.path(MODEL_FOLDER), saved.config, saved.weights)
    for folder in (model, *(files.model for files in results.trials.values())):
        storage.remove_folder(folder)
    write_sweep_report(run, results, judged_on, sentences, preparation.notes)
    counts = table["status"].value_counts().to_dict()
    summary = f"Trials: {tally(counts)}. The model is from {winner.name}.\n{sentences}"
    run.finish(counts, preparation.rejected | _errors(results), summary)
