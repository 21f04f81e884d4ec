"""From the trials of each fold to one table of predictions, and to the final fit's choices."""

from collections.abc import Mapping, Sequence
from statistics import median_high
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from pass_ray.data.predictions import (
    FOLD_SCHEMA,
    PREDICTION_SCHEMA,
    probabilities_of,
    read_predictions,
)
from pass_ray.evaluation.held_out import HeldOutScores
from pass_ray.evaluation.metrics import evaluate_splits
from pass_ray.evaluation.operating_point import OperatingPoint
from pass_ray.io.names import CROSS_VALIDATION
from pass_ray.training.training_data import TrainingData
from pass_ray.training.trial import FoldChoices, TrialFiles, TrialKey


def trial_predictions(files: TrialFiles, split: str | None = None) -> pa.Table:
    """A finished trial's predictions: all, or those of one split."""
    columns = [name for name in PREDICTION_SCHEMA.names if name != "probabilities"]
    where = [("split", "=", split)] if split else None
    return read_predictions(files.predictions, columns, where)


def pooled_predictions(folds: Mapping[TrialKey, TrialFiles]) -> pa.Table:
    """Each fold's predictions of the rows that it held out, with their `fold`."""
    tables = []
    for key, files in folds.items():
        table = trial_predictions(files, CROSS_VALIDATION)
        tables.append(table.append_column("fold", pa.repeat(key.fold, len(table))))
    return pa.concat_tables(tables).cast(FOLD_SCHEMA)


def fold_choices(folds: Mapping[TrialKey, TrialFiles], classes: Sequence[str]) -> FoldChoices:
    """The median of the finished folds' best epochs, and the mean of their operating points."""
    outcomes = [outcome for files in folds.values() if (outcome := files.outcome())]
    points = [outcome.operating_point for outcome in outcomes if outcome.operating_point]
    point = None
    if points:
        offsets = np.mean([each.offsets for each in points], axis=0)
        point = OperatingPoint(
            float(np.mean([each.scale for each in points])), tuple(offsets.tolist())
        )
    table = pooled_predictions(folds)
    targets = pd.Index(classes).get_indexer(table["label"].to_pandas())
    held_out = HeldOutScores.of(targets, table["group"].to_numpy(), probabilities_of(table))
    return FoldChoices(
        median_high(outcome.best_epoch or 1 for outcome in outcomes), point, held_out
    )


def score_predictions(table: pa.Table, data: TrainingData) -> dict[str, Any]:
    """metrics.json for a table of predictions."""
    rows = table.select(["label", "split", "group"]).to_pandas()
    return evaluate_splits(rows, probabilities_of(table), data.classes, data.ordered)
