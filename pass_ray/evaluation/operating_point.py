"""Calibration with classes weighing equally, so that the likeliest class is the right call.

It is part of the saved model. A rare class is then found as often as a common one, and a
probability of 0.5 is the threshold whatever the classes' sizes in training.
"""

from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

# A patient's patches share their errors, so together they count as at most this many rows.
_ROWS_PER_GROUP = 4


@dataclass(frozen=True)
class OperatingPoint:
    """Turns a model's logits into probabilities, as softmax(scale * logits + offsets)."""

    scale: float
    offsets: tuple[float, ...]

    @classmethod
    def neutral(cls, classes: int) -> "OperatingPoint":
        return cls(1.0, (0.0,) * classes)

    @classmethod
    def undoing(cls, frequencies: np.ndarray) -> "OperatingPoint":
        """For a calibrated model that met the classes this often. An unmet class stays unlikely."""
        fractions = np.where(frequencies > 0, frequencies / frequencies.sum(), 1.0)
        return cls(1.0, tuple((-np.log(fractions)).tolist()))

    def __call__(self, logits: np.ndarray) -> np.ndarray:
        """(N, classes) float32 probabilities."""
        adjusted = self.scale * logits.astype(np.float64) + np.array(self.offsets)
        return special.softmax(adjusted, axis=1).astype(np.float32)

    def refined(
        self, logits: np.ndarray, targets: np.ndarray, groups: np.ndarray
    ) -> "OperatingPoint":
        """The point with the least class-balanced log loss on held-out rows.

        It moves from this one only as far as their `groups` (names, or "") bear out, so that one
        or two patients can't set the threshold. A class that they lack keeps its offset.
        """
        present, targets = np.unique(targets, return_inverse=True)
        if len(present) < 2:
            return self
        named = groups != ""
        evidence = min(len(targets), _ROWS_PER_GROUP * len(set(groups[named])) + (~named).sum())
        weights = evidence / len(present) / np.bincount(targets)[targets]
        logits = self.scale * logits[:, present].astype(np.float64)
        offsets = np.array(self.offsets)
        truth = np.eye(len(present))[targets]

        def loss(change: np.ndarray) -> tuple[float, np.ndarray]:
            """`change` is the logarithm of a factor on the scale, then each offset's shift."""
            scaled = np.exp(change[0]) * logits
            logs = special.log_softmax(scaled + offsets[present] + change[1:], axis=1)
            residuals = weights[:, None] * (np.exp(logs) - truth)
            gradient = np.concatenate([[(residuals * scaled).sum()], residuals.sum(0)])
            return -weights @ (logs * truth).sum(1) + change @ change / 2, gradient + change

        change = optimize.minimize(loss, np.zeros(len(present) + 1), jac=True, method="L-BFGS-B").x
        offsets[present] += change[1:]
        return OperatingPoint(float(self.scale * np.exp(change[0])), tuple(offsets.tolist()))
