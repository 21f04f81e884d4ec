import numpy as np
import pandas as pd
import pytest
from scipy.optimize import check_grad
from sklearn.metrics import roc_auc_score

from pass_ray.mil.attention import GatedAttention
from pass_ray.mil.bags import Bag, PackedBags, regions, stitched_bags
from pass_ray.mil.fitting import Tiles, TrainingSlide, fit_classifier
from pass_ray.mil.model import project
from pass_ray.mil.report import verdict
from pass_ray.mil.scores import mil_metrics
from pass_ray.models.affine import Affine
from pass_ray.settings import MilSettings

WIDTH = 16


def grid(count):
    return np.column_stack(np.divmod(np.arange(count), 8))


def cohort(count, seed, classes=2, tiles=64, lesion=4, gap=6.0):
    """Each slide has a stain of its own. Unless its class is 0, its first tiles are a lesion."""
    rng = np.random.default_rng(seed)
    targets = np.arange(count) % classes
    bags = rng.normal(size=(count, tiles, WIDTH)) + rng.normal(0, 0.5, (count, 1, WIDTH))
    for bag, target in zip(bags, targets, strict=True):
        bag[:lesion, target] += gap * bool(target)
    return bags.astype("f4"), targets


def fit(bags, targets, sample=None, reads=None, **settings):
    rng = np.random.default_rng(0)
    slides = []
    for bag, target in zip(bags, targets, strict=True):
        whole = Tiles(bag, grid(len(bag)))

        def read(whole=whole):
            reads.append(1)
            return whole

        kept = np.sort(rng.permutation(len(bag))[:sample])
        part = Tiles(bag[kept], whole.corners[kept])
        slides.append(TrainingSlide(part, kept, len(bag), bag.mean(0), read, target))
    classes = max(targets) + 1
    units = np.arange(len(bags))
    return fit_classifier(slides, units, classes, range(1, classes), MilSettings(**settings))


def scored(fitted, bags):
    return [fitted.classifier.score(project(bag, fitted.classifier.projection)) for bag in bags]


def accuracy(scores, targets):
    return np.mean([each.probabilities.argmax() for each in scores] == targets)


@pytest.mark.parametrize(
    "settings",
    [{}, {"aggregator": "attention"}, {"method": "rec"}, {"method": "oversample"}],
    ids=str,
)
def test_slides_of_three_classes_are_called_and_their_lesions_found(settings):
    fitted = fit(*cohort(120, 0, 3, tiles=32, lesion=6), **settings)
    bags, targets = cohort(60, 1, 3, tiles=32, lesion=6)
    scores = scored(fitted, bags)
    assert accuracy(scores, targets) > 0.85
    assert all(each.attention.sum() == pytest.approx(1) and each.shown for each in scores)
    in_lesion = [each.attention.argmax() < 6 for each in scores]
    assert np.mean(in_lesion, where=targets > 0) > 0.9


def test_few_lesion_tiles_are_found_where_mean_pooling_fails():
    fitted = fit(*cohort(120, 0, gap=8))
    bags, targets = cohort(100, 1, gap=8)
    ours = roc_auc_score(targets, [each.probabilities[1] for each in scored(fitted, bags)])
    assert ours > 0.95 > 0.8 > roc_auc_score(targets, fitted.control(bags.mean(1))[:, 1])


def test_attention_is_chosen_where_no_one_direction_tells_the_classes_apart():
    def two_sided(count, seed):
        bags, targets = cohort(count, seed, tiles=12, gap=0)
        bags[:, :3, 0] += 8  # Only these tiles matter, and every slide has them.
        bags[:, :3, 1] = np.where(targets, 3, -3)[:, None]
        bags[:, 3:, 1] += np.random.default_rng(seed).normal(0, 6, (count, 1))
        return bags, targets

    fitted = fit(*two_sided(200, 0))
    bags, targets = two_sided(100, 1)
    assert (fitted.aggregator, accuracy(scored(fitted, bags), targets) > 0.9) == ("attention", True)


def test_a_large_slide_is_read_twice_and_its_small_lesion_still_counts():
    bags, targets = cohort(40, 0, tiles=2000, lesion=20, gap=12)
    bags[1::4, :800, 1] += 12  # Half of the lesions are large, as in a real cohort.
    reads = []
    fitted = fit(bags, targets, sample=40, reads=reads, aggregator="discriminant")
    assert len(reads) == 2 * 40
    bags, targets = cohort(40, 1, tiles=2000, lesion=20, gap=12)
    assert roc_auc_score(targets, [each.probabilities[1] for each in scored(fitted, bags)]) > 0.9


def test_shuffled_labels_score_at_chance_and_the_verdict_says_so():
    bags, targets = cohort(300, 0, tiles=16)
    targets = np.random.default_rng(0).permutation(targets)
    fitted = fit(bags[:100], targets[:100])
    found = np.array([each.probabilities for each in scored(fitted, bags[100:])])
    names = np.arange(200).astype(str)
    slides = pd.DataFrame({"split": "test", "group": names, "target": targets[100:]})
    slides["label"] = slides["target"].astype(str)
    scores = mil_metrics(slides, found, found, ["0", "1"], 1)["test"]
    assert scores["auc"] == pytest.approx(0.5, abs=0.1)
    assert "not clearly better than chance" in verdict("test", scores)


def test_constant_features_give_even_probabilities():
    bags = np.ones((12, 5, WIDTH), "f4")
    for aggregator in ("discriminant", "attention"):
        (scores,) = scored(fit(bags, np.arange(12) % 2, aggregator=aggregator), bags[:1])
        assert scores.probabilities == pytest.approx([0.5, 0.5], abs=1e-3)


def test_the_gradient_of_attention_is_that_of_its_loss():
    rng = np.random.default_rng(0)
    bags = PackedBags(
        [Bag(rng.normal(size=(n, 5)), grid(n), np.ones(n, bool), n, n % 3) for n in range(1, 8)]
    )
    start = GatedAttention(*(rng.normal(0, 0.5, shape) for shape in ((5, 32), 16, (5, 3), 3)))

    def loss(flat):
        return start.unflattened(flat, np.float64).loss(bags.points, bags)

    error = check_grad(lambda x: loss(x)[0], lambda x: loss(x)[1].flattened(), start.flattened())
    assert error < 1e-4


@pytest.mark.parametrize("parts", [2, 3, 4, 9])
def test_regions_are_equal_rectangles(parts):
    corners = np.column_stack(np.divmod(np.random.default_rng(0).permutation(144), 12))
    layout = regions(corners, parts)
    assert np.bincount(layout).tolist() == [144 // parts] * parts
    for region in range(parts):
        assert np.prod(np.ptp(corners[layout == region], axis=0) + 1) == 144 // parts


def test_a_stitched_bag_has_regions_of_p_slides_of_one_class_and_keeps_a_lesion():
    rng = np.random.default_rng(0)
    bags = []
    for number in range(20):
        points = np.column_stack([np.zeros(64), np.zeros(64), np.full(64, number)])
        points[rng.integers(64), 1] = number % 2  # A lesion of one tile.
        bags.append(Bag(points, grid(64), np.ones(64, bool), 64, number % 2))
    for bag in stitched_bags(bags, 4, Affine(np.eye(3, 2), np.zeros(2)), rng):
        donors = bag.points[:, 2]
        assert (len(set(donors)), set(donors % 2)) == (4, {bag.target})
        assert sorted(bag.corners.tolist()) == grid(64).tolist()
        assert bag.points[:, 1].any() == bag.target


def test_patients_take_the_mean_of_their_slides_unless_those_can_differ():
    tumor = np.array([0.9, 0.3, 0.6, 0.1, 0.2, 0.2])
    probabilities = np.column_stack([1 - tumor, tumor])

    def patients(targets, positive):
        slides = pd.DataFrame({"split": "test", "group": list("aabbcc"), "target": targets})
        slides["label"] = slides["target"].astype(str)
        metrics = mil_metrics(slides, probabilities, probabilities, ["0", "1"], positive)
        return [metrics["test"]["patients"][key] for key in ("confusion", "mixed_left_out")]

    assert patients([1, 1, 1, 1, 0, 0], 1) == [[[1, 0], [1, 1]], 0]
    assert patients([1, 1, 1, 0, 0, 0], 1) == [[[1, 0], [0, 2]], 0]
    assert patients([1, 1, 1, 0, 0, 0], None) == [[[1, 0], [0, 1]], 1]
