"""From a bag's statistics, or from its mean tile, to the probabilities of the classes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from pass_ray.mil.bags import class_weights
from pass_ray.models.affine import Affine

_PRIOR_PRECISION = 8.0
_CONTROL_PENALTIES = (0.1, 0.01, 0.001)  # For each feature, so that they suit any encoder's width.


class Head(NamedTuple):
    """A class's logit is a weighted sum of its own statistics, and rises with each of them."""

    weights: np.ndarray
    """(classes, statistics), none below 0."""
    offsets: np.ndarray

    @classmethod
    def fit(cls, statistics: np.ndarray, targets: np.ndarray, slopes: Sequence[float]) -> "Head":
        """On (bags, classes, statistics) of held-out bags, with classes weighing equally.

        `slopes` are the prior's logits for a standard deviation of each statistic. With a prior at
        0, a few unlucky slides would leave a model that ranks nothing.
        """
        mean = statistics.mean(0, dtype=np.float64)
        spread = statistics.std(0, dtype=np.float64)
        spread[spread < 1e-6] = np.inf  # A constant gets no weight.
        standard = (statistics - mean) / spread
        classes = len(mean)
        prior = np.concatenate([np.tile(slopes, classes), np.zeros(classes)])
        truth = np.eye(classes)[targets]
        bag_weights = class_weights(targets)

        def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
            logits = (standard * flat[:-classes].reshape(mean.shape)).sum(2) + flat[-classes:]
            logs = special.log_softmax(logits, axis=1)
            residuals = bag_weights[:, None] * (np.exp(logs) - truth)
            gradient = np.append(np.einsum("bc,bcs->cs", residuals, standard), residuals.sum(0))
            pull = _PRIOR_PRECISION * (flat - prior)
            return pull @ (flat - prior) / 2 - bag_weights @ (logs * truth).sum(1), gradient + pull

        bounds = [(0, None)] * mean.size + [(None, None)] * classes
        best = optimize.minimize(loss, prior, jac=True, method="L-BFGS-B", bounds=bounds).x
        weights = best[:-classes].reshape(mean.shape) / spread
        offsets = best[-classes:] - (weights * mean).sum(1)
        return cls(weights.astype(np.float32), offsets.astype(np.float32))

    def __call__(self, statistics: np.ndarray) -> np.ndarray:
        """Probabilities for one bag's (classes, statistics), or for a stack of them."""
        return special.softmax((statistics * self.weights).sum(-1) + self.offsets, axis=-1)


def log_losses(probabilities: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Each row's log loss, weighted so that classes count equally."""
    return -class_weights(targets) * np.log(probabilities[np.arange(len(targets)), targets] + 1e-12)


def fit_mean_pooling(
    means: np.ndarray, targets: np.ndarray, folds: Sequence[tuple[np.ndarray, np.ndarray]]
) -> Affine:
    """The control: logits from each bag's mean tile, with a penalty chosen by `folds`."""
    from sklearn.linear_model import LogisticRegression  # A second to import.

    spread = means.std(0)
    spread[spread < 1e-6] = np.inf  # A constant gets no weight.
    standard = (means - means.mean(0)) / spread
    # The weights lie in the span of the bags, which are often far fewer than the features.
    axes = np.linalg.qr(standard.T)[0]
    standard = standard @ axes

    def fit(rows: np.ndarray, penalty: float) -> Affine:
        model = LogisticRegression(
            C=1 / (penalty * len(spread)), class_weight="balanced", max_iter=300
        )
        model.fit(standard[rows], targets[rows])
        weights = axes @ model.coef_.T / spread[:, None]
        logits = Affine(weights, model.intercept_ - means.mean(0) @ weights)
        is_binary = len(model.classes_) == 2
        return logits.then(Affine(np.array([[0.0, 1.0]]), np.zeros(2))) if is_binary else logits

    def loss(penalty: float) -> float:
        logits = np.concatenate([fit(train, penalty)(means[held]) for train, held in folds])
        checked = np.concatenate([held for _, held in folds])
        return float(log_losses(special.softmax(logits, axis=1), targets[checked]).sum())

    return fit(np.arange(len(targets)), min(_CONTROL_PENALTIES, key=loss))
