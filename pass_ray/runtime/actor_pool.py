"""Run a job's tasks on one Ray Data actor pool.

Reading, computing and writing all happen inside `work`: a second pool would cost seconds to start,
and would starve on a small machine.
"""

import pickle
import tempfile
import uuid
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

import cv2
import pyarrow as pa
import ray
from ray import cloudpickle

from pass_ray.messages import InputError, JobError, storage_failure
from pass_ray.reports.progress import progress
from pass_ray.runs.crash_guard import working_on
from pass_ray.runs.shards import Shard, ShardStore
from pass_ray.runtime.ray_internals import end_actors
from pass_ray.runtime.resources import OFF_GPU_POOL, room_for_actors
from pass_ray.runtime.session import Session

Task = TypeVar("Task")
Outcome = TypeVar("Outcome")
_MAX_BLOCKS = 4096  # Past this, a block holds several tasks, so that planning stays quick.


class _Actor:
    def __init__(self, work: Callable[[Any], Any], session: Session, crash_logs: str) -> None:
        cv2.setNumThreads(1)
        if session.options.reader != "auto":
            from pass_ray.io.slide import use_reader

            use_reader(session.options.reader)
        self._work = work
        self._probes = session.probes
        self._sees_inputs = False
        self._crash_logs = Path(tempfile.gettempdir(), crash_logs)

    def __call__(self, batch: pa.Table) -> pa.Table:
        task = batch["task"][0].as_py()
        try:
            self._probes.require_output()
            if not self._sees_inputs:
                self._probes.require_inputs()
                self._sees_inputs = True
            with working_on(task, self._crash_logs):
                outcome = self._work(pickle.loads(task))
        except (InputError, JobError) as error:
            outcome = error  # Carried as data, so that the user sees no traceback from Ray.
        except OSError as error:
            outcome = storage_failure(error)
        return pa.table({"outcome": pa.array([pickle.dumps(outcome)], pa.large_binary())})


def map_tasks(
    work: Callable[[Task], Outcome],
    tasks: Sequence[Task],
    session: Session,
    title: str,
    gpu: bool = False,
) -> Generator[Outcome, None, None]:
    """`work(task)` for every task, in any order. Each actor has its own copy of `work`.

    The pool starts with what is up, at least one actor, and grows and shrinks with the cluster.
    If this raises or is closed early, it first ends every actor.
    """
    if not tasks:
        return
    most = min(session.options.workers or len(tasks), len(tasks))
    at_first = max(1, min(most, room_for_actors(gpu)))
    items = [{"task": cloudpickle.dumps(task)} for task in tasks]
    name = f"{title.split()[0]}_{uuid.uuid4().hex[:8]}"  # Shown in Ray's dashboard.
    with (
        progress(title, len(tasks)) as advance,
        tempfile.TemporaryDirectory(prefix="pass-ray-", ignore_cleanup_errors=True) as crash_logs,
    ):
        dataset = ray.data.from_items(items, override_num_blocks=min(len(items), _MAX_BLOCKS))
        dataset.context.enable_progress_bars = False
        if not gpu:  # Requests to the autoscaler carry only the selector of the whole dataset.
            dataset.context.execution_options.label_selector = OFF_GPU_POOL
        outcomes = dataset.map_batches(
            type(name, (_Actor,), {}),
            fn_constructor_args=(work, session, Path(crash_logs).name),
            batch_size=1,
            batch_format="pyarrow",
            compute=ray.data.ActorPoolStrategy(min_size=1, initial_size=at_first, max_size=most),
            num_cpus=1,
            num_gpus=int(gpu),
        )
        batches: Any = iter(
            outcomes.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0)
        )
        try:
            with closing(batches):
                for cell in (cell for batch in batches for cell in batch["outcome"]):
                    outcome = pickle.loads(cell.as_buffer())
                    if isinstance(outcome, (InputError, JobError)):
                        raise outcome
                    advance()
                    yield outcome
        except BaseException:
            end_actors(name)
            raise


@dataclass
class _SavingShards(Generic[Task]):
    work: Callable[[Task], Shard]
    store: ShardStore

    def __call__(self, keyed: tuple[str, Task]) -> None:
        key, task = keyed
        self.store.write(key, self.work(task))


def complete_shards(
    work: Callable[[Task], Shard],
    tasks: Mapping[str, Task],
    store: ShardStore,
    session: Session,
    title: str,
    gpu: bool = False,
) -> ShardStore:
    """Do the task of each key that has no shard in `store` yet. A task may run twice."""
    pending = [(key, tasks[key]) for key in store.pending()]
    saving = _SavingShards(work, ShardStore(store.folder))
    with closing(map_tasks(saving, pending, session, title, gpu)) as outcomes:
        for _ in outcomes:
            pass
    return store
