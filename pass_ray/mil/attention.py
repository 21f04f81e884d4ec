"""Gated attention pooling (Ilse et al., 2018), small enough to fit on all bags at once in NumPy."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from pass_ray.mil.bags import PackedBags, class_weights
from pass_ray.models.affine import Affine

_HIDDEN = 16
_COMPONENTS = 48  # The leading principal components, which are all that it sees.
_CLASSIFIER_PRECISION = 5.0  # Of the Gaussian priors on the weights.
_ATTENTION_PRECISION = 1.0
_STEPS_PER_BAG = 0.25
_STEPS = (25, 300)  # The fewest and the most.


class GatedAttention(NamedTuple):
    """A tile's weight is a softmax of `mixing` · (tanh(Vx) ⊙ sigmoid(Ux)), with [V U] `hidden`."""

    hidden: np.ndarray
    mixing: np.ndarray
    classifier: np.ndarray
    offsets: np.ndarray

    @classmethod
    def fit(cls, bags: PackedBags, classes: int, rng: np.random.Generator) -> "GatedAttention":
        points = bags.points[:, :_COMPONENTS]
        scale = 1 / np.sqrt(np.mean(points**2) + 1e-12, dtype=np.float32)
        points = points * scale
        width = points.shape[1]
        start = cls(
            rng.normal(0, width**-0.5, (width, 2 * _HIDDEN)),
            np.zeros(_HIDDEN),
            np.zeros((width, classes)),
            np.zeros(classes),
        )

        def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
            loss, gradient = start.unflattened(flat).loss(points, bags)
            return loss, gradient.flattened()

        steps = int(np.clip(_STEPS_PER_BAG * len(bags.targets), *_STEPS))
        best = optimize.minimize(
            objective, start.flattened(), jac=True, method="L-BFGS-B", options={"maxiter": steps}
        )
        fitted = start.unflattened(best.x)
        return fitted._replace(hidden=scale * fitted.hidden, classifier=scale * fitted.classifier)

    def loss(self, points: np.ndarray, bags: PackedBags) -> tuple[float, "GatedAttention"]:
        """The class-balanced log loss of `bags` with the priors' penalty, and its gradient."""
        values, gates = self._gated(points)
        gated = values * gates
        attention = bags.softmax(gated @ self.mixing)
        scores = points @ self.classifier
        pooled = bags.sums(attention[:, None] * scores)
        logs = special.log_softmax(pooled.astype(np.float64) + self.offsets, axis=1)
        truth = np.eye(len(self.offsets))[bags.targets]
        weights = class_weights(bags.targets)
        by_bag = (weights[:, None] * (np.exp(logs) - truth)).astype(points.dtype)
        by_score = attention[:, None] * by_bag[bags.bag_of_tile]
        by_logit = np.einsum("nc,nc->n", by_score, scores - pooled[bags.bag_of_tile])
        by_gated = by_logit[:, None] * self.mixing
        by_hidden = (by_gated * (gates - gated * values), by_gated * (gated - gated * gates))
        gradient = GatedAttention(
            np.hstack([points.T @ each for each in by_hidden]) + _ATTENTION_PRECISION * self.hidden,
            by_logit @ gated + _ATTENTION_PRECISION * self.mixing,
            points.T @ by_score + _CLASSIFIER_PRECISION * self.classifier,
            by_bag.sum(0),
        )
        penalty = _ATTENTION_PRECISION * (np.sum(self.hidden**2) + np.sum(self.mixing**2))
        penalty += _CLASSIFIER_PRECISION * np.sum(self.classifier**2)
        return float(penalty / 2 - weights @ (logs * truth).sum(1)), gradient

    def flattened(self) -> np.ndarray:
        return np.concatenate([each.ravel() for each in self], dtype=np.float64)

    def unflattened(self, flat: np.ndarray, dtype: type = np.float32) -> "GatedAttention":
        """Parameters of this one's shapes, with the values of `flat`."""
        ends = np.cumsum([each.size for each in self])
        pieces: list[np.ndarray] = np.split(flat.astype(dtype), ends[:-1])
        return GatedAttention(*(a.reshape(b.shape) for a, b in zip(pieces, self, strict=True)))

    def tile_scores(self, points: np.ndarray) -> np.ndarray:
        """The (N, classes) logits that each tile would give a bag of its own."""
        return Affine(self.classifier, self.offsets)(points[:, :_COMPONENTS])

    def attention(self, points: np.ndarray) -> np.ndarray:
        """(N, classes) weights, which sum to 1 over a bag's tiles. All classes share them."""
        values, gates = self._gated(points[:, :_COMPONENTS])
        weights = special.softmax((values * gates) @ self.mixing)
        return np.repeat(weights[:, None], len(self.offsets), axis=1)

    def statistics(self, points: np.ndarray) -> np.ndarray:
        """(classes, 1): the bag's logits."""
        return (self.attention(points) * self.tile_scores(points)).sum(0)[:, None]

    def tensors(self) -> dict[str, np.ndarray]:
        return {f"attention/{name}": value for name, value in self._asdict().items()}

    @classmethod
    def load(cls, tensors: Mapping[str, np.ndarray]) -> "GatedAttention":
        return cls(*(tensors[f"attention/{name}"] for name in cls._fields))

    def _gated(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values = np.tanh(points @ self.hidden[:, :_HIDDEN])
        # The sigmoid, by way of tanh, which NumPy vectorises.
        gates = 0.5 + 0.5 * np.tanh(points @ (0.5 * self.hidden[:, _HIDDEN:]))
        return values, gates
