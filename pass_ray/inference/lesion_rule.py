"""Which tiles are lesions: the regions whose evidence a normal slide seldom reaches anywhere.

Evidence is the log-odds of the classes to detect. The more tiles a slide has, the higher its normal
tissue reaches by chance, so the cut rises with their number.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from pass_ray.evaluation.held_out import HeldOutScores
from pass_ray.inference.tile_grid import TileGrid

_CALLED_RATE = 0.05  # Of normal slides.
_SUSPECTED_RATE = 0.25  # Of normal slides, with those that are called.
_LEAST_PROBABILITY = 1e-6  # Beyond this a model is merely saturated.
# The fraction of an error's variance that near tiles share, which averaging them can't remove.
# Measured on the held-out normal tiles of 200 breast cancer patients.
_SHARED_ERROR = 0.6
_CONFIDENT = 0.9  # A tile with no neighbour's support needs this, however clean normal tissue is.
_CONFIDENT_UNCHECKED = 0.99  # The same, for a model with no held-out scores.
_TAIL_ROWS = 10  # A quantile is read from the scores only if this many lie above it.


def log_odds(probabilities: np.ndarray, positive: Sequence[int]) -> np.ndarray:
    """For each row of (N, classes) probabilities, the log-odds that its class is in `positive`."""
    is_positive = np.isin(np.arange(probabilities.shape[1]), positive)
    sums = [probabilities[:, side].sum(1, np.float64) for side in (is_positive, ~is_positive)]
    found, other = np.log(np.maximum(sums, _LEAST_PROBABILITY))
    return found - other


def held_out_evidence(
    held_out: HeldOutScores | None, positive: Sequence[int]
) -> tuple[np.ndarray, np.ndarray]:
    """The log-odds of a model's held-out rows: those of other classes, and those of `positive`."""
    if held_out is None or not held_out.targets:
        return np.empty(0), np.empty(0)
    evidence = log_odds(np.array(held_out.probabilities), positive)
    is_positive = np.isin(held_out.targets, positive)
    return evidence[~is_positive], evidence[is_positive]


def can_calibrate(normal: np.ndarray) -> bool:
    """Whether this held-out evidence from normal tissue is enough to set a slide's cut."""
    return len(normal) >= _TAIL_ROWS


@dataclass(frozen=True)
class Lesions:
    """What a rule makes of one slide. Each array has a value for each tile."""

    evidence: np.ndarray
    """The map, as log-odds."""
    numbers: np.ndarray
    """Each tile's lesion, from 1, or 0."""
    excess: float
    """How far the strongest evidence lies above its cut. From 0 up, there is a lesion."""


@dataclass(frozen=True)
class LesionRule:
    """The levels of evidence that apply on one slide."""

    grid: TileGrid
    border: float
    """A lesion extends as far as the map reaches this."""
    beyond_normal: float
    """A tile with more evidence than this keeps it on the map, whatever its neighbours say."""
    lone_cut: float
    """What a tile needs to be a lesion on its own evidence."""
    smoothed_cuts: np.ndarray
    """What the average around each tile needs."""

    @classmethod
    def of(
        cls,
        grid: TileGrid,
        normal: np.ndarray,
        threshold: float,
        rate: float = _CALLED_RATE,
        highest: float = np.inf,
    ) -> "LesionRule":
        """Set the cuts so that about the fraction `rate` of normal slides has a lesion.

        Args:
            grid: The slide's tiles.
            normal: The model's evidence on held-out normal tiles. If there is too little, the cuts
                are fixed, and promise no rate.
            threshold: The probability at a lesion's border.
            highest: The most that `rate` may ask of an average over neighbours.
        """
        border = float(special.logit(np.clip(threshold, 1e-9, 1 - 1e-9)))
        calibrated = can_calibrate(normal)
        confident = max(border, special.logit(_CONFIDENT if calibrated else _CONFIDENT_UNCHECKED))
        noise_left = np.append(grid.noise_left, 1.0)  # The last is for a tile taken alone.
        cuts = border + (confident - border) * noise_left
        beyond_normal = confident
        if calibrated:
            independent = np.maximum(len(grid) / grid.cells_per_tile**2 * noise_left, 1)
            variance = _SHARED_ERROR + (1 - _SHARED_ERROR) * noise_left
            by_chance = _quantiles(normal, np.sqrt(variance) * -special.ndtri(rate / independent))
            beyond_normal = by_chance[-1]
            by_chance[:-1] = np.minimum(by_chance[:-1], highest)
            cuts = np.maximum(cuts, by_chance)
        return cls(grid, border, float(beyond_normal), float(cuts[-1]), cuts[:-1])

    @classmethod
    def wary(
        cls, grid: TileGrid, normal: np.ndarray, diseased: np.ndarray, threshold: float
    ) -> "LesionRule":
        """The rule that a slide must fail, to be cleared.

        A weak model's normal tissue reaches higher by chance than its lesions do, so a rate alone
        would clear every slide. No cut is above its median evidence on held-out `diseased` tiles.
        """
        typical = float(np.median(diseased)) if len(diseased) else np.inf
        return cls.of(grid, normal, threshold, _SUSPECTED_RATE, typical)

    def __call__(self, own: np.ndarray, smoothed: np.ndarray) -> Lesions:
        """From each tile's `own` evidence, and its average over neighbours."""
        excess = np.maximum(own - self.lone_cut, smoothed - self.smoothed_cuts)
        evidence = np.where(own > self.beyond_normal, np.maximum(own, smoothed), smoothed)
        regions = self.grid.regions(evidence >= self.border)
        kept = np.unique(regions[excess > 0])
        numbers = np.where(np.isin(regions, kept), np.searchsorted(kept, regions) + 1, 0)
        return Lesions(evidence, numbers, float(excess.max()))


def _quantiles(scores: np.ndarray, z: np.ndarray) -> np.ndarray:
    """The quantiles of `scores` at standard normal deviates, with a straight tail beyond them."""
    last = special.ndtri(max(0.9, 1 - _TAIL_ROWS / len(scores)))
    known = np.linspace(0, last, 33)
    values = np.quantile(scores, special.ndtr(known))
    slope = (values[-1] - values[16]) / (last / 2)  # That of the upper half.
    return np.interp(z, known, values) + slope * np.maximum(z - last, 0)
