"""95% intervals that count groups, not patches: a jackknife with a t quantile.

Patches of one patient are alike, so resampling patches gives intervals that are far too narrow.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from pass_ray.kernels.seeds import generator

_MOST_BLOCKS = 50  # More groups than this are left out in bundles, which keeps the time linear.
_NORMAL_QUANTILE = 1.96


@dataclass(frozen=True)
class Blocks:
    """The sets of rows that a jackknife leaves out in turn."""

    numbers: np.ndarray
    """Each row's block, from 0."""
    unit: str
    """"group", or "patch" if no row has a group."""
    units: int
    """How many groups or patches there are."""

    @classmethod
    def of(cls, groups: np.ndarray) -> "Blocks":
        """From each row's group. Among named groups, the rows with none ("") count as one more."""
        numbers, names = pd.factorize(groups, sort=True)
        by_patch = names.tolist() == [""]
        units = len(numbers) if by_patch else len(names)
        if by_patch:
            numbers = np.arange(units)
        if units > _MOST_BLOCKS:
            numbers = generator("jackknife").permutation(units)[numbers] % _MOST_BLOCKS
        return cls(numbers, "patch" if by_patch else "group", units)

    def __len__(self) -> int:
        return min(self.units, _MOST_BLOCKS)


def jackknife_variance(left_out: np.ndarray) -> np.ndarray:
    """An estimate's variance, from its values with each block left out in turn, along axis 0."""
    return (len(left_out) - 1) * np.var(left_out, axis=0)


def t_quantile(degrees_of_freedom: float, comparisons: int = 1) -> float:
    """For two-sided intervals that hold together at 95% (Bonferroni). NaN if there is no spread."""
    return float(special.stdtrit(degrees_of_freedom, 1 - 0.025 / comparisons))


def standard_errors(
    score: Callable[[np.ndarray], Mapping[str, np.ndarray | float]], blocks: Blocks
) -> dict[str, np.ndarray]:
    """The standard error of each of `score(weights)`, where a row's weight is 0 or 1.

    It is NaN with one block, and for a score that is undefined without some block.
    """
    if len(blocks) < 2:
        whole = score(np.ones(len(blocks.numbers)))
        return {name: np.full(np.shape(value), np.nan) for name, value in whole.items()}
    samples = [score((blocks.numbers != block).astype(float)) for block in range(len(blocks))]
    return {
        name: np.sqrt(jackknife_variance(np.array([sample[name] for sample in samples])))
        for name in samples[0]
    }


def interval(
    value: float, error: float, blocks: Blocks, rows: float | None = None, lowest: float = 0.0
) -> list[float] | None:
    """[low, high] within `lowest` to 1, or None if `value` or its standard `error` is NaN.

    For a proportion of so many `rows`, it is at least Wilson's interval, because a jackknife sees
    no doubt in a perfect score.
    """
    margin = error * t_quantile(len(blocks) - 1)
    if np.isnan(value + margin):
        return None
    low = value - margin
    high = value + margin
    if rows:
        z2 = _NORMAL_QUANTILE**2 / rows
        centre = (value + z2 / 2) / (1 + z2)
        half = np.sqrt(z2 * value * (1 - value) + z2**2 / 4) / (1 + z2)
        low = min(low, centre - half)
        high = max(high, centre + half)
    return [float(max(low, lowest)), float(min(high, 1.0))]
