"""Scaling, PCA, PLS and SVM: fitted by scikit-learn, and kept as plain arrays."""

import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import softmax
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import StratifiedGroupKFold
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from pass_ray.detector.arrays import Affine, RbfSvm

PCA_RANKS, PLS_RANKS, PENALTIES = (20, 60, 150), (5, 10, 20, 40, 60), (1.0, 8.0)
EXACT_SVM_ROWS = 10_000
_FOLDS, _LANDMARKS = 3, 1500
_SEARCH_ROWS, _SUBSPACE_ROWS = 3000, 30_000


class Choice(NamedTuple):
    rank: int
    penalty: float


def some_of(count: int, most: int) -> np.ndarray:
    """At most `most` of 0..count-1, in order."""
    return np.sort(np.random.default_rng(0).permutation(count)[:most])


def folds(targets: np.ndarray, groups: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Inner folds that keep groups whole, unless there are too few to leave two classes in each."""
    with warnings.catch_warnings(action="ignore"):
        for units in (groups, np.arange(len(targets)) % 300):
            splits = min(_FOLDS, len(np.unique(units)), np.bincount(targets).max())
            if splits > 1:
                found = [
                    pair
                    for pair in StratifiedGroupKFold(splits).split(targets, targets, units)
                    if len(pair[1])
                ]
                if all(len(np.unique(targets[inner])) > 1 for inner, _ in found):
                    return found
    every = np.arange(len(targets))
    return [(every, every)]


def fit_projection(features: np.ndarray) -> Affine:
    """Feature scaling, then PCA. The rank is lowered to what the rows and columns allow."""
    features = features[some_of(len(features), _SUBSPACE_ROWS)]
    scaler = StandardScaler().fit(features)
    # A column that is nearly constant, such as a rare pattern's, must not be blown up into noise.
    scale = np.sqrt(scaler.var_ + scaler.var_.mean() + 1e-12).astype(np.float32)
    rank = max(1, min(PCA_RANKS[-1], len(features) - 1, int((scaler.var_ > 0).sum())))
    with warnings.catch_warnings(action="ignore"):
        pca = PCA(rank, svd_solver="randomized", iterated_power=3, random_state=0).fit(
            features / scale
        )
    real = pca.singular_values_ > 1e-4 * pca.singular_values_[0]
    weights = pca.components_[: max(1, real.sum())].T / scale[:, None]
    return Affine(weights, -scaler.mean_.astype(np.float32) @ weights)


def _pls_by_rank(low: np.ndarray, high: np.ndarray, ranks: tuple[int, ...]) -> Iterator[Affine]:
    """PLS components are nested, so one fit serves every rank."""
    most = min(max(ranks), len(low) - 1, low.shape[1])
    rotations, loadings = np.zeros((low.shape[1], 0)), np.zeros((high.shape[1], 0))
    if most > 0 and np.ptp(low, axis=0).any() and np.ptp(high, axis=0).any():
        with warnings.catch_warnings(action="ignore"):
            pls = PLSRegression(most, scale=False, max_iter=10, tol=1e-3).fit(low, high)
        rotations, loadings = pls.x_rotations_, pls.y_loadings_
    for rank in ranks:
        weights = (rotations[:, :rank] @ loadings[:, :rank].T).astype(np.float32)
        yield Affine(weights, high.mean(0) - low.mean(0) @ weights)


def fit_mapping(low: np.ndarray, high: np.ndarray, groups: np.ndarray) -> Affine:
    """PLS from `low` to `high`. Its rank is the one that predicts best, which takes no labels."""
    rows = some_of(len(low), _SUBSPACE_ROWS)
    low, high, errors = low[rows], high[rows], np.zeros(len(PLS_RANKS))
    for inner, held in folds(np.arange(len(rows)) % 2, groups[rows]):
        for index, mapping in enumerate(_pls_by_rank(low[inner], high[inner], PLS_RANKS)):
            errors[index] += np.sum((mapping(low[held]) - high[held]) ** 2)
    return next(_pls_by_rank(low, high, (PLS_RANKS[errors.argmin()],)))


def fit_svm(
    points: np.ndarray, targets: np.ndarray, classes: int, choice: Choice, exact: bool = True
) -> RbfSvm:
    """An RBF SVM for each class against the rest, on the first `choice.rank` columns.

    If not `exact`, it is a least-squares SVM on a Nyström approximation, whose time is linear.
    """
    points, present = np.ascontiguousarray(points[:, : choice.rank]), np.unique(targets)
    gamma = 1 / max(float(points.var(0).sum()), 1e-9)
    learned = present[1:] if len(present) == 2 else present
    if exact:
        centres = points
        duals = np.zeros((len(points), len(learned)))
        offsets = np.zeros(len(learned))
        for column, target in enumerate(learned):
            svm = SVC(C=choice.penalty, gamma=gamma, class_weight="balanced").fit(
                points, targets == target
            )
            duals[svm.support_, column], offsets[column] = svm.dual_coef_[0], svm.intercept_[0]
    else:
        approximation = Nystroem(
            gamma=gamma, n_components=min(_LANDMARKS, len(points)), random_state=0
        ).fit(points)
        ridge = RidgeClassifier(
            1 / choice.penalty, copy_X=False, class_weight="balanced", solver="cholesky"
        )
        ridge.fit(approximation.transform(points), targets)
        centres, offsets = approximation.components_, ridge.intercept_
        duals = approximation.normalization_.T @ np.atleast_2d(ridge.coef_).T
    used = duals.any(1)
    weights, bias = np.zeros((used.sum(), classes), np.float32), np.full(classes, -10, np.float32)
    weights[:, learned], bias[learned] = duals[used], offsets
    if len(present) == 2:
        weights[:, present[0]], bias[present[0]] = -weights[:, present[1]], -bias[present[1]]
    return RbfSvm(centres[used], np.array([gamma], np.float32), Affine(weights, bias))


def choose(
    points: np.ndarray,
    targets: np.ndarray,
    groups: np.ndarray,
    classes: int,
    ranks: tuple[int, ...] = PCA_RANKS,
) -> Choice:
    """The rank and penalty with the best softened accuracy on held-out folds."""
    rows = some_of(len(points), _SEARCH_ROWS)
    rows = np.union1d(rows, np.unique(targets, return_index=True)[1])  # No rare class goes missing.
    points, targets, inner_folds = points[rows], targets[rows], folds(targets[rows], groups[rows])

    def loss(choice: Choice) -> float:
        chance = 0.0
        for inner, held in inner_folds:
            scores = fit_svm(points[inner], targets[inner], classes, choice)(points[held])
            chance += softmax(5 * scores, axis=1)[np.arange(len(held)), targets[held]].sum()
        return -chance

    usable = sorted({min(rank, points.shape[1]) for rank in ranks})
    return min((Choice(rank, penalty) for rank in usable for penalty in PENALTIES), key=loss)


def fit_calibration(scores: np.ndarray, targets: np.ndarray) -> Affine:
    """From SVM scores on held-out rows to logits (Platt scaling, for any number of classes)."""
    classes, present = scores.shape[1], np.unique(targets)
    with warnings.catch_warnings(action="ignore"):
        fitted = LogisticRegression(C=10).fit(scores, targets)
    weights, bias = np.zeros((classes, classes), np.float32), np.full(classes, -30, np.float32)
    bias[present] = 0
    learned = present[1:] if len(present) == 2 else present
    weights[:, learned], bias[learned] = fitted.coef_.T, fitted.intercept_
    return Affine(weights, bias)
