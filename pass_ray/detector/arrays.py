"""The fitted steps of a detector, which need NumPy alone to run and to save."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from pass_ray.models.affine import Affine

_ROWS_AT_ONCE = 4096  # Bounds the (rows, centres) matrix of similarities.


class RbfSvm(NamedTuple):
    """A score for each class, from radial basis function similarities to `centres`.

    Any columns of the points beyond `rank` are ignored.
    """

    centres: np.ndarray
    gamma: np.ndarray
    combine: Affine

    @property
    def rank(self) -> int:
        return self.centres.shape[1]

    def __call__(self, points: np.ndarray) -> np.ndarray:
        squared_norms = (self.centres**2).sum(1)
        scores = []
        for batch in np.array_split(points[:, : self.rank], len(points) // _ROWS_AT_ONCE + 1):
            exponents = 2 * batch @ self.centres.T - squared_norms - (batch**2).sum(1)[:, None]
            exponents *= self.gamma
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


class Classifier(NamedTuple):
    """One view's (N, D) features to (N, classes) probabilities, whose largest is the call."""

    mapping: Affine
    svm: RbfSvm
    calibration: Affine

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return softmax(self.calibration(self.svm(self.mapping(features))), axis=1)

    def tensors(self, name: str) -> dict[str, np.ndarray]:
        """The classifiers of one detector share their SVM, so it is stored outside `name`."""
        return {
            **self.mapping.tensors(f"{name}/mapping"),
            **self.svm.tensors("svm"),
            **self.calibration.tensors(f"{name}/calibration"),
        }

    @classmethod
    def load(cls, tensors: Mapping[str, np.ndarray], name: str) -> "Classifier":
        return cls(
            Affine.load(tensors, f"{name}/mapping"),
            RbfSvm.load(tensors, "svm"),
            Affine.load(tensors, f"{name}/calibration"),
        )
