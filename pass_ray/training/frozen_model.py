"""A head on a frozen encoder, as it is saved and loaded."""

from collections.abc import Mapping, Sequence

import numpy as np
import safetensors.numpy
from numpy.typing import ArrayLike

from pass_ray.data.feature_store import View
from pass_ray.io.images import resize
from pass_ray.kernels.arrays import as_rgb
from pass_ray.models.affine import Affine
from pass_ray.models.feature_model import IMAGES_AT_ONCE, FeatureModel
from pass_ray.models.model_config import FrozenConfig
from pass_ray.models.model_tensors import encoder_part

FULL_SIZE = View(1)


def frozen_weights(head: Affine, encoder: Mapping[str, np.ndarray]) -> bytes:
    """The safetensors file of a head and its encoder."""
    return safetensors.numpy.save(encoder_part(encoder) | head.tensors("head"))


class FrozenModel(FeatureModel[FrozenConfig]):
    """`predict` gives a probability for each of `classes`."""

    def choose_precision(self) -> str:
        """What to give every worker of a job as its precision."""
        return self._extractor.choose_precision([FULL_SIZE])

    def predict(self, images: Sequence[ArrayLike]) -> np.ndarray:
        """(N, classes) probabilities for N (H, W, 3) uint8 RGB patches of any size."""
        found = [np.empty((0, len(self.classes)), np.float32)]
        for start in range(0, len(images), IMAGES_AT_ONCE):
            chosen = images[start : start + IMAGES_AT_ONCE]
            batch = [resize(as_rgb(image), self.size) for image in chosen]
            found.append(self.from_features(self._extractor.encode(batch, FULL_SIZE)))
        return np.concatenate(found)

    def from_features(self, features: np.ndarray) -> np.ndarray:
        """The same, from the (N, D) vectors that `features` stores with this model's encoder."""
        features = self._extractor.for_learning(np.array(features, np.float32))
        return self.config.operating_point(Affine.load(self._tensors, "head")(features))
