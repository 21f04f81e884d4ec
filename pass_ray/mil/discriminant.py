"""A linear score for each tile, learned from the most suspicious tiles of each slide.

It alternates, as MI-SVM does (Andrews et al., 2002), between choosing tiles and fitting to them.
Each fit is Fisher's discriminant in closed form, whose covariance comes from the many tiles of the
other classes' slides. That leaves few parameters to the few labels.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from pass_ray.mil.bags import PackedBags
from pass_ray.models.affine import Affine

MOST_TOP_TILES = 32
_ROUNDS = 6
_SHRINKAGE = 2.0  # Added to every variance, in units of the mean variance.
# Some of a slide's mean is its stain and some its diagnosis, so only this much is taken off.
_CENTRING = 0.5
# How far to move away from the other classes' own top tiles, which are the likely false alarms.
_CONTRAST = 0.7
_SHARPNESS = 3.0  # Ten tiles at a score of 6 then outweigh 100,000 ordinary ones.


class Discriminant(NamedTuple):
    """Gives (N, classes) scores, in standard deviations above the tiles of other classes' slides.

    A class that is not looked for, such as `normal`, scores 0.
    """

    tile_scores: Affine

    @classmethod
    def fit(cls, bags: PackedBags, classes: int, sought: Sequence[int]) -> "Discriminant":
        weights = np.zeros((bags.points.shape[1], classes), np.float32)
        bias = np.zeros(classes, np.float32)
        means = bags.means(bags.points, bags.is_random)
        centred = bags.points - _CENTRING * means[bags.bag_of_tile]
        for target in sought:
            members = bags.targets == target
            background = bags.is_random & ~members[bags.bag_of_tile]
            direction = _fit_direction(bags, centred, means, members, background)
            scores = (bags.points @ direction)[background]
            spread = scores.std() or 1.0
            weights[:, target] = direction / spread
            bias[target] = -scores.mean() / spread
        return cls(Affine(weights, bias))

    def attention(self, points: np.ndarray) -> np.ndarray:
        """(N, classes) weights, which sum to 1 over a bag's tiles."""
        return special.softmax(_SHARPNESS * self.tile_scores(points), axis=0)

    def statistics(self, points: np.ndarray) -> np.ndarray:
        """(classes, 3): the scores' mean under attention, their plain mean, and their spread."""
        scores = self.tile_scores(points)
        attended = (self.attention(points) * scores).sum(0)
        return np.stack([attended, scores.mean(0), scores.std(0)], axis=1)

    def tensors(self) -> dict[str, np.ndarray]:
        return self.tile_scores.tensors("tile_scores")

    @classmethod
    def load(cls, tensors: Mapping[str, np.ndarray]) -> "Discriminant":
        return cls(Affine.load(tensors, "tile_scores"))


def _fit_direction(
    bags: PackedBags,
    centred: np.ndarray,
    means: np.ndarray,
    members: np.ndarray,
    background: np.ndarray,
) -> np.ndarray:
    """For the class whose bags `members` marks, against the tiles that `background` marks."""
    others = centred[background]
    origin = others.mean(0)
    others -= origin
    covariance = (others.T @ others).astype(np.float64) / len(others)
    covariance += (_SHRINKAGE * covariance.diagonal().mean() + 1e-9) * np.eye(len(covariance))
    factor = linalg.cho_factor(covariance)
    top_counts = np.minimum(np.ceil(np.sqrt(bags.tiles)), MOST_TOP_TILES)[bags.bag_of_tile]
    direction = linalg.cho_solve(factor, means[members].mean(0) - means[~members].mean(0))
    for _ in range(_ROUNDS):
        is_top = bags.ranks(centred @ direction.astype(np.float32)) < top_counts
        tops = bags.means(centred, is_top) - origin
        difference = tops[members].mean(0) - _CONTRAST * tops[~members].mean(0)
        direction = linalg.cho_solve(factor, difference)
    return direction.astype(np.float32)
