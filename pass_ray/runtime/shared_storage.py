"""Make sure that every worker sees the driver's DATA and OUT, and that its job still owns OUT."""

import socket
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from pass_ray.io import storage
from pass_ray.messages import JobError
from pass_ray.runs.record import WORK_FOLDER
from pass_ray.runs.run_folder import Run

_SAMPLES = 8
_SHARING = (
    "On several nodes, DATA and OUT must be on s3://, gs://, or a disk that all nodes mount at the "
    "same path."
)


@dataclass(frozen=True)
class Probes:
    """Files that the driver sees: a few inputs, and one in OUT that lasts as long as the job."""

    inputs: Sequence[str] = ()
    output: str | None = None

    def require_inputs(self) -> None:
        """Raise JobError if this node can't see the inputs."""
        for path in self.inputs:
            if not storage.exists(path):
                raise JobError(f"The node {socket.gethostname()} can't see {path}. {_SHARING}")

    def require_output(self) -> None:
        """Raise JobError if this node can't see OUT, or another job has taken it over."""
        if self.output and not storage.exists(self.output):
            out = self.output.partition(f"/{WORK_FOLDER}/")[0]
            raise JobError(
                f"The node {socket.gethostname()} can't see {out}, or another job has taken it "
                f"over. {_SHARING}"
            )


@contextmanager
def probing(run: Run | None, inputs: Sequence[str]) -> Iterator[Probes]:
    """Removes the probe files of earlier jobs, which stops any of their workers that live on."""
    step = max(1, -(-len(inputs) // _SAMPLES))
    visible = [path for path in inputs[::step] if storage.exists(path)]
    if not run:
        yield Probes(visible)
        return
    run.require_lock()
    folder = storage.parent(run.work)
    for name in storage.list_files(folder, recursive=False):
        if name.endswith(".probe"):
            storage.remove(storage.join(folder, name))
    probe = storage.join(folder, f"{uuid.uuid4().hex}.probe")
    storage.write_bytes(probe, b"")
    try:
        yield Probes(visible, probe)
    except JobError:
        with suppress(OSError):
            run.require_lock()  # If this is the cause, it is the better message.
        raise
    finally:
        with suppress(OSError):
            storage.remove(probe)
