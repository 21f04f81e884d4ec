"""Running a network in torch: on a GPU, or on a CPU if OpenVINO would gain nothing or can't."""

from contextlib import ExitStack

import numpy as np
import torch

from pass_ray.models.backbone import Network


def reduced_precisions(device: str) -> list[str]:
    """The 16-bit types that `device` computes in, with the more exact first."""
    if torch.device(device).type == "cuda":
        has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
        return ["float16", "bfloat16"] if has_bfloat16 else ["float16"]
    can_tell = hasattr(torch.cpu, "get_capabilities")  # Early versions can't.
    return ["bfloat16"] if can_tell and torch.cpu.get_capabilities().get("avx512_bf16") else []


class TorchRunner:
    """Gives (N, outputs) float32 for (N, H, W, 3) levels. Raises MemoryError if N is too many."""

    def __init__(self, network: Network, device: str, precision: str) -> None:
        self._network = network.to(device).eval()
        self._device = torch.device(device)
        self._precision = precision

    def __call__(self, images: np.ndarray) -> np.ndarray:
        with ExitStack() as stack:
            if self._precision != "float32":
                dtype = getattr(torch, self._precision)
                stack.enter_context(torch.autocast(self._device.type, dtype))
            if self._device.type == "cuda":
                # Kernels that are chosen by timing them would differ from worker to worker.
                flags = torch.backends.cudnn.flags
                stack.enter_context(flags(enabled=True, deterministic=True, allow_tf32=False))
            try:
                # Ray's batches are read-only, which torch warns of.
                outputs = self._network.outputs(np.require(images, requirements=("C", "W")))
                return outputs.float().cpu().numpy()
            except RuntimeError as error:
                if not (isinstance(error, torch.OutOfMemoryError) or _is_cpu_memory(error)):
                    raise
        torch.cuda.empty_cache()  # Out here, the failed batch's tensors have been let go.
        raise MemoryError


def _is_cpu_memory(error: RuntimeError) -> bool:
    return "DefaultCPUAllocator" in str(error)
