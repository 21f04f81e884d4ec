import numpy as np
import pytest
from sklearn import metrics

from pass_ray.evaluation.metrics import Scorer, evaluate


@pytest.mark.parametrize("seed", range(6))
def test_weighted_scores_equal_scikit_learns(seed):
    rng, classes = np.random.default_rng(seed), 2 + seed
    targets = rng.integers(classes - (seed > 2), size=200)  # At times a class is missing.
    probabilities = (rng.random((200, classes)) + 0.3 * np.eye(classes)[targets]).round(1)
    weights, called = rng.integers(3, size=200).astype(float), probabilities.argmax(1)
    found, weighted = Scorer(targets, probabilities, True)(weights), {"sample_weight": weights}
    present = np.unique(targets)
    recall = metrics.recall_score(targets, called, labels=present, average=None, **weighted)
    assert found.pop("recall")[present] == pytest.approx(recall)
    assert found == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(targets, called, **weighted),
            "weighted_f1": metrics.f1_score(targets, called, average="weighted", **weighted),
            "balanced_accuracy": recall.mean(),
            "auc": np.mean(
                [
                    metrics.roc_auc_score(targets == c, probabilities[:, c], **weighted)
                    for c in present
                ]
            ),
            "quadratic_kappa": metrics.cohen_kappa_score(
                targets, called, labels=range(classes), weights="quadratic", **weighted
            ),
        }
    )


def test_intervals_are_binomial_by_patch_and_wider_by_group():
    targets, groups = np.arange(400) % 2, np.arange(400) // 20
    probabilities = np.eye(2)[np.where(groups < 5, 1 - targets, targets)]  # Five bad slides.
    by_patch, by_group = (evaluate(targets, probabilities, g, "ab") for g in (groups * 0, groups))
    assert by_patch["intervals"]["accuracy"] == pytest.approx([0.708, 0.792], abs=0.01)
    assert by_group["intervals"]["accuracy"] == pytest.approx([0.56, 0.94], abs=0.05)
    assert (by_patch["resampled_by"], by_group["resampled_by"]) == ("patch", "group")
