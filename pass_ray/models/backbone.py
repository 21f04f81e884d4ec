"""A backbone that takes uint8 patches, and building one from its spec."""

from typing import Any

import numpy as np
import torch
from torch import nn

from pass_ray.io.images import Size
from pass_ray.messages import require_extra
from pass_ray.models.backbone_spec import BackboneSpec
from pass_ray.models.timm_backbone import build_timm


class Network(nn.Module):
    """(N, H, W, 3) uint8 in, logits out; or pooled features out, if there are no classes.

    Images must have a size that `input_size` gives. `fixed_size` is the only one, for a backbone
    that takes no other.
    """

    mean: torch.Tensor
    std: torch.Tensor

    def __init__(
        self, backbone: Any, spec: BackboneSpec, size: Size, *, fixed_size: Size | None = None
    ) -> None:
        super().__init__()
        self.backbone: nn.Module = backbone
        self.spec = spec
        self.size = size
        self.classes: int = backbone.num_classes
        self._fixed_size = fixed_size
        # A classifier learns from the whole patch, since its label is that of the whole patch.
        self._crop_fraction = 1.0 if backbone.num_classes else spec.crop_fraction
        for name, values in (("mean", spec.mean), ("std", spec.std)):
            levels = 255 * torch.tensor(values).view(1, 3, 1, 1)
            self.register_buffer(name, levels, persistent=False)
        self.to(memory_format=torch.channels_last)

    def input_size(self, wanted: Size) -> Size:
        """The (width, height) to resize images to, for the backbone to see them at about `wanted`.

        That is `wanted` in whole tokens, or the backbone's only size, plus any margin that an
        encoder crops away.
        """
        width, height = self._fixed_size or self.in_whole_tokens(wanted)
        return round(width / self._crop_fraction), round(height / self._crop_fraction)

    def in_whole_tokens(self, size: Size) -> Size:
        """`size` rounded up, so that a vision transformer need not pad the picture."""
        model = getattr(self.backbone, "encoder", self.backbone)
        token = getattr(getattr(model, "patch_embed", None), "patch_size", None)
        if self.spec.library == "transformers":
            token = self.backbone.patch_size
        height, width = np.broadcast_to(token or 1, 2).tolist()
        return size[0] + -size[0] % width, size[1] + -size[1] % height

    def normalise(self, images: torch.Tensor) -> torch.Tensor:
        """The backbone's (N, 3, H, W) input, channels-last, after an encoder's centre crop."""
        if self._crop_fraction < 1:
            height, width = (round(side * self._crop_fraction) for side in images.shape[1:3])
            top = (images.shape[1] - height) // 2
            left = (images.shape[2] - width) // 2
            images = images[:, top : top + height, left : left + width]
        return (images.permute(0, 3, 1, 2) - self.mean) / self.std

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.backbone(self.normalise(images))

    @torch.inference_mode()
    def outputs(self, images: np.ndarray) -> torch.Tensor:
        """One batch in torch. `Engine` is the fast way, and takes any number of patches."""
        return self.eval()(torch.from_numpy(images).to(self.mean.device))


def build(spec: BackboneSpec, classes: int, size: Size, weights: str = "random") -> Network:
    """Build a classifier, whose head starts at zero, or an encoder.

    Args:
        spec: From `resolve_backbone`, or from a stored model.
        classes: How many, or 0 for an encoder.
        size: The (width, height) of the input. It shapes a ViT's position embedding, so tensors
            saved from one network load only into another of the same `size`.
        weights: "random", which needs no network, "pretrained", or the path of a file.

    Raises:
        InputError: If the weights can't be had, if they differ from the architecture anywhere
            but in the head, or if a classifier can't take `size`.
    """
    size = (int(size[0]), int(size[1]))
    fixed_size = None
    if spec.library == "timm":
        backbone, fixed_size = build_timm(spec, classes, size, weights)
    else:
        require_extra("transformers", "transformers")
        from pass_ray.models.transformers_backbone import build_transformers

        backbone = build_transformers(spec, classes, size, weights)
    _zero_head(backbone, classes)
    return Network(backbone, spec, size, fixed_size=fixed_size)


def _zero_head(backbone: Any, classes: int) -> None:
    """timm's EfficientNet head starts near ±0.5 with few classes, which cripples short runs."""
    heads = backbone.get_classifier()
    for head in heads if isinstance(heads, tuple) else (heads,):
        for layer in head.modules():
            if isinstance(layer, (nn.Linear, nn.Conv2d)) and len(layer.weight) == classes:
                for parameter in layer.parameters():
                    nn.init.zeros_(parameter)
