import json

import numpy as np
import pytest
import shapely
from scipy.special import expit

from pass_ray.inference import qupath
from pass_ray.inference.lesion_rule import LesionRule
from pass_ray.inference.slide_map import SUSPICIOUS
from tests.inference.maps import errors, grid_of, map_of


def test_outlines_are_the_union_of_their_cells():
    rng = np.random.default_rng(0)
    tissue = rng.random((9, 11)) < 0.9
    grid = grid_of(tissue, step=10, extent=20)
    numbers = rng.integers(0, 4, len(grid))
    outlines = grid.outlines(numbers)
    assert list(outlines) == [1, 2, 3]
    for number, outline in outlines.items():
        y, x = 10 * np.argwhere(tissue)[numbers == number].T
        assert outline.equals(shapely.union_all(shapely.box(x + 5, y + 5, x + 15, y + 15)))


def test_smoothing_is_a_weighted_mean_of_tissue_alone():
    rng = np.random.default_rng(0)
    grid = grid_of(rng.random((4, 4)) < 0.7)
    values = rng.normal(size=len(grid))
    weights = np.exp(-np.square(grid.cells[:, None] - grid.cells).sum(2) / 2)
    weights /= weights.sum(1, keepdims=True)
    assert np.allclose(grid.smooth(values), weights @ values)
    assert np.allclose(grid.noise_left, np.square(weights).sum(1))


def test_a_confident_tile_is_a_lesion_and_a_stray_one_is_only_listed():
    chances = np.full((20, 20), 0.01)
    chances[3, 4] = 0.8
    stray = map_of(chances)
    assert (stray.status, stray.lesions, stray.score < 0.5) == ("normal", [], True)
    assert stray.suspicious_tiles().tolist() == [64]
    chances[12, 15] = 0.97
    found = map_of(chances)
    assert (found.status, found.score > 0.5) == ("tumor", True)
    assert [lesion.outline.bounds for lesion in found.lesions] == [(150, 120, 160, 130)]
    assert (found.suspicious_tiles().tolist(), found.top_tiles().tolist()) == ([64], [255])


def test_a_stray_tile_on_its_own_crumb_of_tissue_is_no_lesion():
    chances = np.full((20, 20), np.nan)
    chances[:10, :10] = 0.01
    chances[18, 18] = 0.8
    result = map_of(chances)
    assert (result.status, result.class_map[-1]) == ("normal", SUSPICIOUS)


def test_neighbours_fill_a_doubtful_tile_and_a_sure_model_keeps_its_corners():
    chances = np.full((20, 20), 0.01)
    chances[4:10, 5:13] = 0.99
    chances[6, 8] = 0.2
    (lesion,) = map_of(chances).lesions
    assert lesion.outline.equals(shapely.box(50, 40, 130, 100))
    assert lesion.length == pytest.approx(100)


def test_a_model_without_held_out_scores_still_ignores_a_stray_tile():
    chances = np.full((20, 20), 0.05)
    chances[3, 4] = 0.98
    chances[10:14, 10:14] = 0.8
    (lesion,) = map_of(chances, normal=np.empty(0)).lesions
    assert lesion.outline.contains(shapely.box(110, 110, 130, 130))


@pytest.mark.parametrize("side", [12, 40, 120])
def test_about_one_normal_slide_in_twenty_is_flagged_whatever_its_size(side):
    rng = np.random.default_rng(side)
    grid = grid_of(np.ones((side, side)))
    rule = LesionRule.of(grid, rng.normal(-2, 2, 20_000), 0.5)
    slides = [2 * errors(rng, side).ravel() - 2 for _ in range(300)]
    assert 0.015 < np.mean([rule(own, grid.smooth(own)).excess > 0 for own in slides]) < 0.1


def test_a_weak_models_slide_is_called_suspected_or_cleared_by_its_evidence():
    def status(level):
        evidence = np.full((30, 30), -2.0)
        evidence[8:20, 8:20] = level
        return map_of(expit(evidence), np.random.default_rng(0).normal(-2, 2, 20_000)).status

    assert [status(level) for level in (1, 2.5, 4)] == ["normal", "suspicious", "tumor"]


@pytest.mark.parametrize("side", [30, 300])
def test_tissue_that_scores_as_the_models_tumour_does_is_never_cleared(side):
    rng = np.random.default_rng(0)
    held_out = {"normal": rng.normal(-1, 2, 20_000), "diseased": rng.normal(1, 2, 5000)}
    evidence = np.full((side, side), -1.0)
    assert map_of(expit(evidence), **held_out).status == "normal"
    evidence[8:20, 8:20] = 1.2
    assert map_of(expit(evidence), **held_out).status == "suspicious"


def test_overlapping_tiles_give_the_same_lesion_more_finely():
    truth = shapely.Point(203, 197).buffer(85)

    def error(step):
        y, x = step * np.indices((400 // step,) * 2)
        covered = shapely.area(shapely.box(x, y, x + 20, y + 20) & np.array(truth)) / 400
        (lesion,) = map_of(expit(8 * covered - 4), step=step, extent=20).lesions
        return (lesion.outline ^ truth).area / truth.area

    assert error(5) < 0.7 * error(20) < 0.1


def test_several_classes_are_detected_together_and_all_are_mapped():
    classes = ("dcis", "normal", "stroma", "tumor")
    chances = np.tile([0.001, 0.997, 0.001, 0.001], (20, 30, 1))
    chances[:, 20:] = 0.001, 0.001, 0.997, 0.001
    chances[5:12, 4:11] = 0.54, 0.005, 0.005, 0.45
    assert map_of(chances[:, :20], classes=classes, positive=(3,)).status == "no tumor"
    assert map_of(chances[15:, :20], classes=classes, positive=(3,)).status == "normal"
    result = map_of(chances, classes=classes, positive=(0, 3))
    assert result.status == "dcis"
    assert np.bincount(result.class_map).tolist() == [49, 351, 200]

    bounds = (20, 10, 280, 190)
    features = json.loads(qupath.classes_geojson(result, bounds, 100))["features"]
    drawn = {each["properties"]["classification"]["name"]: each for each in features}
    assert list(drawn) == ["dcis", "normal", "stroma"]
    assert shapely.geometry.shape(drawn["dcis"]["geometry"]).bounds == (20, 40, 90, 110)
    assert drawn["dcis"]["properties"]["measurements"]["area mm^2"] == pytest.approx(49)
    tile = json.loads(qupath.tiles_geojson(result, bounds))["features"][8 * 30 + 7]
    assert shapely.geometry.shape(tile["geometry"]).bounds == (50, 70, 60, 80)
    assert tile["properties"]["objectType"] == "tile"
    assert tile["properties"]["measurements"]["P(tumor)"] == 0.45
