"""Scores for class probabilities. They equal scikit-learn's, but take row weights cheaply."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from pass_ray.evaluation.intervals import Blocks, interval, standard_errors
from pass_ray.io.names import in_split_order

METRICS_FILE = "metrics.json"


class Scorer:
    """Scores one split's (N,) class numbers against its (N, classes) probabilities."""

    def __init__(
        self, targets: np.ndarray, probabilities: np.ndarray, ordered: bool = False
    ) -> None:
        self._targets = targets
        self._classes = probabilities.shape[1]
        self._ordered = ordered
        self._cells = targets * self._classes + probabilities.argmax(1)
        self._ranks = [np.unique(column, return_inverse=True)[1] for column in probabilities.T]

    def confusion(self, weights: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(self._cells, weights, self._classes**2).reshape(self._classes, -1)

    def __call__(self, weights: np.ndarray | None = None) -> dict[str, Any]:
        """NaN where a score is undefined. Means over classes take those that are present."""
        weights = np.ones(len(self._targets)) if weights is None else weights
        confusion = self.confusion(weights)
        true = confusion.sum(1)
        called = confusion.sum(0)
        hits = confusion.diagonal()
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
        scores = self(weights)
        confusion = self.confusion(weights)
        true = confusion.sum(1)
        false_alarms = confusion.sum(0) - confusion.diagonal()
        chosen = np.flatnonzero(true) if positive is None else [positive]
        with np.errstate(invalid="ignore"):
            specificity = 1 - false_alarms / (true.sum() - true)
        return {
            "accuracy": scores["accuracy"],
            "balanced_accuracy": scores["balanced_accuracy"],
            "auc": scores["auc"],
            "sensitivity": scores["recall"][chosen].mean(),
            "specificity": specificity[chosen].mean(),
        }

    def _auc(self, target: int, weights: np.ndarray) -> float:
        """The chance that a row of this class outranks another row, with ties counting half."""
        positive = np.bincount(self._ranks[target], weights * (self._targets == target))
        negative = np.bincount(self._ranks[target], weights) - positive
        return positive @ (negative.cumsum() - negative / 2) / (positive.sum() * negative.sum())


def evaluate_splits(
    rows: pd.DataFrame, probabilities: np.ndarray, classes: Sequence[str], ordered: bool = False
) -> dict[str, Any]:
    """metrics.json: `evaluate` for each split of `rows`, which have a `label` and a `group`.

    Each entry's `left_out` counts, by label, the rows whose label is not one of `classes`.
    """
    targets = pd.Index(classes).get_indexer(rows["label"])
    groups = rows["group"].to_numpy()
    metrics = {}
    for split in in_split_order(rows["split"][targets >= 0].unique()):
        in_split = (rows["split"] == split).to_numpy()
        chosen = in_split & (targets >= 0)
        scores = evaluate(targets[chosen], probabilities[chosen], groups[chosen], classes, ordered)
        left_out = rows["label"][in_split & (targets < 0)].value_counts().sort_index()
        metrics[split] = {**scores, "left_out": left_out.to_dict()}
    return metrics


def evaluate(
    targets: np.ndarray,
    probabilities: np.ndarray,
    groups: np.ndarray,
    classes: Sequence[str],
    ordered: bool = False,
) -> dict[str, Any]:
    """One split's scores, with 95% intervals over `groups`. What is undefined is None."""
    scorer = Scorer(targets, probabilities, ordered)
    blocks = Blocks.of(groups)
    scores = scorer()
    errors = standard_errors(scorer, blocks)
    recall = scores.pop("recall")
    sizes = np.bincount(targets, minlength=len(classes))
    present = sizes[sizes > 0]
    # A mean of recalls varies as one proportion of this many rows would.
    balanced_rows = len(present) ** 2 / (1 / present).sum()
    rows = {"accuracy": len(targets), "balanced_accuracy": balanced_rows, "auc": balanced_rows}
    intervals: dict[str, Any] = {
        name: interval(
            value,
            float(errors[name]),
            blocks,
            rows.get(name) if name != "auc" or not errors[name] else None,
            lowest=-1.0 if name == "quadratic_kappa" else 0.0,
        )
        for name, value in scores.items()
    }
    intervals["recall"] = {
        name: interval(recall[target], errors["recall"][target], blocks, sizes[target])
        for target, name in enumerate(classes)
    }
    return {
        **{name: _plain(value) for name, value in scores.items()},
        "recall": dict(zip(classes, map(_plain, recall), strict=True)),
        "intervals": intervals,
        "resampled_by": blocks.unit,
        "groups": blocks.units if blocks.unit == "group" else None,
        "rows": len(targets),
        "confusion": scorer.confusion().tolist(),
    }


def _plain(value: float) -> float | None:
    return None if np.isnan(value) else float(value)
