import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr
from sklearn.cross_decomposition import PLSRegression
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from sklearn.svm import SVC

from pass_ray import InputError, TransferSettings
from pass_ray.data.feature_store import View
from pass_ray.data.manifest import load_manifest
from pass_ray.data.patches import read_scales
from pass_ray.detector import experiment, scores
from pass_ray.detector.arrays import Classifier
from pass_ray.detector.estimators import SvmSettings, fit_pls, fit_svm
from pass_ray.detector.experiment import CONDITIONS, TransferExperiment
from pass_ray.detector.model import view_for_size, view_name
from pass_ray.detector.selection import TrainingRows
from pass_ray.detector.split_plan import SplitPlan, held_out_rows, training_rows
from pass_ray.models.descriptors import MclbpDescriptor
from pass_ray.models.extractors import FeatureExtractor
from pass_ray.models.model_config import DetectorConfig

HIGH, LOW = View(1), View(2)
ONE_SPLIT = TransferSettings(repeats=1)


def world(count=600, classes=2, targets=None, gap=3):
    """Low-resolution features are a turned, shifted copy: useless as they are, but mappable."""
    rng = np.random.default_rng(0)
    targets = np.arange(count) % classes if targets is None else targets
    high = rng.normal(size=(count, 12)) + gap * np.eye(12)[targets]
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


def reader(features):
    return lambda view, positions: features[view][positions]


def experiments(plan, partition, features):
    classes = plan.table["target"].max() + 1
    masks = (training_rows(plan.table, partition, fold) for fold in range(partition.tested))
    return [TransferExperiment(plan.table, mask, reader(features), classes) for mask in masks]


def results(rows, features, settings=ONE_SPLIT, low=LOW):
    plan = SplitPlan.of(rows, settings)
    records = []
    for partition in plan.partitions:
        fitted = experiments(plan, partition, features)
        records += scores.score_partition(
            plan.table, partition, fitted, reader(features), (HIGH, low), 1
        )
    return scores.results_table(records, plan.blocks).set_index("condition")


@pytest.mark.parametrize("classes", [2, 4])
def test_pls_recovers_what_low_resolution_loses(classes):
    found = results(*world(classes=classes))["accuracy"]
    assert tuple(found.index) == CONDITIONS
    assert found.drop(["lr", "bm3d"]).min() > 0.9
    assert found["lr"] < 0.7


def test_shuffled_labels_score_at_chance_on_real_patches(real_data):
    rows = load_manifest(str(real_data / "pcam")).iloc[::3]
    rows, scales, _ = read_scales(rows, (96, 96), [1, 4])
    labels = np.random.default_rng(0).permutation(rows["label"])
    rows = rows.assign(label=labels, target=(labels == "tumor").astype(int), digest=rows["id"])
    extractor = FeatureExtractor(MclbpDescriptor(), {})
    features = {View(d): np.sqrt(extractor.encode(images)) for d, images in scales.items()}
    found = results(rows, features, low=View(4))["accuracy"]
    assert list(found) == pytest.approx([0.5] * 8, abs=0.1)  # Three standard errors.


def test_a_rare_class_is_found_as_often_as_the_best_rule_finds_it():
    targets = (np.random.default_rng(1).random(9000) < 0.03).astype(int)
    rows, features = world(9000, targets=targets, gap=1.5)
    rows.loc[3000:, "split"] = "test"
    found = results(rows, features).loc[["hr", "pls", "lr-retrained", "pls-retrained"]]
    best = ndtr(1.5 / np.sqrt(2))
    assert (found[["sensitivity", "specificity"]] > best - 0.13).all(axis=None)


def test_the_scores_are_those_of_the_detectors_tensors_pooled_over_folds(monkeypatch):
    monkeypatch.setattr(scores, "_ROWS_AT_ONCE", 70)
    rows, features = world(300, gap=1)
    settings = TransferSettings(folds=3)
    plan = SplitPlan.of(rows, settings)
    (partition,) = plan.partitions
    probabilities = {view: np.full((300, 2), np.nan) for view in features}
    for fold, fitted in enumerate(experiments(plan, partition, features)):
        tensors, _ = fitted.detector([HIGH, LOW])
        held = held_out_rows(plan.table, partition, fold)
        for view, values in features.items():
            probabilities[view][held] = Classifier.load(tensors, view_name(view))(values[held])
    found = results(rows, features, settings)
    for condition, view in (("hr", HIGH), ("pls", LOW)):
        called = probabilities[view].argmax(1)
        assert found.loc[condition, ["balanced_accuracy", "auc"]].tolist() == pytest.approx(
            [
                balanced_accuracy_score(rows["target"], called),
                roc_auc_score(rows["target"], probabilities[view][:, 1]),
            ]
        )
        # With equal groups, the jackknife is the standard error of the groups' accuracies.
        by_group = (called == rows["target"]).groupby(rows["group"]).mean()
        assert found.loc[condition, "accuracy_sd"] == pytest.approx(by_group.sem())


def test_one_test_group_has_no_interval():
    rows, features = world(120)
    rows.loc[rows["group"] == "0", "split"] = "test"
    assert results(rows, features).filter(regex="_(sd|low|high)$").isna().all(axis=None)


@pytest.mark.parametrize(("repeats", "times"), [(3, {1}), (9, {3}), (10, {3, 4})])
def test_repeats_test_every_group_evenly(repeats, times):
    rows, _ = world(160)
    plan = SplitPlan.of(rows, TransferSettings(repeats=repeats))
    tested = []
    for partition in plan.partitions:
        for fold in range(partition.tested):
            held = set(rows["group"].iloc[held_out_rows(plan.table, partition, fold)])
            assert held.isdisjoint(rows["group"][training_rows(plan.table, partition, fold)])
            tested += held
    assert set(pd.Series(tested).value_counts().reindex(rows["group"].unique())) == times


def test_a_duplicate_of_a_test_row_is_not_trained_on():
    rows, _ = world(60)
    rows.loc[40:, "split"] = "test"
    rows.loc[3, "digest"] = rows.loc[50, "digest"]
    plan = SplitPlan.of(rows, ONE_SPLIT)
    assert set(np.flatnonzero(training_rows(plan.table, plan.partitions[0], 0))) == {*range(40)} - {
        3
    }
    rows.loc[:39, "digest"] = rows.loc[50, "digest"]
    with pytest.raises(InputError, match="two classes with two training patches"):
        SplitPlan.of(rows, ONE_SPLIT)


@pytest.mark.parametrize(
    ("held", "refits"), [("train", True), ("validation", True), ("test", False)]
)
def test_the_detector_is_refitted_unless_there_is_a_test_split(held, refits):
    rows, _ = world(100)
    rows.loc[60:, "split"] = held
    assert SplitPlan.of(rows, ONE_SPLIT).refits == refits


@pytest.mark.parametrize("groups", [2, 3, 7])
def test_inner_folds_keep_groups_whole_even_if_none_are_left(groups):
    names = np.arange(70) % groups
    rows = TrainingRows.of((names == 0).astype(int), names.astype(str), 2)
    assert len(rows.folds) == (0 if groups == 2 else 2)
    assert all(set(names[held]).isdisjoint(names[~held]) for held in rows.folds)


def test_a_detector_is_fitted_without_inner_folds():
    rows, features = world(40, targets=np.arange(40) // 20)
    fitted = TransferExperiment(rows, np.ones(40, bool), reader(features), 2)
    tensors, held_out = fitted.detector([HIGH, LOW])
    called = Classifier.load(tensors, view_name(LOW))(features[LOW]).argmax(1)
    assert (held_out, called.tolist()) == (None, rows["target"].tolist())


def test_test_rows_affect_no_fit_and_unlabelled_rows_do():
    rows, features = world(300)
    rows.loc[::3, ["label", "target"]] = "", -1
    plan = SplitPlan.of(rows, ONE_SPLIT)
    training = training_rows(plan.table, plan.partitions[0], 0)
    assert pd.Series(training).groupby(rows["group"]).nunique().max() == 1

    def fitted(scrambled):
        changed = {
            view: np.where(np.asarray(scrambled)[:, None], values[::-1], values)
            for view, values in features.items()
        }
        return TransferExperiment(rows, training, reader(changed), 2).detector([HIGH, LOW])[0]

    untouched = fitted(np.zeros(300, bool))
    np.testing.assert_equal(fitted(~training), untouched)
    name = "downsample2-sigma0/mapping/weights"
    assert not np.array_equal(fitted(rows["target"] < 0)[name], untouched[name])


def test_fits_read_a_bounded_sample_that_keeps_the_rare_class(monkeypatch):
    monkeypatch.setattr(experiment, "MOST_TRAINING_ROWS", 200)
    rows, features = world(5000, targets=(np.arange(5000) % 100 == 0).astype(int))
    asked = []

    def read(view, positions):
        asked.append(np.bincount(rows["target"][positions]).tolist())
        return features[view][positions]

    TransferExperiment(rows, np.ones(5000, bool), read, 2).detector([HIGH, LOW])
    assert asked == [[100, 50]] * 2


@pytest.mark.parametrize("varying", [0, 3, 12])
def test_constant_columns_and_few_rows_lower_the_rank(varying):
    rows, features = world(9)
    for values in features.values():
        values[:, varying:] = 0.25
    rows["group"] = ""
    fitted = TransferExperiment(rows, np.arange(9) < 6, reader(features), 2)
    assert fitted.pca_rank(HIGH) == max(1, min(varying, 5))
    assert all(np.isfinite(values).all() for values in fitted.detector([HIGH, LOW])[0].values())
    assert results(rows, features)["accuracy"].notna().all()


def test_the_saved_arrays_compute_what_scikit_learn_does():
    rows, features = world()
    high, low, targets = features[HIGH], features[LOW], rows["target"].to_numpy()
    exact, approximate = (
        fit_svm(high, targets, 2, SvmSettings(12, 8), kind) for kind in (True, False)
    )
    reference = SVC(C=8, gamma=float(exact.gamma[0])).fit(high, targets)
    assert np.allclose(exact(high)[:, 1], reference.decision_function(high), atol=1e-3)
    assert np.mean(approximate(high).argmax(1) == reference.predict(high)) > 0.97
    (mapping,) = fit_pls(low, high, [12])
    expected = PLSRegression(12, scale=False).fit(low, high).predict(low)
    assert np.allclose(mapping(low), expected, atol=1e-2)


@pytest.mark.parametrize(
    ("native", "side", "downsample"),
    [
        (96, 300, 1),
        (96, 94, 1),
        (96, 72, 2),
        (96, 48, 2),
        (96, 30, 4),
        (96, 9, 4),
        (50, 50, 1),
        (None, 40, 1),
        (None, 48, 2),
    ],
)
def test_the_view_is_the_finest_that_an_image_has_the_pixels_for(native, side, downsample):
    config = DetectorConfig(
        classes=("a", "b"),
        size=(96, 96),
        native_size=native and (native, native),
        descriptor=MclbpDescriptor(),
        views=(View(1), View(2), View(4)),
    )
    assert view_for_size(config, (side, side)) == View(downsample)
