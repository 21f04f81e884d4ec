"""Run one lesson on Ray Train. Only the workers import torch, which saves seconds a trial."""

import signal
import socket
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import cv2
import ray
from ray import train
from ray.train.backend import Backend, BackendConfig
from ray.train.collective import broadcast_from_rank_zero
from ray.train.v2.api.config import FailureConfig, RunConfig, ScalingConfig
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from pass_ray.io import storage
from pass_ray.messages import JobError
from pass_ray.runtime.process_state import environment
from pass_ray.runtime.ray_internals import QUICK_TRAIN_START
from pass_ray.runtime.resources import Placement
from pass_ray.training.trial import Lesson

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
    lesson: Lesson, placement: Placement, compile_model: bool, callbacks: Sequence[Any] = ()
) -> None:
    """Return once the lesson has an outcome. A dead worker's place is taken from the checkpoint."""
    system, folder = storage.locate(lesson.work)
    scaling = ScalingConfig(
        num_workers=placement.workers,
        use_gpu=placement.gpu,
        resources_per_worker={"CPU": placement.cpus, "GPU": int(placement.gpu)},
    )
    running = RunConfig(
        name=storage.name(folder),
        storage_path=storage.parent(folder),
        storage_filesystem=system,
        failure_config=FailureConfig(_RESTARTS, controller_failure_limit=_PLACEMENT_MINUTES),
        callbacks=list(callbacks),
    )
    with environment(QUICK_TRAIN_START), _keeping_ctrl_c():
        trainer = DataParallelTrainer(
            _train_worker,
            train_loop_config={"work": _Work(lesson, placement, compile_model)},
            backend_config=_OwnProcessGroup(),
            scaling_config=scaling,
            run_config=running,  # type: ignore[arg-type]
        )
        try:
            trainer.fit()
        except train.TrainingFailedError as error:
            cause = "\n".join(str(error).strip().splitlines()[-3:])
            raise JobError(
                f"Training failed, also on retrying:\n{cause}\nRun the same command to resume."
            ) from None


@contextmanager
def _keeping_ctrl_c() -> Iterator[None]:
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


class _Work:
    def __init__(self, lesson: Lesson, placement: Placement, compile_model: bool) -> None:
        self._arguments = ray.put((lesson, placement, compile_model))  # Kept out of Ray's logs.

    def get(self) -> tuple[Lesson, Placement, bool]:
        return ray.get(self._arguments)


def _train_worker(config: dict[str, _Work]) -> None:
    import_module("pass_ray.runtime.preload")
    import torch
    from ray.train.torch import get_device

    from pass_ray.training.loop import teach

    lesson, placement, compile_model = config["work"].get()
    lesson.require_out()
    threads, device = max(placement.cpus, 1), torch.device("cpu")
    torch.set_num_threads(threads)
    cv2.setNumThreads(1)
    if placement.gpu:
        device = get_device()
        torch.cuda.set_device(device)
    with _process_group(placement):
        teach(lesson, device, threads, compile_model, train.report)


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
