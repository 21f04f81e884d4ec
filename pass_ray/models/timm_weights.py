"""Creating a timm model with its weights, loaded strictly outside the head."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import timm
from torch import nn
from torch.nn.modules.module import register_module_module_registration_hook

from pass_ray.io import storage
from pass_ray.messages import InputError, require
from pass_ray.models.backbone_spec import BackboneSpec
from pass_ray.models.checkpoints import Tensors, read_checkpoint, require_fit
from pass_ray.models.hub import explaining_downloads
from pass_ray.models.weight_files import FOLDER, HUB

_WEIGHTS_SUFFIXES = (".safetensors", ".bin", ".pth", ".pt")  # In order of preference.


def create_with_weights(spec: BackboneSpec, options: dict[str, Any], weights: str) -> nn.Module:
    """`options` are timm's, and `weights` is "random", "pretrained", or a file."""
    if weights == "random":
        return timm.create_model(spec.architecture, **options)
    if weights != "pretrained":
        tensors = read_checkpoint(spec.name, weights)
    elif spec.source.startswith(FOLDER):
        tensors = read_checkpoint(spec.name, _weights_in(spec.source.removeprefix(FOLDER)))
    else:
        with explaining_downloads(spec.name, spec.source):
            if not spec.source:
                return timm.create_model(spec.architecture, pretrained=True, **options)
            tensors = timm.models.load_state_dict_from_hf(spec.source.removeprefix(HUB))
    return _create_loaded(spec, options, tensors, weights)


def _weights_in(folder: str) -> str:
    names = storage.list_files(folder, recursive=False)
    for suffix in _WEIGHTS_SUFFIXES:
        if found := [name for name in names if name.endswith(suffix)]:
            require(len(found) == 1, f"{folder} has several weights files. Give --weights one.")
            return storage.join(folder, found[0])
    raise InputError(f"{folder} has no weights file, such as model.safetensors.")


def _create_loaded(
    spec: BackboneSpec, options: dict[str, Any], tensors: Tensors, weights: str
) -> Any:
    """timm renames old tensors and resizes position embeddings, so it has to do the loading."""
    offered_shapes = {key: value.shape for key, value in tensors.items()}
    overlay = {
        "state_dict": tensors,
        "custom_load": False,
        "input_size": (3, *spec.input_size[::-1]),
        "num_classes": -1,  # No model has this many, so the file's head is always dropped.
    }
    with _recording_loads() as loads:
        try:
            model: Any = timm.create_model(
                spec.architecture, pretrained=True, pretrained_cfg_overlay=overlay, **options
            )
        except Exception as error:  # Each architecture's converter raises its own kinds.
            missing, unused = _names_that_differ(spec, options, set(offered_shapes))
            misshapen = re.findall(r"mismatch for (\S+):", str(error))
            require_fit(spec.name, weights, missing, unused, misshapen)
            raise InputError(
                f"Can't get {spec.name} with {weights} weights, which seem to be those of "
                f"another network: {str(error)[:300]}"
            ) from None
    head = _head_prefixes(model)
    missing = [key for key in loads[model].missing_keys if not key.startswith(head)]
    unused = [key for key in loads[model].unexpected_keys if not key.startswith(head)]
    # timm would also resample the token projection, which makes another model of it.
    resampled = [
        key
        for key, value in model.state_dict().items()
        if key.endswith("patch_embed.proj.weight")
        and offered_shapes.get(key, value.shape).numel() != value.numel()
    ]
    require_fit(spec.name, weights, missing, unused, resampled)
    model.pretrained_cfg.pop("state_dict", None)  # It would keep a second copy of the weights.
    return model


def _names_that_differ(
    spec: BackboneSpec, options: dict[str, Any], offered: set[str]
) -> tuple[list[str], list[str]]:
    """The tensors missing from a file that timm gave up on, and those that it has too many."""
    headless: dict[str, Any] = {**options, "num_classes": 0}
    needed = set(timm.create_model(spec.architecture, **headless).state_dict())
    return sorted(needed - offered), sorted(offered - needed)


@contextmanager
def _recording_loads() -> Iterator[dict[nn.Module, Any]]:
    """What `load_state_dict` returns for each module made meanwhile, which timm only logs."""
    loads: dict[nn.Module, Any] = {}
    with ExitStack() as hooks:

        def watch(parent: nn.Module, name: str, child: nn.Module) -> None:
            hooks.enter_context(parent.register_load_state_dict_post_hook(loads.__setitem__))

        hooks.enter_context(register_module_module_registration_hook(watch))
        yield loads


def _head_prefixes(model: Any) -> tuple[str, ...]:
    heads = model.get_classifier()
    heads = heads if isinstance(heads, tuple) else (heads,)
    names = [name for name, module in model.named_modules() if module in heads]
    listed = model.pretrained_cfg.get("classifier") or ()
    names += [listed] if isinstance(listed, str) else listed
    return tuple(f"{name}." for name in names)
