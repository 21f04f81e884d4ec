"""What the cluster has and can scale to, and which device a job uses on it."""

from functools import cache

import ray

from pass_ray.io.images import Size
from pass_ray.messages import require, say
from pass_ray.runtime.gpu_probe import PROBE_GPUS, probe_gpu
from pass_ray.runtime.placement import Capacity, Nodes, Placement, plan, total_cpus, total_gpus
from pass_ray.runtime.ray_internals import autoscaler_node_types
from pass_ray.settings.train import TrainOptions

POOL_LABEL = "pass-ray/pool"
GPU_POOL = "gpu"
OFF_GPU_POOL = {POOL_LABEL: f"!{GPU_POOL}"}  # The label selector for all work that needs no GPU.
_UNLIMITED = 100_000


def nodes_up() -> list[Nodes]:
    """The CPUs and GPUs of each live node."""
    return [_shape(node["Resources"], 1) for node in ray.nodes() if node["Alive"]]


def nodes_possible() -> list[Nodes]:
    """The autoscaler's node types at their most, or the nodes that are up if there is none."""
    groups = autoscaler_node_types()
    types = [_shape(dict(group.resources), group.max_count) for group in groups if group.max_count]
    return max(nodes_up(), types, key=lambda nodes: (total_gpus(nodes), total_cpus(nodes)))


def _shape(resources: dict[str, float], count: int) -> Nodes:
    cpus, gpus = (int(resources.get(name, 0)) for name in ("CPU", "GPU"))
    return Nodes(cpus, gpus, _UNLIMITED if count < 0 else count)


def room_for_actors(gpu: bool) -> int:
    """How many actors, of one GPU or of one CPU each, the live nodes can hold."""
    return sum(
        int(node["Resources"].get("GPU" if gpu else "CPU", 0))
        for node in ray.nodes()
        if node["Alive"] and (gpu or node["Labels"].get(POOL_LABEL) != GPU_POOL)
    )


def refuse_early(options: TrainOptions, batch_size: int, size: Size) -> None:
    """Refuse before any work, unless an empty cluster does not say what it can scale to."""
    if total_cpus(nodes_possible()):
        place(options, batch_size, size)


def wants_gpu(device: str) -> bool:
    """Whether a network runs on GPUs, for a `device` of "auto", "cpu" or "gpu".

    GPUs that are busy, or that the cluster has yet to launch, are taken to work.

    Raises:
        InputError: For "gpu", if there is none, or torch can't use it.
    """
    if device == "cpu":
        return False
    if not total_gpus(nodes_possible()):
        require(device != "gpu", "This cluster has no GPU. Use --device cpu or auto.")
        return False
    if not _free_gpus():
        return True
    nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("GPU")]
    return _gpus_work(frozenset(node["NodeID"] for node in nodes), device)


@cache
def _gpus_work(node_ids: frozenset[str], device: str) -> bool:
    """Probe, and tell the user, once for each set of nodes."""
    cause = probe_gpu()
    if cause:
        problem = f"Ray counts a GPU, but torch can't use it: {cause}."
        require(device != "gpu", f"{problem} Mend that, or use --device cpu or auto.")
        say(f"{problem} Using CPUs.")
    return not cause


def _free_gpus() -> float:
    return ray.available_resources().get("GPU", 0)


def place(
    options: TrainOptions, batch_size: int, size: Size, trainings: int | None = None
) -> Placement:
    """Fit one training, or a sweep of `trainings`, or refuse what can never be placed."""
    free_gpus = int(_free_gpus() + 2 * PROBE_GPUS)  # Ray may still count a probe that has ended.
    memory = ray.cluster_resources().get("memory", 0)
    capacity = Capacity(nodes_up(), nodes_possible(), free_gpus, memory)
    gpu = wants_gpu(options.device)
    return plan(capacity, gpu, options.workers, batch_size, size, trainings)
