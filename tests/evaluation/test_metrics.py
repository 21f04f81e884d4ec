import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from pass_ray.evaluation.metrics import Scorer, evaluate, evaluate_splits
from pass_ray.evaluation.summary import score_lines
from tests.making import manifest_of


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


def simulated_split(rng, groups):
    """Uneven groups whose accuracies differ with a standard deviation of 8 points, about 0.8."""
    sizes = np.ceil(rng.lognormal(4, 0.7, groups)).astype(int)
    group = np.repeat(np.arange(groups), sizes)
    targets = rng.integers(2, size=len(group))
    correct = rng.random(len(group)) < rng.beta(19.2, 4.8, groups)[group]
    return targets, np.eye(2)[np.where(correct, targets, 1 - targets)], group.astype(str)


@pytest.mark.parametrize("groups", [3, 10, 50])
def test_intervals_cover_the_score_on_new_groups(groups):
    rng = np.random.default_rng(groups)
    found = [evaluate(*simulated_split(rng, groups), "ab")["intervals"] for _ in range(250)]
    for score in ("accuracy", "balanced_accuracy"):
        bounds = np.array([intervals[score] for intervals in found])
        assert 0.9 <= np.mean((bounds[:, 0] <= 0.8) & (bounds[:, 1] >= 0.8)) <= 0.99


def test_the_interval_of_equal_groups_is_students():
    targets, groups = np.arange(400) % 2, np.arange(400) // 20
    probabilities = np.eye(2)[np.where(groups < 5, 1 - targets, targets)]  # Five bad slides.
    found = evaluate(targets, probabilities, groups.astype(str), "ab")
    expected = stats.ttest_1samp([0] * 5 + [1] * 15, 0).confidence_interval()
    assert found["intervals"]["accuracy"] == pytest.approx(tuple(expected))


@pytest.mark.parametrize(
    ("groups", "unit", "count", "has_interval"),
    [
        (["s1"] * 8, "group", 1, False),
        (["s1"] * 4 + ["s2"] * 4, "group", 2, True),
        ([""] + ["s1"] * 3 + ["s2"] * 4, "group", 3, True),
        ([""] * 8, "patch", None, True),
    ],
)
def test_what_an_interval_counts(groups, unit, count, has_interval):
    targets = np.arange(8) % 2
    found = evaluate(targets, np.eye(2)[targets], np.array(groups), "ab")
    assert (found["resampled_by"], found["groups"]) == (unit, count)
    bounds = found["intervals"]["accuracy"]
    assert (bounds is not None) == has_interval
    assert not bounds or bounds[0] < 0.7  # Eight right of eight proves little.


def test_rows_of_an_unknown_class_are_counted_and_named():
    rows = manifest_of(["a", "b", "a", "b", "normal", "normal"], splits="test")
    metrics = evaluate_splits(rows, np.eye(2)[[0, 1, 0, 1, 0, 0]], ["a", "b"])
    assert (metrics["test"]["rows"], metrics["test"]["left_out"]) == (4, {"normal": 2})
    assert "test (same-slide): " in score_lines(metrics)[0]
    assert "2 normal" in score_lines(metrics)[-1]
