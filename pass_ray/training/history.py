"""A training's history, which holds one dict of scores an epoch."""

from collections.abc import Mapping, Sequence

import numpy as np

from pass_ray.evaluation.metrics import Scorer


def best_epoch(history: Sequence[Mapping[str, float]]) -> int:
    """The number, from 1, of the first epoch with the highest `balanced_accuracy`.

    Weighted F1 would prefer a model that finds nothing when one class is rare. A training with no
    validation rows has no such score, and keeps its last epoch.

    Raises:
        ValueError: If `history` is empty.
    """
    scores = [epoch.get("balanced_accuracy", epoch["epoch"]) for epoch in history]
    return scores.index(max(scores)) + 1


def validation_scores(targets: np.ndarray, probabilities: np.ndarray) -> dict[str, float]:
    """An epoch's scores on the validation rows, or none if there are no such rows."""
    if not len(targets):
        return {}
    scores = Scorer(targets, probabilities)()
    log_loss = -np.log(probabilities[np.arange(len(targets)), targets].clip(1e-12)).mean()
    names = ("accuracy", "balanced_accuracy", "weighted_f1")
    return {"validation_loss": float(log_loss), **{name: float(scores[name]) for name in names}}
