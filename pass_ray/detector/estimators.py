"""PLS and SVM: fitted by scikit-learn, and kept as plain arrays."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from sklearn.cross_decomposition import PLSRegression
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import RidgeClassifier
from sklearn.svm import SVC

from pass_ray.detector.arrays import RbfSvm
from pass_ray.models.affine import Affine

_LANDMARKS = 1500
_ABSENT_SCORE = -10  # For a class with no training rows. An SVM's margins lie at -1 and 1.


class SvmSettings(NamedTuple):
    rank: int
    """How many leading columns the SVM sees."""
    penalty: float


def fit_pls(low: np.ndarray, high: np.ndarray, ranks: Sequence[int]) -> list[Affine]:
    """A map from `low` to `high` for each of `ranks`. Components are nested, so one fit serves."""
    most = min(max(ranks), len(low) - 1, low.shape[1])
    rotations = np.zeros((low.shape[1], 0))
    loadings = np.zeros((high.shape[1], 0))
    if most > 0 and np.ptp(low, axis=0).any() and np.ptp(high, axis=0).any():
        with warnings.catch_warnings(action="ignore"):
            pls = PLSRegression(most, scale=False, max_iter=10, tol=1e-3).fit(low, high)
        rotations = pls.x_rotations_
        loadings = pls.y_loadings_
    weights = [(rotations[:, :rank] @ loadings[:, :rank].T).astype(np.float32) for rank in ranks]
    return [Affine(each, high.mean(0) - low.mean(0) @ each) for each in weights]


def fit_svm(
    points: np.ndarray, targets: np.ndarray, classes: int, settings: SvmSettings, exact: bool = True
) -> RbfSvm:
    """An RBF SVM for each class against the rest, with classes weighing equally.

    If not `exact`, it is a least-squares SVM on a Nyström approximation, whose time is linear.
    """
    points = np.ascontiguousarray(points[:, : settings.rank])
    present = np.unique(targets)
    gamma = 1 / max(float(points.var(0).sum()), 1e-9)
    learned = present[1:] if len(present) == 2 else present
    if exact:
        centres = points
        duals = np.zeros((len(points), len(learned)))
        offsets = np.zeros(len(learned))
        for column, target in enumerate(learned):
            svm = SVC(C=settings.penalty, gamma=gamma, class_weight="balanced")
            svm.fit(points, targets == target)
            duals[svm.support_, column] = svm.dual_coef_[0]
            offsets[column] = svm.intercept_[0]
    else:
        kernel = Nystroem(gamma=gamma, n_components=min(_LANDMARKS, len(points)), random_state=0)
        ridge = RidgeClassifier(
            1 / settings.penalty, copy_X=False, class_weight="balanced", solver="cholesky"
        )
        ridge.fit(kernel.fit_transform(points), targets)
        centres = kernel.components_
        duals = kernel.normalization_.T @ np.atleast_2d(ridge.coef_).T
        offsets = ridge.intercept_
    used = duals.any(1)
    weights = np.zeros((used.sum(), classes), np.float32)
    bias = np.full(classes, _ABSENT_SCORE, np.float32)
    weights[:, learned] = duals[used]
    bias[learned] = offsets
    if len(present) == 2:
        weights[:, present[0]] = -weights[:, present[1]]
        bias[present[0]] = -bias[present[1]]
    return RbfSvm(centres[used], np.array([gamma], np.float32), Affine(weights, bias))
