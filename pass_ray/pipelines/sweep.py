"""`pass-ray sweep`: train a grid of settings, and say which differences are real."""

import shlex
from dataclasses import fields
from itertools import product
from typing import Any

import pandas as pd

from pass_ray.evaluation.metrics import Scorer
from pass_ray.evaluation.significance import CHOSEN_BY, SETTING, best_setting, by_seed, verdict
from pass_ray.io import storage
from pass_ray.io.csv_files import write_csv
from pass_ray.io.names import in_split_order
from pass_ray.messages import JobError, counted, say, tally
from pass_ray.models.model_files import MODEL_FOLDER, MODEL_OUTPUTS, read_model, write_model
from pass_ray.pipelines.train import Sources, read_inputs
from pass_ray.pipelines.train_prepare import Preparation
from pass_ray.reports.html import REPORT_FILE
from pass_ray.reports.progress import progress
from pass_ray.runs.record import write_json
from pass_ray.runs.run_folder import Result, Run
from pass_ray.runs.run_rules import open_run
from pass_ray.runtime.job_paths import output_path
from pass_ray.runtime.process_state import restoring_process
from pass_ray.runtime.resources import place, refuse_early
from pass_ray.runtime.session import connect
from pass_ray.settings.train import (
    STITCHING,
    LearningSettings,
    SweepSettings,
    TrainOptions,
    TrainSettings,
)
from pass_ray.training.sweep_report import TABLE_FILES, write_sweep_report
from pass_ray.training.trial import Lesson

_RESULTS_FILE, _BEST_FILE, _LOGS = "results.csv", "best.json", "tensorboard"
_OUTPUTS = [_RESULTS_FILE, _BEST_FILE, REPORT_FILE, *TABLE_FILES, *MODEL_OUTPUTS, _LOGS, "trials"]


def grid(settings: SweepSettings) -> list[TrainSettings]:
    shared = {field.name: getattr(settings, field.name) for field in fields(LearningSettings)}
    return [
        TrainSettings(
            **{**shared, "seed": seed}, backbone=backbone, recipe=recipe, method=method, parts=parts
        )
        for backbone, recipe, method in product(settings.backbone, settings.recipe, settings.method)
        for parts in (settings.parts if method in STITCHING else settings.parts[:1])
        for seed in range(settings.seed, settings.seed + settings.seeds)
    ]


@restoring_process()
def sweep(
    data: Sources,
    out: storage.PathLike,
    settings: SweepSettings = SweepSettings(),
    options: TrainOptions = TrainOptions(),
    dry_run: bool = False,
) -> Result:
    """Train every setting with every seed. `dry_run` lists the trials, and writes nothing."""
    corpus, settings, inputs = read_inputs(data, settings)
    from pass_ray.models.pretrained import stage_weights
    from pass_ray.pipelines.sweep_ray import axes, run_trials, trial_name

    trials = {trial_name(axes(trial)): trial for trial in grid(settings)}
    preparation, out = Preparation(corpus, list(trials.values())), output_path(out)
    if dry_run:
        with connect(options):
            placement = place(options, settings.batch_size, corpus.size, len(trials))
        say("\n".join(trials))
        say(f"{counted(len(trials), 'trial')} in all, up to {placement.side_by_side} at once.")
        say(f"Each takes {placement}.")
        return Result(out, {"trials": len(trials)})
    with open_run(out, "sweep", settings, inputs, _OUTPUTS, options.overwrite) as run:
        if run.finished:
            return run.report(REPORT_FILE)
        weights = {
            backbone: stage_weights(
                backbone, len(corpus.classes), corpus.size, settings.weights, run.work
            )
            for backbone in settings.backbone
        }
        with connect(options, run, corpus.originals["path"], dashboard=True) as session:
            refuse_early(options, settings.batch_size, corpus.size)
            preparation.decode(run, session)
            placement = place(options, settings.batch_size, corpus.size, len(trials))
            lessons = {
                name: preparation.lesson(
                    trial,
                    weights[trial.backbone],
                    storage.join(run.work, name),
                    run.path("trials", name),
                )
                for name, trial in trials.items()
            }
            ledger = _Ledger(lessons, {name: axes(trial) for name, trial in trials.items()})
            if waiting := {name: lesson for name, lesson in lessons.items() if lesson.is_waiting()}:
                say(f"{counted(len(waiting), 'trial')} to run, each by {placement}.")
                say(f"Watch with: tensorboard --logdir {shlex.quote(run.out)}")
                if session.dashboard:
                    say(f"Ray's dashboard: http://{session.dashboard}")
                    say("For its token, run: ray get-auth-token")
                with progress("Sweeping", len(waiting)) as advance:

                    def ended() -> None:
                        ledger.remove_outdone_models()
                        advance()

                    run_trials(
                        waiting,
                        placement,
                        options.compile,
                        settings.early_stopping,
                        run.path(_LOGS),
                        ended,
                    )
        _conclude(run, ledger, preparation)
        return run.report(REPORT_FILE)


class _Ledger:
    """A row of results.csv for each trial that has ended."""

    def __init__(self, lessons: dict[str, Lesson], axes: dict[str, dict[str, Any]]) -> None:
        self.lessons, self._axes = lessons, axes
        self._scores: dict[str, dict[str, float]] = {}

    def results(self) -> pd.DataFrame:
        rows = []
        for name, lesson in self.lessons.items():
            outcome = lesson.outcome() or {"status": "waiting"}
            if outcome["status"] == "finished" and name not in self._scores:
                self._scores[name] = _score(lesson)
            outcome.pop("retry", None)
            rows.append(
                {"trial": name, **self._axes[name], **outcome, **self._scores.get(name, {})}
            )
        return pd.DataFrame(rows)

    def remove_outdone_models(self) -> None:
        """Keep only the models that could still turn out to be the sweep's."""
        results = self.results()
        finished = results[results["status"] == "finished"]
        if finished.empty:
            return
        leaders = finished.loc[finished.groupby(SETTING)[CHOSEN_BY].idxmax(), "trial"]
        waiting = [lesson.is_waiting() for lesson in self.lessons.values()]
        open_settings = results.assign(open=waiting).groupby(SETTING)["open"]
        undecided = open_settings.transform("any")[finished.index]
        kept = set(leaders) & set(finished["trial"][undecided])
        if not undecided.all():
            kept.add(_best_trial(finished[~undecided])["trial"])
        for name in set(finished["trial"]) - kept:
            storage.remove_folder(storage.join(self.lessons[name].out, MODEL_FOLDER))


def _score(lesson: Lesson) -> dict[str, float]:
    rows, probabilities = lesson.held_out, lesson.probabilities()
    scores: dict[str, float] = {}
    for split in in_split_order(rows["split"]):
        chosen = (rows["split"] == split).to_numpy()
        found = Scorer(rows["target"].to_numpy()[chosen], probabilities[chosen])()
        scores |= {f"{split}_{name}": value for name, value in found.items() if name != "recall"}
    return scores


def _best_trial(results: pd.DataFrame) -> pd.Series:
    """The best seed on validation of the best setting on validation."""
    same = results[(results[SETTING] == list(best_setting(results))).all(axis=1)]
    return same.loc[same[CHOSEN_BY].idxmax()]


def _conclude(run: Run, ledger: _Ledger, preparation: Preparation) -> None:
    results = ledger.results()
    write_csv(run.path(_RESULTS_FILE), results)
    failed = results[results["status"] == "failed"]
    errors = {f"trials/{row.trial}": row.error for row in failed.itertuples()}
    if not (results["status"] == "finished").any():
        raise JobError(f"No trial finished. {next(iter(errors.values()), '')}")
    best = _best_trial(results)
    lesson, sentence = ledger.lessons[best["trial"]], verdict(results)
    mean = by_seed(results, CHOSEN_BY).mean(axis=1)[best_setting(results)]
    chosen = best[["trial", *SETTING, "seed"]].to_dict()
    write_json(run.path(_BEST_FILE), {**chosen, f"mean_{CHOSEN_BY}": mean, "verdict": sentence})
    if storage.exists(storage.join(lesson.out, MODEL_FOLDER)):  # Not if a kill came after the move.
        write_model(run.path(MODEL_FOLDER), *read_model(lesson.out))
    for each in ledger.lessons.values():
        storage.remove_folder(storage.join(each.out, MODEL_FOLDER))
    write_sweep_report(run, results, in_split_order(lesson.held_out["split"]), preparation.notes)
    counts = results["status"].value_counts().to_dict()
    summary = f"Trials: {tally(counts)}. The model is from {best['trial']}.\n{sentence}"
    run.finish({**counts, **preparation.counts}, preparation.rejected | errors, summary)
