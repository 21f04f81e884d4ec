import numpy as np
import pytest
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

from pass_ray.evaluation.metrics import evaluate
from pass_ray.evaluation.summary import caveats
from pass_ray.training.frozen_head import fit_head, tune_head
from pass_ray.training.mixing import mix_pixels


def cohort(signal, classes=2):
    """Twenty patients, who each shift every feature."""
    rng = np.random.default_rng(0)
    units = np.arange(600) // 30
    targets = rng.choice(classes, 600, p=softmax(-np.arange(classes)))
    features = rng.normal(size=(600, 20)) + rng.normal(size=(20, 20))[units] / 2
    features[:, :classes] += signal * np.eye(classes)[targets]
    return (50 + 7 * features).astype(np.float32), targets, units


@pytest.mark.parametrize("classes", [2, 3])
def test_the_head_is_scikit_learns_balanced_regression_on_standardised_features(classes):
    features, targets, _ = cohort(1.5, classes)
    scaled = (features - features.mean(0)) / features.std(0) / np.sqrt(20)
    oracle = LogisticRegression(C=3, class_weight="balanced").fit(scaled, targets)
    head = fit_head(features, np.eye(classes)[targets], 3)
    assert softmax(head(features), axis=1) == pytest.approx(oracle.predict_proba(scaled), abs=0.02)


def test_labels_that_mean_nothing_score_at_chance_and_are_said_to():
    chosen = {}
    for signal in (0, 3):
        features, targets, units = cohort(signal)
        tuning = tune_head(features, targets, units, 2)
        groups = units[tuning.held].astype(str)
        scores = evaluate(targets[tuning.held], softmax(tuning.logits, axis=1), groups, "ab")
        assert any("chance" in sentence for sentence in caveats(scores)) == (signal == 0)
        chosen[signal] = tuning.inverse_penalty
    assert chosen[0] < chosen[3]


def test_a_class_that_was_never_met_is_never_called():
    features, targets, _ = cohort(2)
    head = fit_head(features, np.eye(3)[2 * targets], 3)
    assert set(head(features).argmax(1)) == {0, 2}


@pytest.mark.parametrize("method", ["cutmix", "mixup"])
def test_a_mixed_patch_belongs_to_each_class_as_its_pixels_do(method):
    targets = np.arange(8) % 2
    images = np.broadcast_to(200 * targets[:, None, None, None], (8, 32, 32, 3)).astype(np.uint8)
    batches = [mix_pixels(images, targets, method, 2, np.random.default_rng(n)) for n in range(6)]
    for mixed, memberships in batches:
        assert mixed.mean((1, 2, 3)) / 200 == pytest.approx(memberships[:, 1], abs=0.01)
    assert any((memberships % 1).any() for _, memberships in batches)
