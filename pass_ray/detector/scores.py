"""The experiment's scores: each partition's, from a stream of features, and then their means."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pass_ray.data.feature_store import View
from pass_ray.detector.experiment import Condition, ReadFeatures, TransferExperiment
from pass_ray.detector.split_plan import Partition, held_out_rows
from pass_ray.evaluation.intervals import Blocks, interval, jackknife_variance
from pass_ray.evaluation.metrics import Scorer

SCORES = ("accuracy", "auc", "sensitivity", "specificity", "balanced_accuracy")
_CELL = ["hr", "lr", "sigma", "condition", "split"]
_ROWS_AT_ONCE = 40_000


def in_batches(positions: np.ndarray) -> list[np.ndarray]:
    """`positions` in runs whose features fit in memory."""
    return np.split(positions, range(_ROWS_AT_ONCE, len(positions), _ROWS_AT_ONCE))


def predict_rows(
    conditions: Mapping[str, Condition], read: ReadFeatures, positions: np.ndarray
) -> dict[str, np.ndarray]:
    """Each condition's probabilities for the rows at `positions`. Each view is read once."""
    batches: dict[str, list[np.ndarray]] = {name: [] for name in conditions}
    for batch in in_batches(positions):
        for view in {condition.view for condition in conditions.values()}:
            features = read(view, batch)
            for name, condition in conditions.items():
                if condition.view == view:
                    batches[name].append(condition.classifier(features))
    return {name: np.concatenate(found) for name, found in batches.items()}


def score_partition(
    table: pd.DataFrame,
    partition: Partition,
    experiments: Sequence[TransferExperiment],
    read: ReadFeatures,
    views: tuple[View, View],
    positive: int | None,
) -> Iterator[dict[str, Any]]:
    """A record for each condition and split, with the partition's held-out folds pooled.

    Args:
        table: A SplitPlan's.
        experiments: One for each fold that is tested.
        views: The high-resolution one, and the low.

    Yields:
        The cell, its `scores`, those with each jackknife block `left_out`, and those `by_fold`.
    """
    high, low = views
    tested = [held_out_rows(table, partition, fold) for fold in range(partition.tested)]
    predictions = [
        predict_rows(experiment.conditions(high, low), read, positions)
        for experiment, positions in zip(experiments, tested, strict=True)
    ]
    rows = table[["split", "target", "block", partition.column]].iloc[np.concatenate(tested)]
    blocks = table.groupby("split", observed=True)["block"].max() + 1
    for condition in list(predictions[0]):
        probabilities = np.concatenate([fold.pop(condition) for fold in predictions])
        for split in rows["split"].unique():
            members = (rows["split"] == split).to_numpy()
            scorer = Scorer(rows["target"].to_numpy(int)[members], probabilities[members])
            block = rows["block"].to_numpy()[members]
            fold = rows[partition.column].to_numpy()[members]
            yield {
                "hr": high.downsample,
                "lr": low.downsample,
                "sigma": low.sigma,
                "condition": condition,
                "split": split,
                "first_repeat": partition.first_repeat,
                "pca_ranks": [experiment.pca_rank(high) for experiment in experiments],
                "scores": _scores(scorer, positive, np.ones(len(block), bool)),
                "left_out": [_scores(scorer, positive, block != b) for b in range(blocks[split])],
                "by_fold": [_scores(scorer, positive, fold == k) for k in range(partition.tested)],
            }


def _scores(scorer: Scorer, positive: int | None, counted: np.ndarray) -> list[float]:
    """SCORES for the rows that a mask marks."""
    if not counted.any():
        return [np.nan] * len(SCORES)
    found = scorer.detection(positive, counted.astype(float))
    return [float(found[name]) for name in SCORES]


def results_table(
    records: Sequence[Mapping[str, Any]], blocks: Mapping[str, Blocks]
) -> pd.DataFrame:
    """results.csv: each cell's mean over partitions, its standard error and its 95% interval."""
    lines = []
    for _, same in pd.DataFrame(records).groupby(_CELL, sort=False):
        line = same[_CELL].iloc[0].to_dict()
        weights = same["by_fold"].map(len).to_numpy()
        means = _mean(np.array(same["scores"].tolist()), weights)
        left_out = _mean(np.array(same["left_out"].tolist()), weights)
        errors = np.sqrt(jackknife_variance(left_out))  # NaN with one block.
        line |= dict(zip(SCORES, means, strict=True))
        line |= {f"{name}_sd": error for name, error in zip(SCORES, errors, strict=True)}
        split = blocks[line["split"]]
        for name, mean, error in zip(SCORES, means, errors, strict=True):
            # Never narrower than a proportion of the patches is, as in metrics.json.
            rows = None if name == "auc" and error else len(split.numbers)
            bounds = interval(mean, error, split, rows)
            line[f"{name}_low"], line[f"{name}_high"] = bounds or (np.nan, np.nan)
        lines.append(line)
    return pd.DataFrame(lines).sort_values(["hr", "lr", "sigma"], kind="stable")


def _mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Along axis 0, over the values that are defined."""
    return np.ma.filled(np.ma.average(np.ma.masked_invalid(values), 0, weights), np.nan)


def repeats_table(records: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
    """repeats.csv: each cell's scores on each held-out fold."""
    lines = [
        {
            "repeat": record["first_repeat"] + fold,
            **{name: record[name] for name in _CELL},
            **dict(zip(SCORES, scores, strict=True)),
            "pca_rank": record["pca_ranks"][fold],
        }
        for record in records
        for fold, scores in enumerate(record["by_fold"])
    ]
    return pd.DataFrame(lines).sort_values("repeat", kind="stable")
