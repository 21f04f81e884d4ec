"""A fine-tuned CNN as it is saved and loaded."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import safetensors.numpy
from numpy.typing import ArrayLike
from scipy.special import log_softmax, logsumexp

from pass_ray.io.images import Size, resize
from pass_ray.kernels.arrays import as_rgb
from pass_ray.kernels.stain import normalise_whole_patch
from pass_ray.models.engine import Engine
from pass_ray.models.model_config import CnnConfig
from pass_ray.models.network_source import NetworkSource

_FLIPS = [(), (1,), (2,), (1, 2)]  # The axes of a batch to reverse.
_PIXELS_AT_ONCE = 16 << 20


def saved_network(config: CnnConfig, weights: bytes) -> NetworkSource:
    tensors = safetensors.numpy.load(weights)
    return NetworkSource(config.backbone, len(config.classes), config.size, tensors)


@dataclass
class CnnModel:
    """`predict` gives a probability for each of `classes`."""

    forward: Callable[[np.ndarray], np.ndarray]
    """The network's logits for (N, H, W, 3) uint8 patches of `size`."""
    config: CnnConfig

    @classmethod
    def from_saved(
        cls,
        config: CnnConfig,
        weights: bytes,
        device: str = "cpu",
        precision: str = "auto",
        batch_size: int | None = None,
    ) -> "CnnModel":
        if precision == "auto" and config.full_precision:
            precision = "full"
        return cls(Engine(saved_network(config, weights), device, precision, batch_size), config)

    @property
    def classes(self) -> list[str]:
        return list(self.config.classes)

    @property
    def size(self) -> Size:
        return self.config.size

    def choose_precision(self) -> str:
        """For a model from `from_saved`: what to give every worker of a job as its precision."""
        assert isinstance(self.forward, Engine)
        return self.forward.choose([self.size])

    def predict(self, images: Sequence[ArrayLike]) -> np.ndarray:
        """(N, classes) probabilities for N (H, W, 3) uint8 RGB patches of any size."""
        return self.config.operating_point(self.logits(images))

    def logits(self, images: Sequence[ArrayLike]) -> np.ndarray:
        """The logarithms of the network's own probabilities, before the operating point."""
        step = max(1, _PIXELS_AT_ONCE // (self.size[0] * self.size[1]))
        normalise = normalise_whole_patch if self.config.stain_normalisation else np.asarray
        flips = _FLIPS if self.config.flip_averaging else _FLIPS[:1]
        found = [np.empty((0, len(self.classes)), np.float32)]
        for start in range(0, len(images), step):
            chosen = images[start : start + step]
            batch = np.stack([normalise(resize(as_rgb(image), self.size)) for image in chosen])
            logs = log_softmax([self.forward(np.flip(batch, axes)) for axes in flips], axis=2)
            found.append(logsumexp(logs, axis=0, b=1 / len(flips)).astype(np.float32))
        return np.concatenate(found)
