"""Patches to feature vectors, by the same code for a study and for a saved detector."""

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
    """Computes a `descriptor`. For an encoder, `tensors` are its weights."""

    def __init__(
        self, descriptor: Descriptor, tensors: dict[str, np.ndarray], device: str = "cpu"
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

    def __call__(self, images: Sequence[np.ndarray], view: View) -> np.ndarray:
        """(N, D) float32 features for one or more results of `pixels` or `noisy`."""
        if view.denoised:
            images = [self.denoised(image, view.sigma) for image in images]
        if isinstance(self._descriptor, MclbpDescriptor):
            return np.stack([mclbp(image, self._descriptor.pooling) for image in images])
        size = self._encoder.input_size(scaled((self._descriptor.size,) * 2, view.downsample))
        step, found = self._encoder.batch_size(size), []
        for start in range(0, len(images), step):
            smoothly = cv2.INTER_CUBIC if size[0] > images[0].shape[1] else cv2.INTER_AREA
            batch = [
                cv2.resize(image, size, interpolation=smoothly)
                for image in images[start : start + step]
            ]
            found.append(self._encoder.outputs(255 * np.stack(batch)).cpu().numpy())
        return np.concatenate(found)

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
