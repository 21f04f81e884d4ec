"""Linear steps of a model as plain arrays, and the projection onto principal components."""

import warnings
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

_ROUNDING_ERROR = 1e-4  # A component this much weaker than the first is float32's noise.


class Affine(NamedTuple):
    """points @ weights + bias."""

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


def fit_projection(features: np.ndarray, rank: int) -> Affine:
    """Feature scaling, then PCA. The rank is lowered to what the rows and columns allow."""
    # A second to import, which applying a saved model does not need.
    from sklearn.decomposition import PCA
    from sklearn.preprocessing import StandardScaler

    scaler = StandardScaler().fit(features)
    # A column that is nearly constant, such as a rare pattern's, must not be blown up into noise.
    scale = np.sqrt(scaler.var_ + scaler.var_.mean() + 1e-12).astype(np.float32)
    rank = max(1, min(rank, len(features) - 1, int((scaler.var_ > 0).sum())))
    pca = PCA(rank, copy=False, svd_solver="randomized", iterated_power=3, random_state=0)
    with warnings.catch_warnings(action="ignore"):
        pca.fit(features / scale)
    real = pca.singular_values_ > _ROUNDING_ERROR * pca.singular_values_[0]
    weights = pca.components_[: max(1, real.sum())].T / scale[:, None]
    return Affine(weights, -scaler.mean_.astype(np.float32) @ weights)
