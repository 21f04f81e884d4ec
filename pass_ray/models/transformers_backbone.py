"""Building a transformers vision model from its spec. No code from the hub is run."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import transformers
from torch import nn

from pass_ray.io.images import Size
from pass_ray.messages import InputError, require
from pass_ray.models import hub
from pass_ray.models.backbone_spec import BackboneSpec
from pass_ray.models.checkpoints import read_checkpoint, require_fit


class TransformersBackbone(nn.Module):
    """Gives logits or features as a timm model does: from the class token, if there is one."""

    def __init__(self, encoder: Any, pooling: str, classes: int, size: Size) -> None:
        super().__init__()
        self.encoder = encoder
        self.num_classes = classes
        self.patch_size = getattr(encoder.config, "patch_size", None)
        self._pooling = pooling
        self._has_class_token = _has_class_token(encoder)
        if self._has_class_token and hasattr(encoder, "pooler"):
            encoder.pooler = None
        for name, parameter in encoder.named_parameters():
            if name.endswith("mask_token"):  # It gets no gradient, and DDP would wait for one.
                parameter.requires_grad = False
        fixed_size = "interpolate_pos_encoding" in inspect.signature(encoder.forward).parameters
        self._options = {"interpolate_pos_encoding": True} if fixed_size else {}
        with torch.no_grad():
            width = self.eval()._features(torch.zeros(1, 3, *size[::-1])).shape[1]
        self.head = nn.Linear(width, classes) if classes else nn.Identity()
        self.train()

    def get_classifier(self) -> nn.Module:
        return self.head

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.head(self._features(inputs))

    def _features(self, inputs: torch.Tensor) -> torch.Tensor:
        outputs = self.encoder(pixel_values=inputs, return_dict=True, **self._options)
        if not self._has_class_token:
            return outputs.pooler_output.flatten(1)
        tokens = outputs.last_hidden_state
        if self._pooling == "default":
            return tokens[:, 0]
        patches = tokens[:, 1 + getattr(self.encoder.config, "num_register_tokens", 0) :]
        return torch.cat([tokens[:, 0], patches.mean(1)], 1)


def build_transformers(spec: BackboneSpec, classes: int, size: Size, weights: str) -> nn.Module:
    """`weights` is "random", "pretrained", or a file."""
    require(
        spec.architecture in transformers.CONFIG_MAPPING and "auto_map" not in spec.arguments,
        f"{spec.name} needs code that transformers lacks, and pass-ray runs none from a model.",
    )
    arguments = hub.without_runtime_keys(spec.arguments)
    try:
        config = transformers.CONFIG_MAPPING[spec.architecture].from_dict(arguments)
    except Exception as error:  # transformers and its field validators raise their own kinds.
        raise InputError(f"The config of {spec.name} is not valid: {error}") from None
    model_class: Any = transformers.MODEL_MAPPING.get(type(config), None)
    require(
        getattr(model_class, "main_input_name", None) == "pixel_values",
        f"{spec.name} is a {spec.architecture} model, which is not an image encoder.",
    )
    if weights == "random":
        encoder = model_class(config)
    else:
        encoder = _loaded(model_class, config, spec, weights)
    try:
        return TransformersBackbone(encoder, spec.pooling, classes, size)
    except (AttributeError, RuntimeError, ValueError) as error:
        raise InputError(
            f"{spec.name} gives no pooled features for {size[0]} x {size[1]} px: {error}"
        ) from None


def _loaded(model_class: Any, config: Any, spec: BackboneSpec, weights: str) -> Any:
    options = {
        "config": config,
        "dtype": torch.float32,
        "output_loading_info": True,
        "ignore_mismatched_sizes": True,  # So that they are reported to us.
    }
    with _quietly():
        if weights != "pretrained":
            tensors = read_checkpoint(spec.name, weights)
            encoder, report = model_class.from_pretrained(None, state_dict=tensors, **options)
        elif spec.source.startswith(hub.FOLDER):
            folder = spec.source.removeprefix(hub.FOLDER)
            try:
                encoder, report = model_class.from_pretrained(folder, **options)
            except Exception as error:  # transformers, safetensors and torch raise their own kinds.
                raise InputError(f"Can't get {spec.name}: {str(error)[:300]}") from None
        else:
            repository, revision = hub.repository_and_revision(spec.source)
            with hub.explaining_downloads(spec.name, spec.source):
                encoder, report = model_class.from_pretrained(
                    repository, revision=revision or "main", **options
                )
    unneeded = ("pooler.", "embeddings.mask_token") if _has_class_token(encoder) else ()
    missing = [key for key in report["missing_keys"] if not key.startswith(unneeded)]
    misshapen = [key for key, *_ in report["mismatched_keys"]]
    require_fit(spec.name, weights, missing, report["unexpected_keys"], misshapen)
    return encoder


def _has_class_token(encoder: nn.Module) -> bool:
    names = (name for name, _ in encoder.named_parameters())
    return any(name.endswith(("cls_token", "class_embedding")) for name in names)


@contextmanager
def _quietly() -> Iterator[None]:
    """Hide transformers' progress bar and its table of what differs, which we report ourselves."""
    log = transformers.utils.logging
    verbosity = log.get_verbosity()
    had_bar = log.is_progress_bar_enabled()
    log.set_verbosity_error()
    log.disable_progress_bar()
    try:
        yield
    finally:
        log.set_verbosity(verbosity)
        if had_bar:
            log.enable_progress_bar()
