"""Scores for class probabilities, with bootstrap intervals.

They equal scikit-learn's, but take row weights cheaply, which makes 1,000 resamples quick.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from pass_ray.io.names import in_split_order
from pass_ray.kernels.seeds import generator

METRICS_FILE = "metrics.json"
RESAMPLES = 1000
ENOUGH_GROUPS = 10


class Scorer:
    """Scores one split's (N,) class numbers against its (N, classes) probabilities."""

    def __init__(
        self, targets: np.ndarray, probabilities: np.ndarray, ordered: bool = False
    ) -> None:
        self._targets, self._classes, self._ordered = targets, probabilities.shape[1], ordered
        self._cells = targets * self._classes + probabilities.argmax(1)
        self._ranks = [np.unique(column, return_inverse=True)[1] for column in probabilities.T]

    def confusion(self, weights: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(self._cells, weights, self._classes**2).reshape(self._classes, -1)

    def __call__(self, weights: np.ndarray | None = None) -> dict[str, Any]:
        """NaN where a score is undefined. Means over classes take those that are present."""
        weights = np.ones(len(self._targets)) if weights is None else weights
        confusion = self.confusion(weights)
        true, called, hits = confusion.sum(1), confusion.sum(0), confusion.diagonal()
        present = np.flatnonzero(true)
        with np.errstate(invalid="ignore", divide="ignore"):
            scores = {
                "accuracy": hits.sum() / true.sum(),
                "weighted_f1": (2 * hits * true / (true + called))[present].sum() / true.sum(),
                "balanced_accuracy": (hits / true)[present].mean(),
                "auc": np.mean([self._auc(target, weights) for target in present.tolist()]),
                "recall": hits / true,
            }
            if self._ordered:
                cost = np.subtract.outer(*[np.arange(self._classes)] * 2) ** 2
                by_chance = (cost * np.outer(true, called)).sum() / true.sum()
                scores["quadratic_kappa"] = 1 - (cost * confusion).sum() / by_chance
        return scores

    def detection(
        self, positive: int | None, weights: np.ndarray | None = None
    ) -> dict[str, float]:
        """Sensitivity and specificity are for `positive` or, if None, means over the classes."""
        scores, confusion = self(weights), self.confusion(weights)
        true, false_alarms = confusion.sum(1), confusion.sum(0) - confusion.diagonal()
        chosen = np.flatnonzero(true) if positive is None else [positive]
        with np.errstate(invalid="ignore"):
            specificity = 1 - false_alarms / (true.sum() - true)
        return {
            "accuracy": scores["accuracy"],
            "auc": scores["auc"],
            "sensitivity": scores["recall"][chosen].mean(),
            "specificity": specificity[chosen].mean(),
        }

    def _auc(self, target: int, weights: np.ndarray) -> float:
        """The chance that a row of this class outranks another row, with ties counting half."""
        positive = np.bincount(self._ranks[target], weights * (self._targets == target))
        negative = np.bincount(self._ranks[target], weights) - positive
        return positive @ (negative.cumsum() - negative / 2) / (positive.sum() * negative.sum())


def resampling_units(groups: np.ndarray) -> tuple[np.ndarray, str]:
    """Each row's unit, and what units are: groups if there are enough, or else patches."""
    names, units = np.unique(groups.astype(str), return_inverse=True)
    if len(names) >= ENOUGH_GROUPS and names[0] != "":
        return units, "group"
    return np.arange(len(groups)), "patch"


def resampled_weights(units: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    count = units.max() + 1
    return np.bincount(rng.integers(count, size=count), minlength=count)[units].astype(float)


def evaluate_splits(
    rows: pd.DataFrame, probabilities: np.ndarray, classes: Sequence[str], ordered: bool = False
) -> dict[str, Any]:
    """metrics.json, from each split's rows whose label is one of `classes`."""
    targets, groups = pd.Index(classes).get_indexer(rows["label"]), rows["group"].to_numpy()
    metrics = {}
    for split in in_split_order(rows["split"][targets >= 0].unique()):
        chosen = (rows["split"] == split).to_numpy() & (targets >= 0)
        metrics[split] = evaluate(
            targets[chosen], probabilities[chosen], groups[chosen], classes, ordered
        )
    return metrics


def evaluate(
    targets: np.ndarray,
    probabilities: np.ndarray,
    groups: np.ndarray,
    classes: Sequence[str],
    ordered: bool = False,
) -> dict[str, Any]:
    """One split's entry in metrics.json, with 95% intervals."""
    scorer, rng = Scorer(targets, probabilities, ordered), generator("bootstrap")
    units, unit = resampling_units(groups)
    scores = scorer()
    resamples = RESAMPLES if len(targets) <= 100_000 else RESAMPLES // 10
    samples = [scorer(resampled_weights(units, rng)) for _ in range(resamples)]

    def interval(values: list[float]) -> list[float] | None:
        defined = [value for value in values if not np.isnan(value)]
        return np.percentile(defined, [2.5, 97.5]).tolist() if defined else None

    def plain(value: float) -> float | None:
        return None if np.isnan(value) else float(value)

    recall = scores.pop("recall")
    intervals: dict[str, Any] = {
        name: interval([sample[name] for sample in samples]) for name in scores
    }
    intervals["recall"] = {
        name: interval([sample["recall"][target] for sample in samples])
        for target, name in enumerate(classes)
    }
    return {
        **{name: plain(value) for name, value in scores.items()},
        "recall": dict(zip(classes, map(plain, recall), strict=True)),
        "intervals": intervals,
        "resampled_by": unit,
        "rows": len(targets),
        "confusion": scorer.confusion().tolist(),
    }
