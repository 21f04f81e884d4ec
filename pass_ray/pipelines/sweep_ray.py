"""Run a sweep's lessons on Ray Tune, each as a Ray Train run."""

import time
from collections.abc import Callable, Mapping
from typing import Any

import ray
from ray import tune
from ray.tune.integration.ray_train import TuneReportCallback
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.basic_variant import BasicVariantGenerator

from pass_ray.io import storage
from pass_ray.io.names import file_name
from pass_ray.pipelines.train_ray import fit
from pass_ray.runtime.process_state import environment
from pass_ray.runtime.ray_internals import QUIET_TUNE
from pass_ray.runtime.resources import Placement
from pass_ray.settings.train import STITCHING, TrainSettings
from pass_ray.training.trial import Lesson


def axes(trial: TrainSettings) -> dict[str, Any]:
    """Where a trial is on the grid. A method that has no P gets 0."""
    parts = trial.parts if trial.method in STITCHING else 0
    return {
        "backbone": trial.backbone,
        "recipe": trial.recipe,
        "method": trial.method,
        "parts": parts,
        "seed": trial.seed,
    }


def trial_name(at: Mapping[str, Any]) -> str:
    parts = f"-P{at['parts']}" if at["parts"] else ""
    return file_name(f"{at['backbone']}-{at['recipe']}-{at['method']}{parts}-seed{at['seed']}")


def _trial(
    at: dict[str, Any], lessons: dict[str, Lesson], placement: Placement, compile_model: bool
) -> None:
    lesson = lessons[trial_name(at)]
    if lesson.is_waiting():
        # As a task, since Ray's dashboard shows a task's name, and not a trial's.
        task = ray.remote(fit).options(
            name=trial_name(at), num_cpus=0, max_retries=0, scheduling_strategy="DEFAULT"
        )
        ray.get(task.remote(lesson, placement, compile_model, [TuneReportCallback()]))
    if (outcome := lesson.outcome()) and outcome["status"] == "failed":
        raise RuntimeError(outcome["error"])


class _Endings(tune.Callback):
    """Records on the driver how each trial ended, and how long it took all told."""

    def __init__(self, lessons: dict[str, Lesson], ended: Callable[[], None]) -> None:
        self._lessons, self._ended = lessons, ended
        self._started: dict[str, float] = {}

    def on_trial_start(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        trial.evaluated_params = trial.config  # Left empty for listed points, but HParams needs it.
        self._started.setdefault(trial.trial_id, time.monotonic())

    def on_trial_complete(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        self._end(trial, {"status": "stopped"})

    def on_trial_error(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        cause = str(trial.get_pickled_error() or trial.get_error()).strip().splitlines()[-3:]
        self._end(trial, {"status": "failed", "error": " ".join(cause), "retry": True})

    def _end(self, trial: Any, otherwise: dict[str, Any]) -> None:
        lesson = self._lessons[trial_name(trial.config)]
        total = time.monotonic() - self._started.get(trial.trial_id, time.monotonic())
        lesson.end(**{**(lesson.outcome() or otherwise), "total_seconds": total})
        self._ended()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """Tune pickles its callbacks into OUT. A sweep never restores them."""
        return tune.Callback, ()


def run_trials(
    lessons: dict[str, Lesson],
    placement: Placement,
    compile_model: bool,
    early_stopping: bool,
    logs: str,
    ended: Callable[[], None],
) -> None:
    """Give each lesson an outcome. TensorBoard's logs go under `logs`."""
    for lesson in lessons.values():
        storage.remove(lesson.outcome_file)
    points = [axes(lesson.settings) for lesson in lessons.values()]
    epochs = next(iter(lessons.values())).settings.epochs
    asha = ASHAScheduler("epoch", "best_weighted_f1", "max", epochs + 1, max(1, epochs // 4), 2)
    trainable = tune.with_parameters(
        _trial, lessons=lessons, placement=placement, compile_model=compile_model
    )
    system, folder = storage.locate(logs)
    tuner = tune.Tuner(
        # A trial's driver only waits, so it takes no CPU from the workers.
        tune.with_resources(trainable, tune.PlacementGroupFactory([{"memory": 1 << 20}])),
        param_space={
            name: tune.choice(sorted({point[name] for point in points})) for name in points[0]
        },
        tune_config=tune.TuneConfig(
            search_alg=BasicVariantGenerator(points, placement.side_by_side),
            num_samples=len(points),
            scheduler=asha if early_stopping else None,
            # A stopped trial's training ends only with the actor that started it.
            reuse_actors=not early_stopping,
            trial_name_creator=lambda trial: trial_name(trial.config),
            trial_dirname_creator=lambda trial: trial_name(trial.config),
        ),
        run_config=tune.RunConfig(
            name=storage.name(folder),
            storage_path=storage.parent(folder),
            storage_filesystem=system,
            callbacks=[_Endings(lessons, ended)],
            failure_config=tune.FailureConfig(max_failures=1),
            verbose=0,
        ),
    )
    with environment(QUIET_TUNE):
        tuner.fit()
    if not all(lesson.outcome() for lesson in lessons.values()):
        raise KeyboardInterrupt  # Tune answers Ctrl-C by returning what it has.
