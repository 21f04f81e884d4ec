"""First weights, fetched by the driver so that workers need neither the hub nor the user's file."""

import safetensors.torch
import torch

from pass_ray.io import storage
from pass_ray.io.images import Size
from pass_ray.io.names import file_name
from pass_ray.models.learner import portable
from pass_ray.models.network import build


def stage_weights(backbone: str, classes: int, size: Size, weights: str, folder: str) -> str:
    """Check that the network can be built, and return the file of its weights."""
    path = storage.join(folder, f"{file_name(backbone)}.safetensors")
    if not storage.exists(path):
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            network = build(backbone, classes, size, weights)
        storage.write_bytes(path, safetensors.torch.save(portable(network.state_dict())))
    return path
