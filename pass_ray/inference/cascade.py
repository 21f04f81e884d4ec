"""From a low-resolution screen of a slide, to the tiles that are worth reading in full.

A few probe tiles, spread evenly, are read at both scales. They show how the screen errs on this
slide, which corrects its other tiles and says how far each may be trusted.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from pass_ray.inference.lesion_rule import LesionRule
from pass_ray.inference.tile_grid import TileGrid

_FEWEST_PROBES = 40
_PROBE_SPACING = 50  # On a large slide, one tile in this many.
_RIDGE = 4.0  # Holds a correction near none where the probes' log-odds hardly vary.
FEWEST_TILES = 4 * _FEWEST_PROBES  # On a smaller slide, the probes take what the screen saves.


def is_probe(numbers: np.ndarray, tiles: int) -> np.ndarray:
    """Which of these tile numbers are probes, on a slide of so many `tiles`."""
    fraction = max(_FEWEST_PROBES / tiles, 1 / _PROBE_SPACING)
    golden_ratio = (1 + 5**0.5) / 2  # Its multiples spread evenly, and follow no column of tiles.
    return numbers * golden_ratio % 1 < fraction


@dataclass(frozen=True)
class Correction:
    """What full resolution would probably say of each tile, as log-odds."""

    expected: np.ndarray
    error: float
    """The standard deviation of full resolution's answer about `expected`."""

    @classmethod
    def fit(
        cls, grid: TileGrid, screen: np.ndarray, probes: np.ndarray, full: np.ndarray
    ) -> "Correction":
        """From every tile's `screen` log-odds, and the `full` ones at the indices `probes`."""
        terms = np.column_stack([np.ones(len(screen)), screen, grid.smooth(screen)])
        if len(probes) <= 2 * terms.shape[1]:  # The probes could not be read.
            return cls(screen, np.inf)
        known = terms[probes]
        gram = known.T @ known + _RIDGE * np.diag([0, 1, 1])
        expected = screen + terms @ np.linalg.solve(gram, known.T @ (full - screen[probes]))
        squares = np.square(full - expected[probes]).sum()
        return cls(expected, float(np.sqrt(squares / (len(probes) - terms.shape[1]))))


def doubtful_tiles(
    rules: Sequence[LesionRule],
    correction: Correction,
    sensitivity: float,
    may_stand_alone: np.ndarray,
) -> np.ndarray:
    """A mask of the tiles that are in a lesion if the screen errs one way, and not if the other.

    Args:
        rules: The strictest first. One counts only if those before it find nothing for sure.
        sensitivity: The screen is taken to err by as much as it stays within this often.
        may_stand_alone: A mask of the tiles that could be a lesion without their neighbours.
            Probes seldom fall on so small a lesion, so they say nothing of it.
    """
    own = correction.expected
    if np.isinf(correction.error) or sensitivity >= 1:
        return np.ones(len(own), bool)
    margin = correction.error * max(special.ndtri(sensitivity), 0)
    grid = rules[0].grid
    smoothed = grid.smooth(own)
    smoothed_margin = margin * np.sqrt(grid.noise_left)
    doubtful = np.zeros(len(own), bool)
    for rule in rules:
        possibly = rule(own + margin, smoothed + smoothed_margin).numbers > 0
        surely = rule(own - margin, smoothed - smoothed_margin).numbers > 0
        doubtful |= (possibly | may_stand_alone) & ~surely
        if surely.any():
            break
    return doubtful
