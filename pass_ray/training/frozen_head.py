"""A logistic head on frozen features, in which every class weighs the same."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax
from sklearn.linear_model import LogisticRegression

from pass_ray.evaluation.splits import inner_folds
from pass_ray.models.affine import Affine

# scikit-learn's C, for standardised features scaled to length 1, from strong to weak penalties.
_INVERSE_PENALTIES = (0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0)
_WITHOUT_FOLDS = 3.0
_ABSENT_LOGIT = -30.0


@dataclass(frozen=True)
class Tuning:
    """The penalty that inner folds chose, and the `logits` that they gave the rows `held`."""

    inverse_penalty: float
    held: np.ndarray
    logits: np.ndarray


def tune_head(features: np.ndarray, targets: np.ndarray, units: np.ndarray, classes: int) -> Tuning:
    """Choose the penalty with the least class-balanced log loss, on folds of whole `units`."""
    folds = inner_folds(targets, units)
    if not folds:
        return Tuning(_WITHOUT_FOLDS, np.empty(0, int), np.empty((0, classes), np.float32))
    held = np.concatenate([rows for _, rows in folds])
    # A row of a class that its fold never met is wrong at any penalty, and says nothing.
    learnable = np.concatenate([np.isin(targets[rows], targets[train]) for train, rows in folds])
    held = held[learnable]
    weights = _class_weights(targets[held])
    paths = [
        _heads(features[train], targets[train], np.ones(len(train)), classes, _INVERSE_PENALTIES)
        for train, _ in folds
    ]
    best = None
    least = np.inf
    for inverse_penalty, *heads in zip(_INVERSE_PENALTIES, *paths, strict=True):
        by_fold = [head(features[rows]) for head, (_, rows) in zip(heads, folds, strict=True)]
        logits = np.concatenate(by_fold)[learnable]
        loss = -weights @ log_softmax(logits, axis=1)[np.arange(len(held)), targets[held]]
        if loss >= least:  # The loss falls and then rises, and weak penalties are slow to fit.
            break
        best = Tuning(inverse_penalty, held, logits)
        least = loss
    assert best
    return best


def fit_head(features: np.ndarray, memberships: np.ndarray, inverse_penalty: float) -> Affine:
    """Fit to (N, classes) `memberships`, whose rows sum to 1. A mixed patch has several."""
    rows, targets = np.nonzero(memberships)
    if len(rows) > len(features):
        features = features[rows]
    classes = memberships.shape[1]
    return next(_heads(features, targets, memberships[rows, targets], classes, [inverse_penalty]))


def _class_weights(targets: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """For each row, what makes the classes' totals equal and leaves their sum as it is."""
    totals = np.bincount(targets, weights)
    return totals.sum() / np.count_nonzero(totals) / totals[targets]


def _heads(
    features: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    classes: int,
    inverse_penalties: Sequence[float],
) -> Iterator[Affine]:
    """A head for each penalty in turn, each started from the one before."""
    mean = features.mean(0)
    variance = features.var(0)
    # The floor keeps a feature that hardly varies from being blown up into noise.
    scale = np.sqrt((variance + 1e-3 * variance.mean() + 1e-12) * features.shape[1])
    standardised = ((features - mean) / scale).astype(np.float32, copy=False)
    weights = (weights * _class_weights(targets, weights)).astype(np.float32)
    present = np.unique(targets)
    learned = present[1:] if len(present) == 2 else present
    model = LogisticRegression(max_iter=300, tol=3e-4, warm_start=True)
    for inverse_penalty in inverse_penalties:
        with warnings.catch_warnings(action="ignore"):  # Stopping early only regularises more.
            model.set_params(C=inverse_penalty).fit(standardised, targets, weights)
        matrix = np.zeros((features.shape[1], classes), np.float32)
        matrix[:, learned] = model.coef_.T / scale[:, None]
        bias = np.full(classes, _ABSENT_LOGIT, np.float32)
        bias[present] = 0
        bias[learned] = model.intercept_ - mean @ matrix[:, learned]
        yield Affine(matrix, bias)
