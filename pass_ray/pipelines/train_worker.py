"""Run a trial in this process, which Ray has given the CPUs and any GPU of its placement."""

from collections.abc import Iterator
from importlib import import_module

import cv2
from threadpoolctl import threadpool_limits

from pass_ray.training.frozen_fit import fit_frozen
from pass_ray.training.trial import FrozenTrialSpec, TrialSpec


def run_trial(
    trial: TrialSpec | FrozenTrialSpec, threads: int, device: str, compile_model: bool = False
) -> Iterator[dict[str, float]]:
    """Yield each epoch's scores, or a frozen trial's once. The trial then has an outcome."""
    import_module("pass_ray.runtime.preload")
    trial.require_out()
    cv2.setNumThreads(1)
    if isinstance(trial, FrozenTrialSpec):
        with threadpool_limits(threads):
            scores = fit_frozen(trial, device)
        yield scores
        return
    import torch

    from pass_ray.training.loop import train_loop

    torch.set_num_threads(threads)
    yield from train_loop(trial, torch.device(device), threads, compile_model)
