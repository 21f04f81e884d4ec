"""Run one fine-tuning on Ray Train."""

import signal
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import Any

import ray
from ray import train
from ray.exceptions import RayError
from ray.train.backend import Backend, BackendConfig
from ray.train.collective import broadcast_from_rank_zero
from ray.util.queue import Queue

from pass_ray.io import storage
from pass_ray.messages import JobError
from pass_ray.pipelines.train_worker import run_trial
from pass_ray.runtime.placement import Placement
from pass_ray.runtime.process_state import environment
from pass_ray.runtime.ray_internals import QUICK_TRAIN_START, data_parallel_trainer
from pass_ray.runtime.resources import OFF_GPU_POOL
from pass_ray.training.trial import TrialSpec

Scores = dict[str, float]
_RESTARTS = 3
_PLACEMENT_MINUTES = 30


class _PeerGpus(Backend):
    share_cuda_visible_devices = True  # NCCL needs to see a node's other GPUs.


class _OwnProcessGroup(BackendConfig):
    """Ray's torch backend would listen on every interface, so `_process_group` stands in."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _PeerGpus


def fit(
    trial: TrialSpec,
    placement: Placement,
    compile_model: bool,
    callbacks: Sequence[train.UserCallback] = (),
) -> None:
    """Return once the trial has an outcome. A dead worker's place is taken from the checkpoint."""
    system, folder = storage.locate(trial.files.work)
    api: Any = train  # Its types are those of Train V1, but V2 is what runs.
    scaling = api.ScalingConfig(
        num_workers=placement.workers,
        use_gpu=placement.gpu,
        resources_per_worker={"CPU": placement.cpus, "GPU": int(placement.gpu)},
        label_selector=None if placement.gpu else OFF_GPU_POOL,
    )
    running = api.RunConfig(
        name=storage.name(folder),
        storage_path=storage.parent(folder),
        storage_filesystem=system,
        failure_config=api.FailureConfig(_RESTARTS, controller_failure_limit=_PLACEMENT_MINUTES),
        callbacks=list(callbacks),
        worker_runtime_env={"env_vars": placement.variables},
    )
    with environment(QUICK_TRAIN_START), keeping_ctrl_c():
        trainer = data_parallel_trainer()(
            _train_worker,
            train_loop_config={"work": _Work(trial, placement, compile_model)},
            backend_config=_OwnProcessGroup(),
            scaling_config=scaling,
            run_config=running,
        )
        try:
            trainer.fit()
        except train.TrainingFailedError as error:
            cause = "\n".join(str(error).strip().splitlines()[-3:])
            raise JobError(
                f"Training failed, also on retrying:\n{cause}\nRun the same command to resume."
            ) from None


@contextmanager
def keeping_ctrl_c() -> Iterator[None]:
    """Ray Train answers Ctrl-C by exiting with 0, and leaves its handler in place."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    handler = signal.getsignal(signal.SIGINT)
    try:
        yield
    except SystemExit:
        raise KeyboardInterrupt from None
    finally:
        signal.signal(signal.SIGINT, handler)


class _Forwarding(train.UserCallback):
    def __init__(self, queue: Queue) -> None:
        self._queue = queue

    def after_report(self, run_context: Any, metrics: list[Scores], checkpoint: Any) -> None:
        self._queue.put(metrics[0])


@contextmanager
def reporting_to(on_epoch: Callable[[Scores], None]) -> Iterator[train.UserCallback]:
    """A callback for `fit`. Ray Train calls it in another process, and it calls `on_epoch` here."""
    queue = Queue(actor_options={"num_cpus": 0})

    def follow() -> None:
        with suppress(RayError):
            for scores in iter(queue.get, None):
                on_epoch(scores)

    follower = threading.Thread(target=follow, daemon=True)
    follower.start()
    try:
        yield _Forwarding(queue)
        queue.put(None)
        follower.join()
    finally:
        queue.shutdown(force=True)


class _Work:
    def __init__(self, trial: TrialSpec, placement: Placement, compile_model: bool) -> None:
        self._arguments = ray.put((trial, placement, compile_model))  # Kept out of Ray's logs.

    def get(self) -> tuple[TrialSpec, Placement, bool]:
        return ray.get(self._arguments)


def _train_worker(config: dict[str, _Work]) -> None:
    import_module("pass_ray.runtime.preload")
    import torch
    from ray.train.torch import get_device

    trial, placement, compile_model = config["work"].get()
    device = "cpu"
    if placement.gpu:
        device = str(get_device())
        torch.cuda.set_device(device)
    with _process_group(placement):
        for scores in run_trial(trial, max(placement.cpus, 1), device, compile_model):
            train.report(scores)


@contextmanager
def _process_group(placement: Placement) -> Iterator[None]:
    """NCCL or gloo, meeting on the first worker's Ray address alone."""
    from torch import distributed

    if placement.workers == 1:
        yield
        return
    rank = train.get_context().get_world_rank()
    listener = socket.create_server((ray.util.get_node_ip_address(), 0)) if rank == 0 else None
    host, port = broadcast_from_rank_zero(listener and listener.getsockname())
    descriptor = listener.detach() if listener else None
    store = distributed.TCPStore(
        host, port, placement.workers, rank == 0, master_listen_fd=descriptor
    )
    backend = "nccl" if placement.gpu else "gloo"
    distributed.init_process_group(backend, store=store, rank=rank, world_size=placement.workers)
    yield
    distributed.barrier()
    distributed.destroy_process_group()
