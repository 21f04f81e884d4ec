"""metrics.json of `mil`: scores for slides, for patients, and for the mean-pooling control."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from pass_ray.evaluation.intervals import Blocks, interval, standard_errors
from pass_ray.evaluation.metrics import Scorer, evaluate, evaluate_splits


def mil_metrics(
    slides: pd.DataFrame,
    probabilities: np.ndarray,
    control: np.ndarray,
    classes: Sequence[str],
    positive: int | None,
) -> dict[str, Any]:
    """Each split's slide scores, which also hold `patients`, `mean_pooling` and `auc_gain`.

    `slides` have a `split`, `group`, `label` and `target`. The two arrays are (slides, classes).
    """
    metrics = evaluate_splits(slides, probabilities, classes)
    for split, scores in metrics.items():
        members = (slides["split"] == split).to_numpy()
        targets = slides["target"].to_numpy()[members]
        groups = slides["group"].to_numpy()[members]
        ours = probabilities[members]
        scores["patients"] = _patient_scores(targets, groups, ours, classes, positive)
        scores["mean_pooling"] = evaluate(targets, control[members], groups, classes)
        scores["auc_gain"] = _auc_gain(targets, groups, ours, control[members])
    return metrics


def _patient_scores(
    targets: np.ndarray,
    groups: np.ndarray,
    probabilities: np.ndarray,
    classes: Sequence[str],
    positive: int | None,
) -> dict[str, Any] | None:
    """A patient's probabilities are the mean over their slides, if labels go with patients.

    Where a patient's slides can differ and one of two classes is to be detected, a patient has it
    if any slide does, and takes the most suspicious slide's. Otherwise such patients are left out.
    """
    labels = pd.Series(targets).groupby(groups)
    by_patient = pd.DataFrame(probabilities).groupby(groups)
    is_mixed = (labels.nunique() > 1).to_numpy()
    truth = labels.first().to_numpy(copy=True)
    pooled = by_patient.mean().to_numpy()
    pooling = "mean"
    if is_mixed.any() and positive is not None and len(classes) == 2:
        truth[is_mixed] = positive
        pooled = probabilities[by_patient[positive].idxmax()]
        pooling = "highest"
        is_mixed = np.zeros(len(truth), bool)
    if is_mixed.all():
        return None
    names = labels.size().index.to_numpy()
    scores = evaluate(truth[~is_mixed], pooled[~is_mixed], names[~is_mixed], classes)
    return {**scores, "pooling": pooling, "mixed_left_out": int(is_mixed.sum())}


def _auc_gain(
    targets: np.ndarray, groups: np.ndarray, ours: np.ndarray, control: np.ndarray
) -> dict[str, Any] | None:
    """Our AUC less the control's, with an interval that is paired over patients."""
    scorers = (Scorer(targets, ours), Scorer(targets, control))

    def gain(weights: np.ndarray | None) -> dict[str, float]:
        return {"auc": scorers[0](weights)["auc"] - scorers[1](weights)["auc"]}

    blocks = Blocks.of(groups)
    value = float(gain(None)["auc"])
    error = float(standard_errors(gain, blocks)["auc"])
    bounds = interval(value, error, blocks, lowest=-1.0)
    return None if np.isnan(value) else {"value": value, "interval": bounds}
