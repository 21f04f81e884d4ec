"""Reading a training's history, which holds one dict of scores an epoch."""

from collections.abc import Mapping, Sequence


def best_epoch(history: Sequence[Mapping[str, float]]) -> int:
    """The number, from 1, of the first epoch with the highest `balanced_accuracy`.

    Weighted F1 would prefer a model that finds nothing when one class is rare. A training with no
    validation rows has no such score, and keeps its last epoch.

    Raises:
        ValueError: If `history` is empty.
    """
    scores = [epoch.get("balanced_accuracy", epoch["epoch"]) for epoch in history]
    return scores.index(max(scores)) + 1
