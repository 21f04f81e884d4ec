"""The fitted parts of a detector, which need NumPy alone to run and to save."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

_ROWS_AT_ONCE = 4096


class Affine(NamedTuple):
    weights: np.ndarray
    bias: np.ndarray

    def __call__(self, points: np.ndarray) -> np.ndarray:
        return points @ self.weights + self.bias

    def then(self, after: "Affine") -> "Affine":
        return Affine(self.weights @ after.weights, after(self.bias))

    def tensors(self, name: str) -> dict[str, np.ndarray]:
        return {f"{name}/weights": self.weights, f"{name}/bias": self.bias}

    @classmethod
    def load(cls, tensors: Mapping[str, np.ndarray], name: str) -> "Affine":
        return cls(tensors[f"{name}/weights"], tensors[f"{name}/bias"])


class RbfSvm(NamedTuple):
    """A score for each class, from RBF similarities to `centres`. Further columns are ignored."""

    centres: np.ndarray
    gamma: np.ndarray
    combine: Affine

    def __call__(self, points: np.ndarray) -> np.ndarray:
        lengths, scores = (self.centres**2).sum(1), []
        for some in np.array_split(
            points[:, : self.centres.shape[1]], len(points) // _ROWS_AT_ONCE + 1
        ):
            exponents = (
                2 * some @ self.centres.T - lengths - (some**2).sum(1, keepdims=True)
            ) * self.gamma
            scores.append(self.combine(np.exp(exponents, out=exponents)))
        return np.concatenate(scores)

    def tensors(self, name: str) -> dict[str, np.ndarray]:
        return {
            f"{name}/centres": self.centres,
            f"{name}/gamma": self.gamma,
            **self.combine.tensors(name),
        }

    @classmethod
    def load(cls, tensors: Mapping[str, np.ndarray], name: str) -> "RbfSvm":
        return cls(tensors[f"{name}/centres"], tensors[f"{name}/gamma"], Affine.load(tensors, name))
