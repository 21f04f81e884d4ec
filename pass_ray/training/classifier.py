"""A fine-tuned CNN as it is saved and loaded."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import safetensors.torch
from numpy.typing import ArrayLike

from pass_ray.io.images import Size, resize
from pass_ray.kernels.arrays import as_rgb
from pass_ray.kernels.stain import normalise_stain
from pass_ray.models.backbone import Network, build


@dataclass
class CnnModel:
    """`predict` gives a probability for each of `classes`."""

    network: Network
    card: dict[str, Any]

    @classmethod
    def from_saved(cls, card: dict[str, Any], weights: bytes, device: str) -> "CnnModel":
        backbone = build(card["backbone"], len(card["classes"]), tuple(card["size"])).backbone
        network = Network(backbone, card["mean"], card["std"])
        network.load_state_dict(safetensors.torch.load(weights))
        return cls(network.to(device), card)

    @property
    def classes(self) -> list[str]:
        return list(self.card["classes"])

    @property
    def size(self) -> Size:
        return self.card["size"][0], self.card["size"][1]

    def predict(self, images: Sequence[ArrayLike]) -> np.ndarray:
        """(N, classes) probabilities for N (H, W, 3) uint8 RGB patches of any size."""
        step = self.network.batch_size(self.size)
        found = [np.empty((0, len(self.classes)), np.float32)]
        for start in range(0, len(images), step):
            batch = [resize(as_rgb(image), self.size) for image in images[start : start + step]]
            if self.card["stain_normalisation"]:
                batch = list(map(normalise_stain, batch))
            found.append(self.network.probabilities(np.stack(batch), self.card["flip_averaging"]))
        return np.concatenate(found)
