"""What runs inside a pool's actors. Each row of their blocks is one task, or its outcome."""

import pickle
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic, TypeVar

import cv2
import pyarrow as pa

from pass_ray.messages import InputError, JobError, storage_failure
from pass_ray.runs.crash_guard import working_on
from pass_ray.runs.shards import Shard
from pass_ray.runtime.session import Session

Task = TypeVar("Task")
Outcome = TypeVar("Outcome")


@dataclass(frozen=True)
class SplitWork(Generic[Task, Outcome]):
    """Work whose first half needs only a CPU. With GPUs each half has its own actors."""

    read: Callable[[Task], Shard]
    """Reads and prepares a task's patches. The shard's rows may hold their pixels."""
    compute: Callable[[Task, Shard], Outcome]
    actors_per_gpu: int = 2
    """While one actor takes in pixels or writes results, another keeps the card busy."""

    def __call__(self, task: Task) -> Outcome:
        return self.compute(task, self.read(task))


class TaskActor:
    """Turns a row with a pickled `task` into one with its pickled `outcome`."""

    def __init__(self, work: Any, session: Session, crash_logs: str) -> None:
        cv2.setNumThreads(1)
        if session.options.reader != "auto":
            from pass_ray.io.slide import use_reader

            use_reader(session.options.reader)
        self._work = work
        self._probes = session.probes
        self._sees_inputs = False
        self._crash_logs = Path(tempfile.gettempdir(), crash_logs)

    def __call__(self, batch: pa.Table) -> pa.Table:
        return _row(outcome=pickle.dumps(self._attempt(self._work, batch)))

    def _attempt(self, work: Callable[[Any], Any], batch: pa.Table) -> Any:
        """An error that we can explain is returned, so that the user sees no traceback from Ray."""
        task = batch["task"][0].as_py()
        try:
            self._probes.require_output()
            if not self._sees_inputs:
                self._probes.require_inputs()
                self._sees_inputs = True
            with working_on(task, self._crash_logs):
                return work(pickle.loads(task))
        except (InputError, JobError) as error:
            return error
        except OSError as error:
            return storage_failure(error)


class ReadActor(TaskActor):
    """The first half of a `SplitWork`. The rows travel in Arrow's format, which needs no copy."""

    def __call__(self, batch: pa.Table) -> pa.Table:
        read = self._attempt(self._work, batch)
        content = pa.BufferOutputStream()
        if isinstance(read, Shard):
            with pa.ipc.new_stream(content, read.rows.schema) as writer:
                writer.write_table(read.rows)
            read = replace(read, rows=pa.table({}))
        task = batch["task"][0].as_py()
        return _row(task=task, outcome=pickle.dumps(read), rows=content.getvalue())


class ComputeActor(TaskActor):
    """The second half."""

    def __call__(self, batch: pa.Table) -> pa.Table:
        read = pickle.loads(batch["outcome"][0].as_buffer())
        if not isinstance(read, Shard):
            return batch.select(["outcome"])
        read.rows = pa.ipc.open_stream(batch["rows"][0].as_buffer()).read_all()
        outcome = self._attempt(lambda task: self._work(task, read), batch)
        return _row(outcome=pickle.dumps(outcome))


def _row(**cells: bytes | pa.Buffer) -> pa.Table:
    columns = {}
    for name, content in cells.items():
        offsets = pa.array([0, len(content)], pa.int64()).buffers()[1]
        buffers = [None, offsets, pa.py_buffer(content)]
        columns[name] = pa.Array.from_buffers(pa.large_binary(), 1, buffers)
    return pa.table(columns)
