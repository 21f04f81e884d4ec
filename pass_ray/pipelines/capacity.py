"""What the cluster has and can scale to, and how a training fits on it."""

from dataclasses import dataclass

import ray

from pass_ray.io.images import Size
from pass_ray.messages import counted, require
from pass_ray.settings.train import TrainOptions

POOL_LABEL, GPU_POOL = "pass-ray/pool", "gpu"  # CPU stages keep off nodes with this label.
_UNLIMITED = 100_000
_CPUS_PER_GPU = 8  # Enough to augment 512 px patches as fast as a GPU takes them.


@dataclass(frozen=True)
class Nodes:
    """`count` nodes of one shape."""

    cpus: int
    gpus: int
    count: int = 1


def nodes_up() -> list[Nodes]:
    return [_shape(node["Resources"], 1) for node in ray.nodes() if node["Alive"]]


def nodes_possible() -> list[Nodes]:
    """The autoscaler's node types at their most, or the nodes that are up if there is none."""
    config = ray._private.state.state.get_cluster_config()  # Ray has no public way to ask.
    groups = config.node_group_configs if config else []
    types = [_shape(dict(group.resources), group.max_count) for group in groups if group.max_count]
    return max(nodes_up(), types, key=lambda nodes: (_total(nodes, "gpus"), _total(nodes, "cpus")))


def _shape(resources: dict[str, float], count: int) -> Nodes:
    cpus, gpus = (int(resources.get(name, 0)) for name in ("CPU", "GPU"))
    return Nodes(cpus, gpus, _UNLIMITED if count < 0 else count)


def _total(nodes: list[Nodes], resource: str) -> int:
    return sum(getattr(node, resource) * node.count for node in nodes)


def room_for_actors(gpu: bool) -> int:
    return sum(
        int(node["Resources"].get("GPU" if gpu else "CPU", 0))
        for node in ray.nodes()
        if node["Alive"] and (gpu or node["Labels"].get(POOL_LABEL) != GPU_POOL)
    )


def refuse_early(options: TrainOptions, batch_size: int, size: Size) -> None:
    """Refuse before any work, unless an empty cluster does not say what it can scale to."""
    if _total(nodes_possible(), "cpus"):
        place(options, batch_size, size)


def wants_gpu(device: str) -> bool:
    available = _total(nodes_possible(), "gpus") > 0
    require(available or device != "gpu", "This cluster has no GPU. Use --device cpu or auto.")
    return available and device != "cpu"


@dataclass(frozen=True)
class Placement:
    """One training's workers, the CPUs of each, and how many trainings may run at once."""

    workers: int
    gpu: bool
    cpus: int
    side_by_side: int

    def __str__(self) -> str:
        each = ("1 GPU and " if self.gpu else "") + counted(self.cpus, "CPU")
        return f"{counted(self.workers, 'worker')} with {each}{' each' * (self.workers > 1)}"


def place(
    options: TrainOptions, batch_size: int, size: Size, trainings: int | None = None
) -> Placement:
    """Fit one training, or a sweep of `trainings`, or refuse what can never be placed."""
    gpu = wants_gpu(options.device)
    unit = "gpus" if gpu else "cpus"
    possible = [node for node in nodes_possible() if getattr(node, unit)]
    up = [node for node in nodes_up() if getattr(node, unit)]
    every_gpu = min(_total(up, "gpus"), batch_size // 2) if gpu and not trainings else 1
    workers, room = options.workers or max(every_gpu, 1), _total(possible, unit)
    require(
        workers <= room,
        f"{counted(workers, 'worker')} need a {unit[:3].upper()} each, and this cluster can "
        f"have {room}. Lower --workers.",
    )
    require(
        batch_size >= 2 * workers,
        f"{workers} workers need a --batch-size of {2 * workers} or more.",
    )
    if gpu:
        cpus = min(_CPUS_PER_GPU, *(node.cpus // node.gpus for node in possible))
        return Placement(workers, True, cpus, room // workers)
    # On CPUs, trials side by side beat threads in one trial, as far as memory allows.
    nodes = up if _total(up, "cpus") >= workers else possible
    bytes_each = 1.5e9 * workers + 2000 * batch_size * size[0] * size[1]
    fit = max(1, int(ray.cluster_resources().get("memory", 0) / bytes_each))
    at_once = max(1, min(trainings or 1, fit, _total(nodes, "cpus") // workers))
    cpus = max(
        cpus
        for cpus in range(1, max(node.cpus for node in nodes) + 1)
        if sum(node.cpus // cpus * node.count for node in nodes) >= workers * at_once
    )
    grows = room > _total(up, "cpus")
    return Placement(workers, False, cpus, room // (workers * cpus) if grows else at_once)
