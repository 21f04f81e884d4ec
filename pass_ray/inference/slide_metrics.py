"""Scores for scanned slides, as far as labels and annotations allow."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow.compute as pc

from pass_ray.data.predictions import probabilities_of, read_predictions
from pass_ray.evaluation.metrics import Scorer, evaluate_splits
from pass_ray.inference.lesions import FALSE_POSITIVES_PER_SLIDE, froc


def score_cohort(
    predictions: str, slides: Sequence[dict[str, Any]], classes: list[str], positive: int
) -> dict[str, Any]:
    """`slides` have a `label`, a `score` if scanned, and `matches` if all lesions are known."""
    metrics: dict[str, Any] = {}
    # A tumour slide's label is not true of each tile, so tiles count only if their share is known.
    known = read_predictions(
        predictions,
        ["label", "group"],
        (pc.field("label") != "") & ~pc.field("tumor").is_null(nan_is_null=True),
    )
    if len(known):
        rows = known.drop_columns("probabilities").to_pandas().assign(split="tiles")
        metrics |= evaluate_splits(rows, probabilities_of(known), classes)
    labelled = [slide for slide in slides if slide["label"] and "score" in slide]
    targets = np.array(
        [slide["label"].lower() == classes[positive].lower() for slide in labelled], int
    )
    if len(set(targets)) == 2:
        scores = np.array([slide["score"] for slide in labelled])
        metrics["slide_auc"] = float(
            Scorer(targets, np.column_stack([1 - scores, scores]))()["auc"]
        )
    matches = [slide["matches"] for slide in slides if "matches" in slide]
    if hits := [score for found, _ in matches for score in found]:
        curve = froc(hits, [score for _, false in matches for score in false], len(matches))
        metrics["froc"], metrics["lesions"] = float(np.mean(curve)), len(hits)
        metrics["sensitivity_by_false_positives"] = dict(
            zip(FALSE_POSITIVES_PER_SLIDE, curve, strict=True)
        )
    return metrics
