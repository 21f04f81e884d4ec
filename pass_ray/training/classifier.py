"""A fine-tuned CNN as it is saved and loaded."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import safetensors.torch
from numpy.typing import ArrayLike
from scipy.special import log_softmax, logsumexp

from pass_ray.io.images import Size, resize
from pass_ray.kernels.arrays import as_rgb
from pass_ray.models.backbone import Network, build
from pass_ray.models.model_config import CnnConfig
from pass_ray.training.recipes import STAIN_NORMALISERS

_FLIPS = [(), (1,), (2,), (1, 2)]  # The axes of a batch to reverse.


@dataclass
class CnnModel:
    """`predict` gives a probability for each of `classes`."""

    network: Network
    config: CnnConfig

    @classmethod
    def from_saved(cls, config: CnnConfig, weights: bytes, device: str) -> "CnnModel":
        network = build(config.backbone, len(config.classes), config.size)
        network.load_state_dict(safetensors.torch.load(weights))
        return cls(network.to(device), config)

    @property
    def classes(self) -> list[str]:
        return list(self.config.classes)

    @property
    def size(self) -> Size:
        return self.config.size

    def predict(self, images: Sequence[ArrayLike]) -> np.ndarray:
        """(N, classes) probabilities for N (H, W, 3) uint8 RGB patches of any size."""
        return self.config.operating_point(self.logits(images))

    def logits(self, images: Sequence[ArrayLike]) -> np.ndarray:
        """The logarithms of the network's own probabilities, before the operating point."""
        step = self.network.batch_size(self.size)
        normalise = STAIN_NORMALISERS[self.config.stain_normalisation]
        flips = _FLIPS if self.config.flip_averaging else _FLIPS[:1]
        found = [np.empty((0, len(self.classes)), np.float32)]
        for start in range(0, len(images), step):
            chosen = images[start : start + step]
            batch = np.stack([normalise(resize(as_rgb(image), self.size)) for image in chosen])
            outputs = [self.network.outputs(np.flip(batch, axes).copy()) for axes in flips]
            logs = log_softmax([output.cpu().numpy() for output in outputs], axis=2)
            found.append(logsumexp(logs, axis=0, b=1 / len(flips)).astype(np.float32))
        return np.concatenate(found)
