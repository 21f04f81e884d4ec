"""Building a timm model from its spec, for an input size."""

import inspect
from typing import Any

import timm
import torch
from torch import nn

from pass_ray.io.images import Size
from pass_ray.messages import require
from pass_ray.models.backbone_spec import BackboneSpec
from pass_ray.models.timm_weights import create_with_weights

# A config may be anyone's, so it can't set what we set, or make timm read a file.
_RESERVED = ("pretrained", "checkpoint_path", "cache_dir", "num_classes", "features_only")
_SIZING = ("img_size", "dynamic_img_size", "dynamic_img_pad", "in_chans")


class ClassAndMeanToken(nn.Module):
    """A timm ViT whose features are its class token joined to its mean patch token."""

    def __init__(self, encoder: Any, classes: int) -> None:
        super().__init__()
        self.encoder = encoder
        self.num_classes = classes
        self.head = nn.Linear(2 * encoder.num_features, classes) if classes else nn.Identity()

    def get_classifier(self) -> nn.Module:
        return self.head

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        tokens = self.encoder.forward_features(inputs)
        patches = tokens[:, self.encoder.num_prefix_tokens :]  # Not the register tokens.
        return self.head(torch.cat([tokens[:, 0], patches.mean(1)], 1))


class InnerLayers(nn.Module):
    """A timm model whose features join the pooled outputs of `spec.layers`. Later ones are cut."""

    num_classes = 0

    def __init__(self, encoder: Any, spec: BackboneSpec) -> None:
        super().__init__()
        require(
            hasattr(encoder, "prune_intermediate_layers") and hasattr(encoder, "feature_info"),
            f"timm can't give the inner layers of {spec.name}. Leave out --layers.",
        )
        count = len(encoder.feature_info)
        require(
            spec.layers[0] >= 1 and spec.layers[-1] <= count,
            f"--layers takes numbers from 1 to {count} for {spec.name}.",
        )
        self._indices = [number - 1 for number in spec.layers]
        self._has_class_token = getattr(encoder, "cls_token", None) is not None and (
            "return_prefix_tokens" in inspect.signature(encoder.forward_intermediates).parameters
        )
        encoder.prune_intermediate_layers(self._indices)
        self.encoder = encoder

    def get_classifier(self) -> nn.Module:
        return nn.Identity()

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        options = {"indices": self._indices, "stop_early": True, "intermediates_only": True}
        if not self._has_class_token:
            maps = self.encoder.forward_intermediates(inputs, **options)
            return torch.cat([each.mean((2, 3)) for each in maps], 1)
        blocks = self.encoder.forward_intermediates(
            inputs, norm=True, return_prefix_tokens=True, output_fmt="NLC", **options
        )
        pooled = [torch.cat([prefix[:, 0], patches.mean(1)], 1) for patches, prefix in blocks]
        return torch.cat(pooled, 1)


def build_timm(
    spec: BackboneSpec, classes: int, size: Size, weights: str
) -> tuple[nn.Module, Size | None]:
    """The model, and the one input size that it takes, or None if it takes any."""
    require(
        ":" not in spec.architecture and timm.is_model(spec.architecture),
        f"{spec.name} needs {spec.architecture}, which this version of timm lacks.",
    )
    joined = spec.pooling == "class+mean"
    options = {**_arguments(spec), "num_classes": 0 if joined else classes}
    sizing, fixed_size = _sizing(spec, options, size, encoder=not classes)
    model = create_with_weights(spec, options | sizing, weights)
    if spec.layers:
        require(not classes, "--layers is for a frozen encoder, and not for fine-tuning.")
        return InnerLayers(model, spec), fixed_size
    require(
        not joined or getattr(model, "cls_token", None) is not None,
        f"{spec.name} has no class token, so it can't be pooled as class+mean.",
    )
    return ClassAndMeanToken(model, classes) if joined else model, fixed_size


def _arguments(spec: BackboneSpec) -> dict[str, Any]:
    arguments = {
        key: value
        for key, value in spec.arguments.items()
        if not key.startswith(_RESERVED) and key not in _SIZING
    }
    if arguments.get("global_pool") == "":  # Some configs ask for every token; we need one vector.
        del arguments["global_pool"]
    if layer := arguments.get("mlp_layer"):
        require(hasattr(timm.layers, layer), f"timm has no layer named {layer!r}.")
        arguments["mlp_layer"] = getattr(timm.layers, layer)
    return arguments


def _sizing(
    spec: BackboneSpec, options: dict[str, Any], size: Size, encoder: bool
) -> tuple[dict[str, Any], Size | None]:
    """timm's arguments for `size`, and the one size that the model then takes, if any."""
    config = timm.get_pretrained_cfg(spec.architecture)
    if not (config and config.fixed_input_size):
        return {}, None
    dynamic = {"img_size": size[::-1], "dynamic_img_size": True, "dynamic_img_pad": True}
    if encoder and _takes_any_size(spec, options | dynamic):  # An encoder sees all scales.
        return dynamic, None
    if size == spec.input_size or _runs_at(spec, options, size):
        return {"img_size": size[::-1]}, size
    width, height = spec.input_size
    require(
        encoder,
        f"{spec.name} can't take {size[0]} x {size[1]} px. It was made for {width} x {height}, "
        f"so try --size {width}.",
    )
    return {"img_size": (height, width)}, spec.input_size


def _takes_any_size(spec: BackboneSpec, options: dict[str, Any]) -> bool:
    try:
        with torch.random.fork_rng(devices=[]), torch.device("meta"):
            model = timm.create_model(spec.architecture, **options)
    except (TypeError, AssertionError, RuntimeError, ValueError):
        return False
    return bool(getattr(model, "dynamic_img_size", False))


def _runs_at(spec: BackboneSpec, options: dict[str, Any], size: Size) -> bool:
    """Windows and pooling must divide the size, by rules that timm checks only as it runs."""
    options = {**options, "img_size": size[::-1]}
    # Shapes alone are free, but a few architectures need values even to be built.
    for device in ("meta", "cpu"):
        try:
            with torch.random.fork_rng(devices=[]), torch.device(device), torch.no_grad():
                model = timm.create_model(spec.architecture, **options)
                model.eval()(torch.zeros(1, 3, *size[::-1]))
        except (TypeError, AssertionError, RuntimeError, ValueError):
            continue
        return True
    return False
