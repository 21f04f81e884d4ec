"""Whether torch can use a GPU that Ray counts, which may be an Apple one or have an old driver."""

import warnings

import ray

_WAIT_SECONDS = 120  # Importing torch on a new node can take a minute.
PROBE_GPUS = 0.01  # Any fraction makes Ray show the task a GPU.


def probe_gpu() -> str | None:
    """Why torch can't use a GPU that is up and free. None if it can, or if no answer came."""
    task = ray.remote(cuda_failure).options(num_cpus=0, num_gpus=PROBE_GPUS, max_retries=1)
    answer = task.remote()
    try:
        return ray.get(answer, timeout=_WAIT_SECONDS)
    except ray.exceptions.GetTimeoutError:
        ray.cancel(answer, force=True)
        return None
    except ray.exceptions.WorkerCrashedError:
        return "torch crashed as it started CUDA"


def cuda_failure() -> str | None:
    """Why torch can't compute on a GPU in this process, or None if it can."""
    try:
        import torch
    except (ImportError, OSError) as error:
        return f"torch can't be imported there ({error})"
    if not torch.backends.cuda.is_built():
        return "torch has no CUDA there, as with an Apple GPU or a build for CPUs alone"
    try:
        with warnings.catch_warnings(action="ignore"):
            # A GPU that this torch has no kernels for passes `is_available`, and fails here.
            torch.ones(1, device="cuda").add(1).item()
    except RuntimeError as error:
        return str(error).strip().partition("\n")[0].rstrip(".")
    return None
