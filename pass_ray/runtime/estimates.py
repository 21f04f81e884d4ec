"""Refuse a job whose estimated disk or memory can't fit, before it has cost any time.

In each function `what` names the thing, as in "The decoded patches", and `fix` is a sentence.
"""

import shutil
from contextlib import suppress
from pathlib import Path

import psutil
import ray

from pass_ray.io import storage
from pass_ray.messages import require

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def free_disk(folder: str) -> float:
    """The bytes that can be written in `folder`, which need not exist. Buckets have no limit."""
    if storage.is_remote(folder):
        return float("inf")
    path = Path(folder).absolute()
    return shutil.disk_usage(next(each for each in (path, *path.parents) if each.exists())).free


def total_memory() -> int:
    """The bytes of memory that this machine has, or that its container may use."""
    limits = [psutil.virtual_memory().total]
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # Without a limit, the file says "max".
            limits.append(int(Path(path).read_text()))
    return min(limits)


def require_disk(folder: str, needed: float, what: str, fix: str) -> None:
    """Raise InputError unless `needed` more bytes fit on the disk that holds `folder`."""
    free = free_disk(folder)
    require(
        needed <= free,
        f"{what} would take about {in_bytes(needed)}, and {folder} has {in_bytes(free)} free. "
        f"{fix}",
    )


def require_memory(needed: float, what: str, fix: str) -> None:
    """Raise InputError unless this process could hold `needed` bytes."""
    _require_memory(needed, total_memory(), "this machine", what, fix)


def require_worker_memory(needed: float, what: str, fix: str) -> None:
    """Raise InputError unless a worker could hold `needed` bytes. Ray must be up.

    A cluster that has yet to launch its workers does not say how large they are, and passes.
    """
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    sizes = [
        node.get("memory", 0) + node.get("object_store_memory", 0)
        for node in nodes
        if node.get("CPU")
    ]
    if sizes:
        _require_memory(needed, max(sizes), "the largest node", what, fix)


def _require_memory(needed: float, present: float, where: str, what: str, fix: str) -> None:
    require(
        needed <= present,
        f"{what} would take about {in_bytes(needed)} of memory, and {where} has "
        f"{in_bytes(present)}. {fix}",
    )


def in_bytes(size: float) -> str:
    """A size as people write it, such as 3.9 TB."""
    for unit, scale in (("TB", 1e12), ("GB", 1e9)):
        if size >= scale:
            return f"{size / scale:,.1f} {unit}"
    return f"{size / 1e6:,.1f} MB"
