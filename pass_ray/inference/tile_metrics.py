"""Scores for the rows of predictions.parquet, with the groups that a model has seen kept apart."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pass_ray.data.predictions import prediction_batches, probabilities_of
from pass_ray.evaluation.metrics import evaluate_splits
from pass_ray.evaluation.summary import score_lines
from pass_ray.inference.truth import class_names, knows_its_groups, was_seen
from pass_ray.kernels.seeds import generator
from pass_ray.messages import counted, tally
from pass_ray.models.model_config import ModelConfig

MOST_SCORED_ROWS = 1_000_000  # More would move no score, and would fill the driver's memory.
SEEN_SUFFIX = " (seen)"


def read_sample(path: str, columns: Sequence[str], total: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Columns and probabilities of all `total` rows, or of about `MOST_SCORED_ROWS` of them."""
    rng = generator("scored rows")
    fraction = MOST_SCORED_ROWS / max(total, 1)
    batches = [
        batch.filter(rng.random(len(batch)) < fraction)
        for batch in prediction_batches(path, [*columns, "probabilities"])
    ]
    table = pa.Table.from_batches(batches)
    return table.drop_columns("probabilities").to_pandas(), probabilities_of(table)


def read_false_positives(path: str, most: int) -> dict[str, np.ndarray]:
    """The `most` highest scores of each slide's false detections."""
    scores: dict[str, np.ndarray] = {}
    for batch in prediction_batches(path, ["slide", "map_probability", "false_positive"]):
        false = batch.filter(pc.field("false_positive")).to_pandas()
        for slide, same in false.groupby("slide")["map_probability"]:
            earlier = scores.get(slide, np.empty(0, np.float32))
            scores[slide] = np.sort(np.concatenate([earlier, same]))[-most:].copy()
    return scores


def as_classes(labels: pd.Series, classes: Sequence[str]) -> pd.Series:
    return labels.replace(class_names(classes))


def score_patches(path: str, total: int, config: ModelConfig) -> tuple[dict[str, Any], list[str]]:
    """metrics.json for the `total` patches in `path`, and the lines that sum it up.

    Each split has an entry, whose `seen` says whether the model met its groups: None if that is
    not known. Of a split with both kinds, the seen rows have an entry of their own.
    """
    rows, probabilities = read_sample(path, ["label", "split", "group"], total)
    rows["label"] = as_classes(rows["label"], config.classes)
    seen = was_seen(config, rows)
    scorable = rows["label"].isin(config.classes)
    is_mixed = rows["split"].isin(rows["split"][~seen & scorable])
    rows["split"] = rows["split"].mask(seen & is_mixed, rows["split"] + SEEN_SUFFIX)
    metrics = evaluate_splits(rows, probabilities, config.classes, config.ordered)
    for split, scores in metrics.items():
        members = (rows["split"] == split) & scorable
        can_tell = knows_its_groups(config) and (rows["group"][members] != "").all()
        scores["seen"] = True if seen[members].any() else False if can_tell else None

    lines = []
    for kind, title in (
        (False, "Groups that the model has not seen:"),
        (None, "Without groups, it is not known whether the model learned from these:"),
        (True, "Groups that the model has seen, whose scores flatter it:"),
    ):
        if same := {split: scores for split, scores in metrics.items() if scores["seen"] is kind}:
            lines += [title, *score_lines(same)]
    unscored = rows["label"][~rows["split"].isin(metrics) & (rows["label"] != "")]
    if len(unscored):
        named = tally(unscored.value_counts().to_dict())
        lines.append(f"Not scored, having none of the model's classes: {named}.")
    if metrics and len(rows) < total:
        lines.append(f"These count a random sample of {counted(len(rows), 'patch')}.")
    return metrics, lines
