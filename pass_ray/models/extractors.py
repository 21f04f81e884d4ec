"""Patches to feature vectors, by the same code for stored features and for a saved model."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import cv2
import numpy as np

from pass_ray.data.feature_store import View
from pass_ray.data.patches import scaled
from pass_ray.kernels.arrays import as_grey
from pass_ray.kernels.bm3d import denoise
from pass_ray.kernels.mclbp import mclbp
from pass_ray.kernels.seeds import generator
from pass_ray.models.descriptors import Descriptor, EncoderDescriptor, MclbpDescriptor

# Orthonormal, so that white noise stays white, with most of the picture in the first channel.
_OPPONENT = (np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]]) / np.sqrt([[3], [2], [6]])).astype(
    np.float32
)


class FeatureExtractor:
    """Computes a descriptor.

    Args:
        descriptor: What to compute.
        tensors: An encoder's weights. Methods that give no features need none.
        device: "cpu" or "cuda".
        precision: As for `Engine`.
        batch_size: Likewise.
    """

    def __init__(
        self,
        descriptor: Descriptor,
        tensors: dict[str, np.ndarray],
        device: str = "cpu",
        precision: str = "auto",
        batch_size: int | None = None,
    ) -> None:
        self._descriptor = descriptor
        self._tensors = tensors
        self._device = device
        self._is_mclbp = isinstance(descriptor, MclbpDescriptor)

    def pixels(self, image: np.ndarray) -> np.ndarray:
        """What the descriptor sees, as floats from 0 to 1: grey for MCLBP, RGB for an encoder."""
        if self._is_mclbp:
            return as_grey(image)
        if image.ndim == 2:
            return np.dstack([as_grey(image)] * 3)
        return image / np.float32(255) if image.dtype == np.uint8 else image.astype(np.float32)

    def noisy(self, pixels: np.ndarray, view: View, seed: int, name: str) -> np.ndarray:
        """Unclipped. The noise depends on the seed, the patch's id, the scale and σ alone."""
        if not view.sigma:
            return pixels
        rng = generator(seed, name, view.downsample, float(view.sigma))
        return pixels + np.float32(view.sigma) * rng.standard_normal(pixels.shape, np.float32)

    def denoised(self, pixels: np.ndarray, sigma: float) -> np.ndarray:
        if pixels.ndim == 3:
            channels = np.moveaxis(pixels @ _OPPONENT.T, 2, 0)
            return np.dstack([self.denoised(channel, sigma) for channel in channels]) @ _OPPONENT
        if self._descriptor.denoiser == "builtin":
            return denoise(pixels, sigma)
        import bm3d

        return bm3d.bm3d(pixels, sigma).astype(np.float32) if np.ptp(pixels) else pixels

    def encode(self, images: Sequence[np.ndarray], view: View = View(1)) -> np.ndarray:
        """The features that a job stores for these patches.

        Args:
            images: One or more grey or RGB patches, each `view.downsample` times smaller than
                full size: uint8, or floats from 0 to 1. Any noise is already in them.
            view: Their scale, and whether noise of `view.sigma` is to be removed.

        Returns:
            An (N, D) float32 array.
        """
        descriptor = self._descriptor
        if isinstance(descriptor, MclbpDescriptor):
            greys = (self._cleaned(image, view) for image in images)
            return np.stack([mclbp(grey, descriptor.pooling) for grey in greys])
        size = self._encoder.input_size(scaled((descriptor.size,) * 2, view.downsample))
        step, found = self._encoder.batch_size(size), []
        for start in range(0, len(images), step):
            batch = np.stack([self._input(image, view, size) for image in images[start:][:step]])
            turned = (
                np.ascontiguousarray(np.rot90(batch[:, :, :: 1 - 2 * (turn // 4)], turn, (1, 2)))
                for turn in range(descriptor.turns)
            )
            found.append(np.mean([self._encoder.outputs(each).cpu().numpy() for each in turned], 0))
        return np.concatenate(found)

    __call__ = encode

    def _cleaned(self, image: np.ndarray, view: View) -> np.ndarray:
        pixels = self.pixels(image)
        return self.denoised(pixels, view.sigma) if view.denoised else pixels

    def _input(self, image: np.ndarray, view: View, size: tuple[int, int]) -> np.ndarray:
        """What the network takes: levels from 0 to 255, which are floats unless they were uint8."""
        assert isinstance(self._descriptor, EncoderDescriptor)
        smoothly = cv2.INTER_CUBIC if size[0] > image.shape[1] else cv2.INTER_AREA
        is_rgb_bytes = image.dtype == np.uint8 and image.ndim == 3
        if is_rgb_bytes and not (view.denoised or self._descriptor.full_precision):
            return cv2.resize(image, size, interpolation=smoothly)
        return 255 * cv2.resize(self._cleaned(image, view), size, interpolation=smoothly)

    def for_learning(self, features: np.ndarray) -> np.ndarray:
        """In place. Square roots make distances between histograms Hellinger distances."""
        return np.sqrt(features, out=features) if self._is_mclbp else features

    @cached_property
    def _encoder(self) -> Any:
        import torch

        from pass_ray.models.backbone import build

        assert isinstance(self._descriptor, EncoderDescriptor)
        network = build(self._descriptor.backbone, 0, (self._descriptor.size,) * 2)
        network.load_state_dict(
            {name: torch.tensor(value) for name, value in self._tensors.items()}
        )
        return network.to(self._device)
