"""Reading someone else's weights file, and refusing one that does not fit its network."""

from collections.abc import Iterable

import timm
import torch

from pass_ray.io import storage
from pass_ray.io.cache import local_copy
from pass_ray.messages import InputError, counted, name_some, require

Tensors = dict[str, torch.Tensor]

# What DDP, torch.compile, Lightning, DINO and our own models put before each tensor's name.
_WRAPPERS = ("module.", "_orig_mod.", "model.", "backbone.", "encoder.")
# A file may hold heads, and what only pretraining uses, though the network has no place for them.
_HEADS = ("head.", "head_dist.", "fc.", "classifier.", "dino_head.", "ibot_head.", "AuxLogits.")
_PRETRAINING = ("mask_token", "masked_embed")


def read_checkpoint(name: str, path: str) -> Tensors:
    """The tensors of a safetensors or torch file for the backbone `name`, out of their wrappers.

    No code in the file is run. Raises InputError if it can't be read.
    """
    failure = f"Can't get {name} with {path} weights"
    require(storage.info(storage.absolute(path)).is_file, f"{failure}: there is no such file.")
    try:
        found = timm.models.load_state_dict(local_copy(path))
    except Exception as error:  # safetensors, pickle and torch each raise their own kinds.
        raise InputError(
            f"{failure}: it is not a whole safetensors file, or a torch file of plain tensors "
            f"({type(error).__name__})."
        ) from None
    for key in ("teacher", "encoder"):
        if isinstance(found.get(key), dict):
            found = found[key]
    tensors = {key: value for key, value in found.items() if isinstance(value, torch.Tensor)}
    require(tensors, f"{failure}: it holds no tensors.")
    return _unwrapped(tensors)


def _unwrapped(tensors: Tensors) -> Tensors:
    body = [key for key in tensors if not key.startswith(_HEADS)]
    for wrapper in _WRAPPERS:
        if body and all(key.startswith(wrapper) for key in body):
            return _unwrapped({key.removeprefix(wrapper): tensors[key] for key in tensors})
    return tensors


def require_fit(
    name: str,
    weights: str,
    missing: Iterable[str],
    unused: Iterable[str],
    misshapen: Iterable[str],
) -> None:
    """Raise InputError naming the tensors that differ, other than a head that goes unused."""
    spare = [key for key in unused if not key.startswith(_HEADS) and not key.endswith(_PRETRAINING)]
    faults = {
        "missing from the weights": list(missing),
        "that the network has no place for": spare,
        "of another shape": list(misshapen),
    }
    lines = [
        f"  {counted(len(keys), 'tensor')} {fault}: {name_some(sorted(keys), 3)}"
        for fault, keys in faults.items()
        if keys
    ]
    require(
        not lines,
        "\n".join(
            [
                f"Can't get {name} with {weights} weights, which are those of another network:",
                *lines,
                "Name the preset or architecture that they were made for.",
            ]
        ),
    )
