"""Stitching within a torch batch, where CutMix or MixUp would go."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from pass_ray.kernels.stitch import Stitcher
from pass_ray.settings import SynthSettings


class StitchBatch:
    """Stitches each image with others of its class in the batch, so that labels do not change.

    A class with fewer than `parts` images in the batch gives as many regions as it has, and an
    image that is alone in its class stays as it is. Draws follow `torch.manual_seed`.

    Args:
        method: "slic" for regions made of superpixels, or "rec" for equal rectangles.
        parts: P, the number of donors and regions, from 2 to 256.
        p: The probability that an image is stitched.

    Raises:
        ValueError: If an argument is out of range.
    """

    def __init__(self, method: str = "slic", parts: int = 4, p: float = 1.0) -> None:
        SynthSettings(method=method, parts=parts)  # type: ignore[arg-type]  # It checks both.
        if not 0 <= p <= 1:
            raise ValueError(f"p must be from 0 to 1, not {p}.")
        self.method = method
        self.parts = parts
        self.p = p

    def __call__(
        self, images: Tensor | Sequence[Tensor], labels: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Stitch a batch, given as two arguments or as the pair that `default_collate` makes.

        Args:
            images: (N, 3, H, W), of uint8 or of floats on any scale, on any device.
            labels: (N,) class numbers.

        Returns:
            New images of the same shape, dtype and device, and `labels` itself.

        Raises:
            ValueError: If a shape is wrong, or the images are too small for `parts` regions.
        """
        if labels is None and not isinstance(images, Tensor):
            images, labels = images
        if not isinstance(images, Tensor) or images.ndim != 4 or images.shape[1] != 3:
            raise ValueError("StitchBatch takes images as one tensor of shape (N, 3, H, W).")
        if not isinstance(labels, Tensor) or labels.shape != images.shape[:1]:
            raise ValueError("StitchBatch takes labels as one tensor of N class numbers.")
        rng = np.random.default_rng(torch.randint(2**62, (2,), device="cpu").tolist())
        classes = labels.cpu().numpy()
        guides = _as_uint8(images)
        stitchers: dict[int, Stitcher] = {}  # Each remembers its donors' superpixel counts.
        stitched = images.clone()
        for row in np.flatnonzero(rng.random(len(images)) < self.p).tolist():
            others = np.setdiff1d(np.flatnonzero(classes == classes[row]), row)
            donors = [row, *rng.permutation(others)[: self.parts - 1].tolist()]
            if len(donors) == 1:
                continue
            if len(donors) not in stitchers:
                stitchers[len(donors)] = Stitcher(guides.__getitem__, self.method, len(donors))
            regions = torch.from_numpy(stitchers[len(donors)](donors, rng)[1]).to(images.device)
            choices = regions.long().expand(1, *images.shape[1:])
            stitched[row] = images[donors].gather(0, choices)[0]
        return stitched, labels


def _as_uint8(images: Tensor) -> np.ndarray:
    """(N, H, W, 3) pixels to find superpixels in. Normalised floats are stretched to 0..255."""
    pixels = images.detach()
    if pixels.dtype != torch.uint8 and len(pixels):
        pixels = pixels.float()
        lowest = pixels.min().clamp(max=0)
        highest = pixels.max().clamp(min=1)
        pixels = ((pixels - lowest) * (255 / (highest - lowest))).round()
    return pixels.to(torch.uint8).permute(0, 2, 3, 1).contiguous().cpu().numpy()
