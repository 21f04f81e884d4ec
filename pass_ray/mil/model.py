"""A saved `mil` model: tiles to points, and a slide's points to its class."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pass_ray.data.feature_store import View
from pass_ray.data.patches import scaled
from pass_ray.io.images import resize
from pass_ray.messages import require
from pass_ray.mil.attention import GatedAttention
from pass_ray.mil.discriminant import Discriminant
from pass_ray.mil.heads import Head
from pass_ray.models.affine import Affine
from pass_ray.models.feature_model import IMAGES_AT_ONCE, FeatureModel
from pass_ray.models.model_config import MilConfig

Aggregator = Discriminant | GatedAttention


class BagScores(NamedTuple):
    """What a model makes of one slide."""

    probabilities: np.ndarray
    """For each class, as if all were equally common. The likeliest is the call."""
    shown: int
    """The class that the tiles' values are for: the likeliest, but never a healthy one."""
    attention: np.ndarray
    """Each tile's weight. They sum to 1."""
    tile_scores: np.ndarray
    """Higher for tiles that are more like that class. They are not probabilities."""


class BagClassifier(NamedTuple):
    """All that is fitted, which needs NumPy alone."""

    projection: Affine
    aggregator: Aggregator
    head: Head
    sought: np.ndarray
    """The numbers of the classes whose tiles are looked for."""

    def score(self, points: np.ndarray) -> BagScores:
        probabilities = self.head(self.aggregator.statistics(points))
        shown = int(self.sought[probabilities[self.sought].argmax()])
        attention = self.aggregator.attention(points)[:, shown]
        return BagScores(
            probabilities, shown, attention, self.aggregator.tile_scores(points)[:, shown]
        )

    def tensors(self) -> dict[str, np.ndarray]:
        tensors = {
            **self.projection.tensors("projection"),
            **self.aggregator.tensors(),
            "head/weights": self.head.weights,
            "head/offsets": self.head.offsets,
            "sought": self.sought,
        }
        return {name: np.ascontiguousarray(value) for name, value in tensors.items()}

    @classmethod
    def load(cls, config: MilConfig, tensors: Mapping[str, np.ndarray]) -> "BagClassifier":
        is_attention = config.aggregator == "attention"
        return cls(
            Affine.load(tensors, "projection"),
            GatedAttention.load(tensors) if is_attention else Discriminant.load(tensors),
            Head(tensors["head/weights"], tensors["head/offsets"]),
            tensors["sought"],
        )


def project(features: np.ndarray, projection: Affine) -> np.ndarray:
    """Points of length 1, so that no odd tile can outweigh a slide."""
    points = projection(features)
    return points / np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-12)


def require_encoder(config: MilConfig) -> None:
    """Raise InputError if the model can't be applied to pixels."""
    require(
        config.descriptor,
        "This model learned from .h5 files, so it has no encoder and can't read pixels. In Python, "
        "give features from the same encoder to its `score_features`. For a model that `predict` "
        "can use, run `pass-ray features` on the slides, and give its OUT to `pass-ray mil`.",
    )


class MilModel(FeatureModel[MilConfig]):
    """Classifies a whole slide from all of its tiles."""

    @cached_property
    def _classifier(self) -> BagClassifier:
        return BagClassifier.load(self.config, self._tensors)

    @property
    def _view(self) -> View:
        return View(self.config.downsample)

    def choose_precision(self) -> str:
        """The precision that the encoder would run in."""
        if not self.config.descriptor:
            return "float32"
        return self._extractor.choose_precision([self._view])

    def predict(self, images: Sequence[ArrayLike]) -> np.ndarray:
        """The (classes,) probabilities of one slide, from its tiles. See `embed`."""
        return self.score_bag(self.embed(images)).probabilities

    def embed(self, images: Sequence[ArrayLike]) -> np.ndarray:
        """Turn tiles into the points that `score_bag` takes. No tile's depends on another's.

        Args:
            images: N RGB tiles that each show the model's field: uint8, or floats from 0 to 1.

        Returns:
            An (N, d) float32 array, with d at most 128.

        Raises:
            InputError: If the model has no encoder.
        """
        require_encoder(self.config)
        size = scaled(self.size, self._view.downsample)
        points = [np.empty((0, len(self._classifier.projection.bias)), np.float32)]
        for start in range(0, len(images), IMAGES_AT_ONCE):
            batch = [resize(np.asarray(each), size) for each in images[start:][:IMAGES_AT_ONCE]]
            points.append(self._project(self._extractor.encode(batch, self._view)))
        return np.concatenate(points)

    def score_bag(self, points: np.ndarray) -> BagScores:
        """Classify one slide, from what `embed` gave for all of its tiles.

        Raises:
            InputError: If there are no tiles.
        """
        require(len(points), "A slide needs at least one tile.")
        return self._classifier.score(points)

    def score_features(self, features: ArrayLike) -> BagScores:
        """Classify one slide from its (N, D) features, as a `features` OUT or a .h5 file has them.

        Raises:
            InputError: If there are no tiles, or D is not what the model learned from.
        """
        features = np.array(features, np.float32)
        width = len(self._classifier.projection.weights)
        require(
            features.ndim == 2 and features.shape[1] == width,
            f"The model takes features of shape (tiles, {width}), not {features.shape}.",
        )
        return self.score_bag(self._project(features))

    def _project(self, features: np.ndarray) -> np.ndarray:
        """This may change `features`."""
        features = self._extractor.for_learning(features) if self.config.descriptor else features
        return project(features, self._classifier.projection)
