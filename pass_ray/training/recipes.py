"""The two ways to fine-tune."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from pass_ray.kernels.augment import augment
from pass_ray.kernels.stain import normalise_tissue, normalise_whole_patch, vary_stain_and_focus

STAIN_NORMALISERS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "none": np.asarray,
    "tissue": normalise_tissue,
    "whole patch": normalise_whole_patch,  # Only models of format 1 were trained so.
}


@dataclass(frozen=True)
class Recipe:
    augment: Callable[[np.ndarray, np.random.Generator], np.ndarray]
    learning_rate: float
    schedule: Callable[[int, float, int], float]
    """The fraction of the peak rate, from the epoch, how far through it we are, and the epochs."""
    fresh_stitches: bool = False
    """Whether an added row is drawn anew at each use, with every group as likely to be a donor."""
    stain_normalisation: Literal["none", "tissue"] = "none"
    balanced: bool = False
    """Whether every class is sampled equally often."""
    label_smoothing: float = 0.0
    flip_averaging: bool = False


def warm_restarts(epoch: int, within: float, epochs: int) -> float:
    """A cosine down to a tenth, stepped each epoch, that restarts half way."""
    period = max(1, math.ceil(epochs / 2))
    return 0.1 + 0.9 * (1 + math.cos(math.pi * (epoch % period) / period)) / 2


def one_cycle(epoch: int, within: float, epochs: int) -> float:
    """Up for a tenth of the run, and then a cosine down to nothing."""
    done = (epoch + within) / epochs
    return min(done / 0.1, (1 + math.cos(math.pi * done)) / 2)


RECIPES = {
    "paper": Recipe(augment, 1e-4, warm_restarts),
    "robust": Recipe(
        vary_stain_and_focus,
        1e-3,
        one_cycle,
        fresh_stitches=True,
        stain_normalisation="tissue",
        balanced=True,
        label_smoothing=0.1,
        flip_averaging=True,
    ),
}
