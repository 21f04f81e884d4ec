"""Run a job's tasks on one Ray Data actor pool.

Reading, computing and writing all happen inside `work`: a second pool would cost seconds to start,
and would starve on a small machine.
"""

import pickle
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

import cv2
import pyarrow as pa
import ray
from ray import cloudpickle

from pass_ray.io.crashes import working_on
from pass_ray.io.parts import Part, Parts
from pass_ray.messages import InputError, JobError, storage_failure
from pass_ray.pipelines.capacity import GPU_POOL, POOL_LABEL, room_for_actors
from pass_ray.pipelines.runtime import Session
from pass_ray.pipelines.sharing import require_visible
from pass_ray.reports.progress import progress

Task = TypeVar("Task")
Outcome = TypeVar("Outcome")
_MAX_BLOCKS = 4096  # Past this, a block holds several tasks, so that planning stays quick.


class _Actor:
    def __init__(self, work: Callable[[Any], Any], shared: list[str], journal: str) -> None:
        cv2.setNumThreads(1)
        self._work, self._unchecked = work, shared
        self._journal = Path(tempfile.gettempdir(), journal)

    def __call__(self, batch: pa.Table) -> pa.Table:
        task = batch["task"][0].as_py()
        try:
            require_visible(self._unchecked)
            self._unchecked = []
            with working_on(task, self._journal):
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
) -> Iterator[Outcome]:
    """`work(task)` for every task, in any order. Each actor has its own copy of `work`.

    The pool starts with what is up, at least one actor, and grows and shrinks with the cluster.
    """
    if not tasks:
        return
    most = min(session.workers or len(tasks), len(tasks))
    at_first = max(1, min(most, room_for_actors(gpu)))
    items = [{"task": cloudpickle.dumps(task)} for task in tasks]
    with (
        progress(title, len(tasks)) as advance,
        tempfile.TemporaryDirectory(prefix="pass-ray-", ignore_cleanup_errors=True) as journal,
    ):
        dataset = ray.data.from_items(items, override_num_blocks=min(len(items), _MAX_BLOCKS))
        dataset.context.enable_progress_bars = False
        outcomes = dataset.map_batches(
            _Actor,
            fn_constructor_args=(work, session.shared, Path(journal).name),
            batch_size=1,
            batch_format="pyarrow",
            compute=ray.data.ActorPoolStrategy(min_size=1, initial_size=at_first, max_size=most),
            num_cpus=1,
            num_gpus=int(gpu),
            label_selector=None if gpu else {POOL_LABEL: f"!{GPU_POOL}"},
        )
        for batch in outcomes.iter_batches(
            batch_size=None, batch_format="pyarrow", prefetch_batches=0
        ):
            for cell in batch["outcome"]:
                outcome = pickle.loads(cell.as_buffer())
                if isinstance(outcome, (InputError, JobError)):
                    raise outcome
                advance()
                yield outcome


@dataclass
class _SavingParts(Generic[Task]):
    work: Callable[[Task], Part]
    parts: Parts

    def __call__(self, numbered: tuple[int, Task]) -> None:
        self.parts.write(numbered[0], self.work(numbered[1]))


def complete_parts(
    work: Callable[[Task], Part],
    tasks: Sequence[Task],
    folder: str,
    session: Session,
    title: str,
    gpu: bool = False,
) -> Parts:
    """Do each task that has no part in `folder` yet. A task may run twice."""
    parts = Parts(folder)
    done = parts.done()
    unfinished = [(number, task) for number, task in enumerate(tasks) if number not in done]
    for _ in map_tasks(_SavingParts(work, parts), unfinished, session, title, gpu):
        pass
    return parts
