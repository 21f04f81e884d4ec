"""What a saved model keeps of its scores on rows that it did not learn from."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from pass_ray.io.rows import capped
from pass_ray.kernels.seeds import generator

_MOST_ROWS = 4000


@dataclass(frozen=True)
class HeldOutScores:
    """A sample of held-out rows: each one's class number, group number and probabilities."""

    targets: tuple[int, ...]
    groups: tuple[int, ...]
    probabilities: tuple[tuple[float, ...], ...]

    @classmethod
    def of(
        cls, targets: np.ndarray, groups: np.ndarray, probabilities: np.ndarray
    ) -> "HeldOutScores":
        """From validation or out-of-fold rows, never a test split's. No group's name is kept."""
        per_class = _MOST_ROWS // probabilities.shape[1]
        kept = capped(pd.Series(targets), per_class, generator("held out"))
        return cls(
            tuple(targets[kept].tolist()),
            tuple(pd.factorize(groups[kept])[0].tolist()),
            tuple(tuple(float(f"{p:.4g}") for p in row) for row in probabilities[kept]),
        )
