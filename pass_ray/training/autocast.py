"""Which half precision a training step runs in."""

import torch
from torch import nn

_SMALLEST_TO_GAIN = 5_000_000  # Parameters. In a smaller network, casting costs what it saves.


def training_dtype(network: nn.Module, device: torch.device) -> torch.dtype | None:
    """The dtype to autocast to, or None for float32.

    It follows from the hardware and the architecture, never from a timing, so a run repeats.
    """
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float16
    return torch.bfloat16 if _cpu_has_bfloat16() and _gains_on_a_cpu(network) else None


def _cpu_has_bfloat16() -> bool:
    if not hasattr(torch.cpu, "get_capabilities"):  # Older torch does not say.
        return False
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def _gains_on_a_cpu(network: nn.Module) -> bool:
    """Only dense products get faster. Depthwise and other grouped convolutions get slower."""
    grouped = any(isinstance(layer, nn.Conv2d) and layer.groups > 1 for layer in network.modules())
    parameters = sum(parameter.numel() for parameter in network.parameters())
    return not grouped and parameters >= _SMALLEST_TO_GAIN
