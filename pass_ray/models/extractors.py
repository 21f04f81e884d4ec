"""Patches to feature vectors, by the same code for stored features and for a saved model."""

from collections.abc import Sequence
from functools import cached_property

import cv2
import numpy as np

from pass_ray.data.feature_store import View
from pass_ray.data.patches import scaled
from pass_ray.io.images import Size
from pass_ray.kernels.arrays import as_grey
from pass_ray.kernels.bm3d import denoise
from pass_ray.kernels.mclbp import mclbp
from pass_ray.kernels.seeds import generator
from pass_ray.models.descriptors import Descriptor, EncoderDescriptor, MclbpDescriptor
from pass_ray.models.engine import Engine
from pass_ray.models.network_source import NetworkSource, Weights

_PIXELS_AT_ONCE = 512 * 224 * 224  # A whole number of the engine's batches, at the usual size.
# Orthonormal, so that white noise stays white, with most of the picture in the first channel.
_OPPONENT = (np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]]) / np.sqrt([[3], [2], [6]])).astype(
    np.float32
)


class FeatureExtractor:
    """Computes a descriptor.

    Args:
        descriptor: What to compute.
        tensors: An encoder's weights, or their file. Methods that give no features need none.
        device: "cpu" or "cuda".
        precision: As for `Engine`.
        batch_size: Likewise.
        sample: Likewise.
    """

    def __init__(
        self,
        descriptor: Descriptor,
        tensors: Weights,
        device: str = "cpu",
        precision: str = "auto",
        batch_size: int | None = None,
        sample: Sequence[np.ndarray] = (),
    ) -> None:
        self.descriptor = descriptor
        self._weights = tensors
        self._device = device
        self._precision = precision
        self._batch_size = batch_size
        self._sample = sample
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
        if self.descriptor.denoiser == "builtin":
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
        descriptor = self.descriptor
        if isinstance(descriptor, MclbpDescriptor):
            greys = (self._cleaned(image, view) for image in images)
            return np.stack([mclbp(grey, descriptor.pooling) for grey in greys])
        size = self.input_size(view)
        step = max(_PIXELS_AT_ONCE // (size[0] * size[1]), 1)
        batches = (images[start : start + step] for start in range(0, len(images), step))
        return np.concatenate([self.embed(self.inputs(batch, view, size)) for batch in batches])

    def input_size(self, view: View) -> Size:
        """The size at which an encoder takes patches of `view`. This builds it in torch."""
        assert isinstance(self.descriptor, EncoderDescriptor)
        wanted = scaled((self.descriptor.size,) * 2, view.downsample)
        return self._engine.source.network.input_size(wanted)

    def choose_precision(self, views: Sequence[View]) -> str:
        """What `Engine.choose` gives for these views. MCLBP is always float32."""
        if self._is_mclbp:
            return "float32"
        return self._engine.choose(dict.fromkeys(map(self.input_size, views)))

    def inputs(self, images: Sequence[np.ndarray], view: View, size: Size) -> np.ndarray:
        """The first half of `encode` for an encoder: denoising, and resizing to `input_size`."""
        return np.stack([self._input(image, view, size) for image in images])

    def warm_up(self, inputs: np.ndarray) -> None:
        """Prepare the network for such inputs now, so that `embed` can be timed."""
        self._engine.prepare_for(inputs)

    def embed(self, inputs: np.ndarray) -> np.ndarray:
        """The second half, which alone needs the weights and the device."""
        assert isinstance(self.descriptor, EncoderDescriptor)
        sides = (inputs, inputs[:, :, ::-1])
        turned = [np.rot90(side, turn, (1, 2)) for side in sides for turn in range(4)]
        return np.mean([self._engine(each) for each in turned[: self.descriptor.turns]], axis=0)

    def _cleaned(self, image: np.ndarray, view: View) -> np.ndarray:
        pixels = self.pixels(image)
        return self.denoised(pixels, view.sigma) if view.denoised else pixels

    def _input(self, image: np.ndarray, view: View, size: Size) -> np.ndarray:
        """What the network takes: levels from 0 to 255, which are floats unless they were uint8."""
        assert isinstance(self.descriptor, EncoderDescriptor)
        smoothly = cv2.INTER_CUBIC if size[0] > image.shape[1] else cv2.INTER_AREA
        is_rgb_bytes = image.dtype == np.uint8 and image.ndim == 3
        if is_rgb_bytes and not (view.denoised or self.descriptor.full_precision):
            return cv2.resize(image, size, interpolation=smoothly)
        return 255 * cv2.resize(self._cleaned(image, view), size, interpolation=smoothly)

    def for_learning(self, features: np.ndarray) -> np.ndarray:
        """In place. Square roots make distances between histograms Hellinger distances."""
        return np.sqrt(features, out=features) if self._is_mclbp else features

    @cached_property
    def _engine(self) -> Engine:
        descriptor = self.descriptor
        assert isinstance(descriptor, EncoderDescriptor)
        source = NetworkSource(descriptor.backbone, 0, (descriptor.size,) * 2, self._weights)
        is_full = descriptor.full_precision and self._precision == "auto"
        precision = "full" if is_full else self._precision
        return Engine(source, self._device, precision, self._batch_size, self._sample)
