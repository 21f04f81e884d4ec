from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.cross_decomposition import PLSRegression
from sklearn.svm import SVC

from pass_ray.data.feature_store import View
from pass_ray.data.manifest import load_manifest
from pass_ray.data.patches import read_scales
from pass_ray.detector import estimators
from pass_ray.detector.experiment import CONDITIONS, Study, split_for
from pass_ray.models.extractors import FeatureExtractor

HIGH, LOW = View(1), View(2)


def world(count=600, classes=2, seed=0):
    """Low-resolution features are a turned, shifted copy: useless as they are, but mappable."""
    rng = np.random.default_rng(seed)
    targets = np.arange(count) % classes
    high = rng.normal(size=(count, 12)) + 3 * np.eye(12)[targets]
    low = high @ np.linalg.qr(rng.normal(size=(12, 12)))[0] + 5 + rng.normal(0, 0.2, high.shape)
    names = list(map(str, range(count)))
    rows = pd.DataFrame(
        {
            "id": names,
            "digest": names,
            "target": targets,
            "label": targets.astype(str),
            "split": "train",
            "group": (np.arange(count) // 20).astype(str),
        }
    )
    return rows, {HIGH: high.astype("f4"), LOW: low.astype("f4")}


def accuracies(rows, features, classes=2):
    study = Study(rows, split_for(rows, 0, 0), features.__getitem__, classes, None)
    return {row["condition"]: row["accuracy"] for row in study.results(HIGH, LOW)}


@pytest.mark.parametrize("classes", [2, 4])
def test_pls_recovers_what_low_resolution_loses(classes):
    found = accuracies(*world(classes=classes), classes)
    assert tuple(found) == CONDITIONS
    assert min(found["hr"], found["pls"], found["lr-retrained"], found["pls-retrained"]) > 0.9
    assert found["lr"] < 0.7


def test_shuffled_labels_score_at_chance():
    rows, features = world(1500)
    rows["target"] = np.random.default_rng(1).permutation(rows["target"])
    rows["label"] = rows["target"].astype(str)
    assert list(accuracies(rows, features).values()) == pytest.approx([0.5] * 7, abs=0.07)


def test_shuffled_labels_score_at_chance_on_real_patches(real_data):
    rows = load_manifest(str(real_data / "pcam"))
    rows, scales, _ = read_scales(rows, (96, 96), [1, 4])
    labels = np.random.default_rng(0).permutation(rows["label"])
    rows = rows.assign(label=labels, target=(labels == "tumor").astype(int), digest=rows["id"])
    describe = FeatureExtractor(
        {"descriptor": "mclbp", "pooling": "sum", "denoiser": "builtin"}, {}
    )

    @cache
    def features(view):
        named = zip(scales[view.downsample], rows["id"], strict=True)
        images = [describe.noisy(describe.pixels(image), view, 0, name) for image, name in named]
        return describe.for_learning(describe(images, view))

    study = Study(rows, split_for(rows, 0, 0), features, 2, 1)
    found = [row["accuracy"] for row in study.results(HIGH, View(4, 0.1))]
    assert found == pytest.approx([0.5] * 7, abs=0.06)  # Three standard errors.


def test_test_rows_affect_no_fit_and_unlabelled_rows_do():
    rows, features = world(300)
    rows.loc[::3, ["label", "target"]] = "", -1
    splits = split_for(rows, 0, 0)
    assert splits.groupby(rows["group"]).nunique().max() == 1

    def fitted(scrambled):
        changed = {
            view: np.where(scrambled.to_numpy()[:, None], values[::-1], values)
            for view, values in features.items()
        }
        return Study(rows, splits, changed.__getitem__, 2, 1).detector([HIGH, LOW])

    untouched = fitted(splits == "neither")
    np.testing.assert_equal(fitted(splits == "test"), untouched)
    name = "downsample2-sigma0/mapping/weights"
    assert not np.array_equal(fitted(rows["target"] < 0)[name], untouched[name])


@pytest.mark.parametrize("varying", [0, 3, 12])
def test_constant_columns_and_few_rows_lower_the_rank(varying):
    rows, features = world(9)
    for values in features.values():
        values[:, varying:] = 0.25
    rows["group"] = ""
    study = Study(rows, split_for(rows, 0, 0), features.__getitem__, 2, 1)
    assert all(
        0 <= row["accuracy"] <= 1 and row["pca_rank"] <= 5 for row in study.results(HIGH, LOW)
    )
    assert all(np.isfinite(values).all() for values in study.detector([HIGH, LOW]).values())


def test_the_saved_arrays_compute_what_scikit_learn_does():
    rows, features = world()
    high, low, targets = features[HIGH], features[LOW], rows["target"].to_numpy()
    exact, approximate = (
        estimators.fit_svm(high, targets, 2, estimators.Choice(12, 8), kind)
        for kind in (True, False)
    )
    reference = SVC(C=8, gamma=float(exact.gamma[0])).fit(high, targets)
    assert np.allclose(exact(high)[:, 1], reference.decision_function(high), atol=1e-3)
    assert np.mean(approximate(high).argmax(1) == reference.predict(high)) > 0.97
    mapped = estimators.fit_mapping(low, high, np.arange(600))(low)
    assert np.allclose(
        mapped, PLSRegression(12, scale=False).fit(low, high).predict(low), atol=1e-2
    )
