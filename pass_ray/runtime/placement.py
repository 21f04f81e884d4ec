"""How trainings fit on nodes of given shapes. This is arithmetic alone, and needs no Ray."""

from collections.abc import Sequence
from dataclasses import dataclass

from pass_ray.io.images import Size
from pass_ray.messages import counted, require

_CPUS_PER_GPU = 8  # Enough to augment 512 px patches as fast as a GPU takes them.
# With a smaller share of each batch than either of these, a GPU mostly waits for the others.
_ROWS_PER_GPU = 8
_PIXELS_PER_GPU = 16 * 224 * 224
_ROWS_PER_WORKER = 2
# Rough memory needs of training on CPUs: for each process, and for each pixel of a batch.
_BYTES_PER_WORKER = 1.5e9
_BYTES_PER_PIXEL = 2400
# glibc would hand each large tensor back to the system, and fault it in again at the next step.
_KEEP_FREED_MEMORY = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(1 << 40),
    "MALLOC_ARENA_MAX": "1",  # The arenas of other threads map large blocks regardless.
}


@dataclass(frozen=True)
class Nodes:
    """`count` nodes of one shape."""

    cpus: int
    gpus: int
    count: int = 1


@dataclass(frozen=True)
class Capacity:
    """The nodes that are `up`, the most that are `possible`, and the bytes of `memory` now."""

    up: Sequence[Nodes]
    possible: Sequence[Nodes]
    free_gpus: int
    memory: float


@dataclass(frozen=True)
class Placement:
    """One training's workers, the CPUs of each, and how many trainings may run at once."""

    workers: int
    gpu: bool
    cpus: int
    side_by_side: int

    @property
    def variables(self) -> dict[str, str]:
        """The environment that a worker's process should start with."""
        return {} if self.gpu else dict(_KEEP_FREED_MEMORY)

    def __str__(self) -> str:
        each = ("1 GPU and " if self.gpu else "") + counted(self.cpus, "CPU")
        return f"{counted(self.workers, 'worker')} with {each}{' each' * (self.workers > 1)}"


def total_cpus(nodes: Sequence[Nodes]) -> int:
    return sum(node.cpus * node.count for node in nodes)


def total_gpus(nodes: Sequence[Nodes]) -> int:
    return sum(node.gpus * node.count for node in nodes)


def plan(
    capacity: Capacity,
    gpu: bool,
    workers: int | None,
    batch_size: int,
    size: Size,
    trainings: int | None = None,
) -> Placement:
    """Fit one training, or a sweep of `trainings`.

    Without `workers`, a single training on GPUs takes as many free ones as its batch keeps busy,
    and any other takes one worker.

    Raises:
        InputError: If the cluster can never hold the workers, or the batch is too small for them.
    """
    pixels = batch_size * size[0] * size[1]
    if workers is None:
        busy = min(batch_size // _ROWS_PER_GPU, pixels // _PIXELS_PER_GPU)
        workers = max(1, min(busy, capacity.free_gpus)) if gpu and not trainings else 1
    room = total_gpus(capacity.possible) if gpu else total_cpus(capacity.possible)
    require(
        workers <= room,
        f"{counted(workers, 'worker')} need a {'GPU' if gpu else 'CPU'} each, and this cluster "
        f"can have {room}. Lower --workers.",
    )
    require(
        batch_size >= _ROWS_PER_WORKER * workers,
        f"{workers} workers need a --batch-size of {_ROWS_PER_WORKER * workers} or more.",
    )
    if gpu:
        cpus = [node.cpus // node.gpus for node in capacity.possible if node.gpus]
        return Placement(workers, True, min(_CPUS_PER_GPU, *cpus), room // workers)
    return _on_cpus(capacity, workers, pixels, trainings or 1)


def _on_cpus(capacity: Capacity, workers: int, pixels: int, trainings: int) -> Placement:
    """Trials side by side beat threads in one trial, as far as memory allows."""
    nodes = capacity.up if total_cpus(capacity.up) >= workers else capacity.possible
    bytes_each = _BYTES_PER_WORKER * workers + _BYTES_PER_PIXEL * pixels
    in_memory = int(capacity.memory / bytes_each)
    at_once = max(1, min(trainings, in_memory, total_cpus(nodes) // workers))
    cpus = max(
        cpus
        for cpus in range(1, max(node.cpus for node in nodes) + 1)
        if sum(node.cpus // cpus * node.count for node in nodes) >= workers * at_once
    )
    room = total_cpus(capacity.possible)
    can_grow = room > total_cpus(capacity.up)
    return Placement(workers, False, cpus, room // (workers * cpus) if can_grow else at_once)
