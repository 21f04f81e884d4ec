"""Run trials on Ray Tune: each in a warm worker or, if it has several workers, on Ray Train."""

import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.exceptions import RayActorError
from ray.tune.integration.ray_train import TuneReportCallback
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.basic_variant import BasicVariantGenerator

from pass_ray.io import storage
from pass_ray.messages import InputError
from pass_ray.pipelines.train_ray import fit, keeping_ctrl_c
from pass_ray.pipelines.train_worker import run_trial
from pass_ray.runtime.placement import Placement
from pass_ray.runtime.process_state import environment
from pass_ray.runtime.ray_internals import QUIET_TUNE, end_actors
from pass_ray.runtime.resources import OFF_GPU_POOL
from pass_ray.settings.train import FROZEN
from pass_ray.training.plan import TrialPlan
from pass_ray.training.trial import FoldChoices, Outcome, TrialFiles, TrialKey, TrialSpec

_ASHA_SCORE = "best_balanced_accuracy"
_NO_SCORE_IS_FINE = {"TUNE_DISABLE_STRICT_METRIC_CHECKING": "1"}  # A frozen trial has no epochs.
_warm_workers: dict[str, Any] = {}  # In each of Tune's actors, which outlive their trials.


@dataclass(frozen=True)
class TrialRunner:
    """Runs the trial that Tune's parameters describe, which are a TrialKey's fields."""

    plan: TrialPlan
    files_of: Callable[[TrialKey], TrialFiles]
    placement: Placement
    compile_model: bool
    choices: FoldChoices | None = None


class _Worker:
    """Keeps torch imported and its kernels ready from one trial to the next."""

    def __init__(self, runner: TrialRunner) -> None:
        self._runner = runner
        self._epochs: Iterator[dict[str, float]] = iter(())

    def start(self, key: TrialKey) -> None:
        runner = self._runner
        trial = runner.plan.build(key, runner.files_of(key), runner.choices)
        device = "cuda" if runner.placement.gpu else "cpu"
        self._epochs = run_trial(trial, max(runner.placement.cpus, 1), device, runner.compile_model)

    def next_epoch(self) -> dict[str, float] | None:
        return next(self._epochs, None)


def _trainable(parameters: dict[str, Any], runner: TrialRunner, tag: str) -> None:
    key = TrialKey(**parameters)
    files = runner.files_of(key)
    if not files.is_waiting():
        return
    try:
        if runner.placement.workers == 1 or key.recipe == FROZEN:
            _in_warm_worker(key, runner, tag)
        else:
            trial = runner.plan.build(key, files, runner.choices)
            assert isinstance(trial, TrialSpec)
            # As a task, since Ray's dashboard shows a task's name, and not a trial's.
            task: Any = ray.remote(fit).options(
                name=key.name, num_cpus=0, max_retries=0, scheduling_strategy="DEFAULT"
            )
            callbacks = [TuneReportCallback()]
            ray.get(task.remote(trial, runner.placement, runner.compile_model, callbacks))
    except InputError as error:  # Running it again would not help.
        files.end(Outcome("failed", error=str(getattr(error, "cause", error))))


def _in_warm_worker(key: TrialKey, runner: TrialRunner, tag: str) -> None:
    placement = runner.placement
    if tag not in _warm_workers:
        options = {
            "num_cpus": placement.cpus,
            "num_gpus": int(placement.gpu),
            "scheduling_strategy": "DEFAULT",
            "label_selector": None if placement.gpu else OFF_GPU_POOL,
            "runtime_env": {"env_vars": placement.variables},
        }
        named: Any = ray.remote(type(tag, (_Worker,), {}))
        _warm_workers[tag] = named.options(**options).remote(runner)
    worker = _warm_workers[tag]
    try:
        ray.get(worker.start.remote(key))
        while (scores := ray.get(worker.next_epoch.options(name=key.name).remote())) is not None:
            tune.report(scores)
    except RayActorError:
        del _warm_workers[tag]
        raise


class _EarlyStopping(ASHAScheduler):
    """ASHA that remembers which trials it has `stopped`."""

    def __init__(self, epochs: int) -> None:
        super().__init__("epoch", _ASHA_SCORE, "max", epochs + 1, max(1, epochs // 4), 2)
        self.stopped: set[str] = set()

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict) -> str:
        decision = super().on_trial_result(tune_controller, trial, result)
        if decision == self.STOP:
            self.stopped.add(trial.trial_id)
        return decision


class _Watcher(tune.Callback):
    """Records on the driver how each trial ended, and how long it took all told."""

    def __init__(
        self,
        files_of: Callable[[TrialKey], TrialFiles],
        stopped: set[str],
        ended: Callable[[TrialKey], None],
    ) -> None:
        self._files_of = files_of
        self._stopped = stopped
        self._ended = ended
        self._started: dict[str, float] = {}

    def on_trial_start(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        self._started.setdefault(trial.trial_id, time.monotonic())
        _announce_to_tensorboard(trial)

    def on_trial_complete(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        self._end(trial, Outcome("stopped") if trial.trial_id in self._stopped else None)

    def on_trial_error(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        # Tune's `get_error` reads a copy of this file that it may not have made yet.
        cause = Path(trial.error_file).read_text().strip().splitlines()[-3:]
        self._end(trial, Outcome("failed", error=" ".join(cause), retry=True))

    def _end(self, trial: Any, unfinished: Outcome | None) -> None:
        key = TrialKey(**trial.config)
        files = self._files_of(key)
        total = time.monotonic() - self._started.get(trial.trial_id, time.monotonic())
        files.end(replace(unfinished or files.awaited_outcome(), total_seconds=total))
        self._ended(key)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """Tune pickles its callbacks into OUT. A sweep never restores them."""
        return tune.Callback, ()


def _announce_to_tensorboard(trial: Any) -> None:
    """Tune itself would list a trial in the HParams view only once it has ended."""
    from tensorboardX import FileWriter
    from tensorboardX.summary import hparams

    known = {name: value for name, value in trial.config.items() if value is not None}
    scores = dict.fromkeys(f"ray/tune/{name}" for name in ("balanced_accuracy", "train_loss"))
    experiment, start, _ = hparams(known, scores)
    writer = FileWriter(trial.local_path, filename_suffix=".hparams")
    writer.add_summary(experiment)
    writer.add_summary(start)
    writer.close()


def run_trials(
    keys: list[TrialKey],
    runner: TrialRunner,
    early_stopping: bool,
    logs: str,
    ended: Callable[[TrialKey], None],
) -> None:
    """Give each trial an outcome, and call `ended` with it. TensorBoard's logs go under `logs`."""
    for key in keys:
        storage.remove(runner.files_of(key).outcome_file)
    points = list(map(asdict, keys))
    asha = _EarlyStopping(runner.plan.settings.epochs)
    tag = f"Trial_{uuid.uuid4().hex[:8]}"
    trainable = tune.with_parameters(_trainable, runner=runner, tag=tag)
    system, folder = storage.locate(logs)

    def name(trial: Any) -> str:
        return TrialKey(**trial.config).name

    tuner = tune.Tuner(
        # Tune's actor only waits, so it takes no CPU from the workers.
        tune.with_resources(trainable, tune.PlacementGroupFactory([{"memory": 1 << 20}])),
        param_space={
            each.name: tune.choice(list(dict.fromkeys(point[each.name] for point in points)))
            for each in fields(TrialKey)
        },
        tune_config=tune.TuneConfig(
            search_alg=BasicVariantGenerator(points, runner.placement.side_by_side),
            num_samples=len(points),
            scheduler=asha if early_stopping else None,
            # A stopped trial's Ray Train run ends only with the actor that started it.
            reuse_actors=runner.placement.workers == 1 or not early_stopping,
            trial_name_creator=name,
            trial_dirname_creator=name,
        ),
        run_config=tune.RunConfig(
            name=storage.name(folder),
            storage_path=storage.parent(folder),
            storage_filesystem=system,
            callbacks=[_Watcher(runner.files_of, asha.stopped, ended)],
            failure_config=tune.FailureConfig(max_failures=1),
            verbose=0,
        ),
    )
    try:
        with environment(QUIET_TUNE | _NO_SCORE_IS_FINE), keeping_ctrl_c():
            tuner.fit()
    finally:
        end_actors(tag)
    if not all(runner.files_of(key).outcome() for key in keys):
        raise KeyboardInterrupt  # Tune answers Ctrl-C by returning what it has.
