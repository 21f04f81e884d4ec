"""Run a job's tasks on Ray Data's actor pools.

On CPUs, one actor reads, computes and writes: a second pool would cost seconds to start, and would
starve on a small machine. On GPUs, a `SplitWork` has a pool of CPU actors to feed them.
"""

import pickle
import tempfile
import uuid
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sized
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import ray
from ray import cloudpickle

from pass_ray.messages import InputError, JobError
from pass_ray.reports.progress import progress
from pass_ray.runs.shards import Shard, ShardStore
from pass_ray.runtime.pool_actors import ComputeActor, ReadActor, TaskActor
from pass_ray.runtime.pool_actors import SplitWork as SplitWork
from pass_ray.runtime.ray_internals import end_actors
from pass_ray.runtime.resources import OFF_GPU_POOL, nodes_up, room_for_actors
from pass_ray.runtime.session import Session

Task = TypeVar("Task")
Outcome = TypeVar("Outcome")
_MAX_BLOCKS = 4096  # Past this, a block holds several tasks, so that planning stays quick.
_WINDOW_BYTES = 64 << 20  # The pickled tasks that the driver holds at once: hours of work.


def map_tasks(
    work: Callable[[Task], Outcome],
    tasks: Iterable[Task],
    session: Session,
    title: str,
    gpu: bool = False,
    total: int | None = None,
) -> Generator[Outcome, None, None]:
    """`work(task)` for every task, in any order. Each actor has its own copy of `work`.

    A pool starts with what is up, at least one actor, and grows and shrinks with the cluster.
    If this raises or is closed early, it first ends every actor.

    Args:
        title: Names the progress bar.
        total: How many tasks there are, if `tasks` makes them as they are needed.
    """
    total = len(tasks) if isinstance(tasks, Sized) else total
    if not total:
        return
    with (
        progress(title, total) as advance,
        tempfile.TemporaryDirectory(prefix="pass-ray-", ignore_cleanup_errors=True) as crash_logs,
    ):
        for window in _windows(tasks):
            name = f"{title.split()[0]}_{uuid.uuid4().hex[:8]}"  # Shown in Ray's dashboard.
            outcomes = _Pools(name, session, Path(crash_logs).name).apply(work, window, gpu)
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


def run_tasks(
    work: Callable[[Task], object],
    tasks: Iterable[Task],
    session: Session,
    title: str,
    gpu: bool = False,
    total: int | None = None,
) -> None:
    """`map_tasks`, for work that saves its own results."""
    with closing(map_tasks(work, tasks, session, title, gpu, total)) as outcomes:
        for _ in outcomes:
            pass


def _windows(tasks: Iterable[Any]) -> Iterator[list[bytes]]:
    window: list[bytes] = []
    size = 0
    for task in tasks:
        window.append(cloudpickle.dumps(task))
        size += len(window[-1])
        if size >= _WINDOW_BYTES:
            yield window
            window = []
            size = 0
    if window:
        yield window


@dataclass(frozen=True)
class _Pools:
    name: str
    session: Session
    crash_logs: str

    def apply(self, work: Any, tasks: list[bytes], gpu: bool) -> Any:
        """The dataset of the tasks' outcomes."""
        items = [{"task": task} for task in tasks]
        dataset = ray.data.from_items(items, override_num_blocks=min(len(items), _MAX_BLOCKS))
        dataset.context.enable_progress_bars = False
        most = min(self.session.options.workers or len(tasks), len(tasks))
        if not gpu:  # Requests to the autoscaler carry only the selector of the whole dataset.
            dataset.context.execution_options.label_selector = OFF_GPU_POOL
        if not (gpu and isinstance(work, SplitWork)):
            room = room_for_actors(gpu)
            return self._pool(dataset, TaskActor, work, room, most, num_cpus=1, num_gpus=int(gpu))
        # Readers do best on the GPUs' own nodes. They may take every CPU: the others ask for none.
        cpus = sum(nodes.cpus for nodes in nodes_up())
        read = self._pool(dataset, ReadActor, work.read, cpus, most, num_cpus=1)
        room = room_for_actors(gpu) * work.actors_per_gpu
        fraction = 1 / work.actors_per_gpu
        return self._pool(
            read, ComputeActor, work.compute, room, most, num_cpus=0, num_gpus=fraction
        )

    def _pool(
        self, dataset: Any, actor: type, work: Any, room: int, most: int, **resources: float
    ) -> Any:
        at_first = max(1, min(most, room))
        return dataset.map_batches(
            type(f"{self.name}_{actor.__name__}", (actor,), {}),
            fn_constructor_args=(work, self.session, self.crash_logs),
            batch_size=1,
            batch_format="pyarrow",
            compute=ray.data.ActorPoolStrategy(min_size=1, initial_size=at_first, max_size=most),
            **resources,
        )


def complete_shards(
    work: Callable[[Task], Shard],
    tasks: Mapping[str, Task],
    store: ShardStore,
    session: Session,
    title: str,
    gpu: bool = False,
) -> ShardStore:
    """Do the task of each key that has no shard in `store` yet. A task may run twice."""
    pending = store.pending()
    keyed = (_Keyed(key, tasks[key]) for key in pending)
    saving = _saving(work, ShardStore(store.folder))
    run_tasks(saving, keyed, session, title, gpu, len(pending))
    return store


@dataclass(frozen=True)
class _Keyed:
    key: str
    task: Any


def _saving(work: Callable[[Any], Shard], store: ShardStore) -> Callable[[_Keyed], None]:
    """`work`, but taking a keyed task and writing its shard."""
    if not isinstance(work, SplitWork):
        return lambda keyed: store.write(keyed.key, work(keyed.task))
    read, compute = work.read, work.compute
    return SplitWork[_Keyed, None](
        lambda keyed: read(keyed.task),
        lambda keyed, shard: store.write(keyed.key, compute(keyed.task, shard)),
        work.actors_per_gpu,
    )
