"""Make sure that every node, whenever it joins, sees the same DATA and OUT as the driver."""

import socket
import uuid
from collections.abc import Sequence

from pass_ray.io import storage
from pass_ray.io.run import Run
from pass_ray.messages import JobError

_SAMPLES = 8


def witnesses(run: Run | None, inputs: Sequence[str]) -> list[str]:
    """A few files that the driver sees. OUT's is new, so that no node can have an old copy."""
    spread = [inputs[index] for index in range(0, len(inputs), -(-len(inputs) // _SAMPLES) or 1)]
    paths = [path for path in spread if storage.exists(path)]
    if run:
        paths.append(storage.join(run.work, f"{uuid.uuid4().hex}.witness"))
        storage.write_bytes(paths[-1], b"")
    return paths


def require_visible(paths: Sequence[str]) -> None:
    for path in paths:
        if not storage.exists(path):
            place = storage.parent(storage.parent(path)) if path.endswith(".witness") else path
            raise JobError(
                f"The node {socket.gethostname()} can't see {place}. On several nodes, DATA and "
                "OUT must be on s3://, gs://, or a disk that all nodes mount at the same path."
            )
