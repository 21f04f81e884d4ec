"""A timm backbone that takes uint8 patches: building it, and where its first weights come from."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import timm
import torch
from torch import nn

from pass_ray.io.cache import local_copy
from pass_ray.io.images import Size
from pass_ray.messages import InputError, require

_CLASSIC_WEIGHTS = {"resnet50": "resnet50.tv_in1k"}  # The paper's, not timm's later default.


class Network(nn.Module):
    """(N, H, W, 3) uint8 in, logits out; or pooled features out, if there are no classes."""

    mean: torch.Tensor
    std: torch.Tensor

    def __init__(self, backbone: nn.Module, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.backbone, self.normalisation = backbone, {"mean": list(mean), "std": list(std)}
        for name, values in self.normalisation.items():
            self.register_buffer(
                name, 255 * torch.tensor(values).view(1, 3, 1, 1), persistent=False
            )
        self.to(memory_format=torch.channels_last)

    def batch_size(self, size: Size) -> int:
        """For inference: what stays in a CPU's cache, or what fills a GPU."""
        return max(1, (1 << (24 if self.mean.is_cuda else 19)) // (size[0] * size[1]))

    def in_whole_tokens(self, size: Size) -> Size:
        """`size` rounded up, so that a vision transformer need not pad the picture."""
        token = getattr(getattr(self.backbone, "patch_embed", None), "patch_size", None)
        height, width = np.broadcast_to(token or 1, 2).tolist()
        return size[0] + -size[0] % width, size[1] + -size[1] % height

    def normalise(self, images: torch.Tensor) -> torch.Tensor:
        return (images.permute(0, 3, 1, 2) - self.mean) / self.std  # Channels-last as it comes.

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.backbone(self.normalise(images))

    @torch.inference_mode()
    def outputs(self, images: np.ndarray) -> torch.Tensor:
        """In full precision, so that a patch's result does not depend on its batch."""
        return self.eval()(torch.from_numpy(images).to(self.mean.device))

    def probabilities(self, images: np.ndarray, flip_averaging: bool) -> np.ndarray:
        flips = [(), (1,), (2,), (1, 2)] if flip_averaging else [()]
        views = [self.outputs(np.flip(images, axes).copy()).softmax(1) for axes in flips]
        return torch.stack(views).mean(0).cpu().numpy()


def build(name: str, classes: int, size: Size, weights: str = "random") -> Network:
    """`weights` is "random", "pretrained", or a file. The head always starts at zero."""
    name = _CLASSIC_WEIGHTS.get(name, name)
    require(
        ":" not in name and timm.is_model(name),
        f"timm has no model named {name!r}. Try efficientnet_b0 or resnet50.",
    )
    try:
        config = timm.get_pretrained_cfg(name)
    except RuntimeError as error:
        raise InputError(f"timm has no such weights: {error}") from None
    options: dict[str, Any] = {"img_size": size[::-1]} if config and config.fixed_input_size else {}
    if options and not classes:
        options["dynamic_img_size"] = options["dynamic_img_pad"] = (
            True  # An encoder sees all scales.
        )
    if weights not in ("random", "pretrained"):
        options["pretrained_cfg_overlay"] = {"file": local_copy(weights), "custom_load": False}
    try:
        backbone = timm.create_model(name, weights != "random", num_classes=classes, **options)
        if "pretrained_cfg_overlay" in options:
            _require_covers(options["pretrained_cfg_overlay"]["file"], backbone)
    except Exception as error:  # The hub, its HTTP client and torch each raise their own kinds.
        raise InputError(
            f"Can't get {name} with {weights} weights: {str(error)[:300]}\nWithout a network, "
            "give --weights a file for this backbone that you have downloaded elsewhere."
        ) from None
    _zero_head(backbone, classes)
    statistics: Any = backbone.pretrained_cfg
    return Network(backbone, statistics["mean"], statistics["std"])


def _require_covers(file: str, backbone: nn.Module) -> None:
    """timm loads loosely when it drops a head, so another model's file could load nothing."""
    offered = timm.models.load_state_dict(file)
    names = [name for name, _ in backbone.named_parameters()]
    missing = [name for name in names if name not in offered]
    if len(missing) > 4:
        raise ValueError(f"the file lacks {len(missing)} of the model's {len(names)} tensors")


def _zero_head(backbone: Any, classes: int) -> None:
    """timm's EfficientNet head starts near ±0.5 with few classes, which cripples short runs."""
    heads = backbone.get_classifier()
    for head in heads if isinstance(heads, tuple) else (heads,):
        for layer in head.modules():
            if isinstance(layer, (nn.Linear, nn.Conv2d)) and len(layer.weight) == classes:
                for parameter in layer.parameters():
                    nn.init.zeros_(parameter)
