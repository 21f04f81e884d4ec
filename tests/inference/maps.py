"""Maps of made-up probabilities, a value for each cell. NaN is glass."""

import numpy as np
from scipy import ndimage

from pass_ray.inference.lesion_rule import LesionRule, log_odds
from pass_ray.inference.slide_map import SlideMap
from pass_ray.inference.tile_grid import TileGrid

CLEAN = np.random.default_rng(0).normal(-5, 1, 2000)  # A good model's log-odds on normal tissue.


def grid_of(mask, step=10, extent=10, first=0):
    return TileGrid.of(first + np.argwhere(mask)[:, ::-1] * step, step, extent)


def map_of(chances, normal=CLEAN, classes=("normal", "tumor"), positive=(1,), diseased=(), **sizes):
    """`chances` is (rows, columns) for tumour, or (rows, columns, classes)."""
    if chances.ndim == 2:
        chances = np.dstack([1 - chances, chances])
    tissue = ~np.isnan(chances[..., 0])
    rule = LesionRule.of(grid_of(tissue, **sizes), normal, 0.5)
    wary = LesionRule.wary(rule.grid, normal, diseased, 0.5)
    return SlideMap(
        rule, wary, classes, positive, chances[tissue], log_odds(chances[tissue], positive)
    )


def errors(rng, side):
    """Standard normal, and correlated between tiles as a real model's errors are."""

    def field(sigma):
        noise = rng.standard_normal((side + 40, side + 40))
        return ndimage.gaussian_filter(noise, sigma, mode="wrap")[:side, :side] * 3.545 * sigma

    parts = [rng.standard_normal((side, side)), field(1.3), field(7), rng.normal()]
    return sum(
        part * variance**0.5 for part, variance in zip(parts, (0.27, 0.2, 0.45, 0.08), strict=True)
    )
