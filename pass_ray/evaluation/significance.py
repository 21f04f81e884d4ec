"""Whether one setting's lead over another would hold for new patients and new trainings."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass

import numpy as np

from pass_ray.evaluation.intervals import jackknife_variance, t_quantile


@dataclass(frozen=True)
class Counts:
    """One trained model's held-out `rows` and `hits`, each as (blocks of groups, classes)."""

    rows: np.ndarray
    hits: np.ndarray

    @classmethod
    def of(
        cls, blocks: np.ndarray, targets: np.ndarray, correct: np.ndarray, shape: tuple[int, int]
    ) -> "Counts":
        """From each row's block, its class number, and whether it was called rightly."""
        cells = np.ravel_multi_index((blocks, targets), shape)
        size = shape[0] * shape[1]
        return cls(*(np.bincount(cells, each, size).reshape(shape) for each in (None, correct)))


Draws = Mapping[Hashable, Counts]
"""A setting's trainings, by draw. A draw fixes the seed, the training rows and the test rows."""


@dataclass(frozen=True)
class Estimate:
    """A balanced accuracy, or a difference of two. `error` is NaN with one draw or one group."""

    mean: float
    error: float
    degrees_of_freedom: int

    def margin(self, comparisons: int = 1) -> float:
        """Half the width of an interval. So many of them hold together at 95%."""
        return self.error * t_quantile(self.degrees_of_freedom, comparisons)

    def is_above_zero(self, comparisons: int = 1) -> bool:
        return bool(self.mean > self.margin(comparisons))


def balanced_accuracy(draws: Draws) -> Estimate:
    """A setting's balanced accuracy over all its draws' rows."""
    rows = np.array([counts.rows for counts in draws.values()])
    return _estimate(np.array([counts.hits for counts in draws.values()]), rows)


def difference(first: Draws, second: Draws) -> Estimate | None:
    """The first's balanced accuracy minus the second's, on the draws that both have, if any."""
    shared = [draw for draw in first if draw in second]
    if not shared:
        return None
    gains = np.array([first[draw].hits - second[draw].hits for draw in shared])
    return _estimate(gains, np.array([first[draw].rows for draw in shared]))


def _estimate(hits: np.ndarray, rows: np.ndarray) -> Estimate:
    """From (draws, blocks, classes) arrays. Both draws and groups are samples, so both add doubt.

    The variance is the two-way jackknife's: by draw, plus by group, less what both have counted.
    It is at least either of the first two, since with few draws the subtraction can overshoot.
    """
    all_hits = hits.sum((0, 1))
    all_rows = rows.sum((0, 1))

    def score(hits: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return (hits / np.maximum(rows, 1)).sum(-1) / np.maximum((rows > 0).sum(-1), 1)

    def variance(hits: np.ndarray, rows: np.ndarray) -> float:
        used = rows.any(-1)
        return float(jackknife_variance(score(all_hits - hits[used], all_rows - rows[used])))

    mean = float(score(all_hits, all_rows))
    units = min(len(rows), int(rows.any((0, 2)).sum()))
    if units < 2:
        return Estimate(mean, np.nan, 0)
    by_draw = variance(hits.sum(1), rows.sum(1))
    by_group = variance(hits.sum(0), rows.sum(0))
    total = max(by_draw, by_group, by_draw + by_group - variance(hits, rows))
    return Estimate(mean, float(np.sqrt(total)), units - 1)
