"""The two ways to fine-tune."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pass_ray.kernels.augment import augment
from pass_ray.kernels.stain import vary_stain_and_focus


@dataclass(frozen=True)
class Recipe:
    augment: Callable[[np.ndarray, np.random.Generator], np.ndarray]
    learning_rate: float
    schedule: Callable[[int, float, int], float]
    """The fraction of the peak rate, from the epoch, how far through it we are, and the epochs."""
    fresh_stitches: bool = False
    """Whether an added row is drawn anew at each use, with every group as likely to be a donor."""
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
        balanced=True,
        label_smoothing=0.1,
        flip_averaging=True,
    ),
}
