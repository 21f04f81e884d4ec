"""First weights, fetched by the driver so that workers need neither the hub nor the user's file."""

import safetensors.torch
import torch

from pass_ray.io import storage
from pass_ray.io.images import Size
from pass_ray.io.names import file_name
from pass_ray.models.backbone import build
from pass_ray.models.backbone_spec import BackboneSpec


def stage_weights(spec: BackboneSpec, classes: int, size: Size, weights: str, folder: str) -> str:
    """Check that the network can be built, and return the file of its weights in `folder`.

    The file loads into `build(spec, classes, size)`. Raises what `build` raises.
    """
    path = storage.join(folder, f"{file_name(spec.name)}.safetensors")
    if not storage.exists(path):
        tensors = first_weights(spec, classes, size, weights)
        storage.write_bytes(path, safetensors.torch.save(tensors))
    return path


def first_weights(
    spec: BackboneSpec, classes: int, size: Size, weights: str
) -> dict[str, torch.Tensor]:
    """The tensors of `build`, with random ones that are the same each time."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return portable(build(spec, classes, size, weights).state_dict())


def portable(tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Copies that safetensors can save."""
    return {
        name: value.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        for name, value in tensors.items()
    }
