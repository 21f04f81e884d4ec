import numpy as np
import pytest

from pass_ray.evaluation.significance import Counts, balanced_accuracy
from pass_ray.training.sweep_grid import Setting
from pass_ray.training.verdict import verdict

GRID = [("none", 0), ("oversample", 0), ("rec", 2), ("rec", 4), ("slic", 2), ("slic", 4)]


def simulate(gains, grid=GRID, seed=0, slides=12, seeds=3, rotate=False, by_slide=0.02):
    """Settings that differ by `gains` on new slides, and besides that slide by slide."""
    rng = np.random.default_rng(seed)
    sizes = np.ceil(rng.lognormal(5, 0.5, (slides, 2))).astype(int)
    difficulty = rng.normal(0.75, 0.08, (slides, 1))
    draws = {}
    for method, parts in grid:
        accuracy = difficulty + gains.get((method, parts), 0) + rng.normal(0, by_slide, (slides, 1))
        setting = draws[Setting("b", "paper", method, parts, 0)] = {}
        for draw in range(seeds):
            rows = sizes * (np.arange(slides)[:, None] % seeds == draw) if rotate else sizes
            chance = (accuracy + rng.normal(0, 0.005)).clip(0, 1)
            setting[draw] = Counts(rows, rng.binomial(rows, chance))
    # The worst case: the leader is chosen on the very rows that then judge it.
    ranking = sorted(draws, key=lambda setting: -balanced_accuracy(draws[setting]).mean)
    return verdict(draws, ranking, True)


@pytest.mark.parametrize("grid", [GRID, GRID[1:3]], ids=["six settings", "two"])
@pytest.mark.parametrize(
    ("slides", "seeds", "rotate"), [(2, 10, False), (8, 8, False), (9, 3, True)]
)
def test_settings_that_are_equal_on_new_slides_are_rarely_told_apart(grid, slides, seeds, rotate):
    verdicts = [simulate({}, grid, seed, slides, seeds, rotate) for seed in range(200)]
    assert np.mean(["Stitching helps" in sentence for sentence in verdicts]) <= 0.07


@pytest.mark.parametrize(
    ("gains", "grid", "said", "unsaid"),
    [
        ({}, GRID, "not clearly better", "best"),
        ({("slic", 4): 0.1}, GRID, "P = 4 is the best of 2, 4", "not clearly"),
        ({("slic", 4): 0.1, ("oversample", 0): 0.1}, GRID, "not clearly better", "helps"),
        ({("slic", 4): 0.1, ("slic", 2): 0.1}, GRID, "No P of 2, 4 is clearly", "is the best of"),
        ({("slic", 4): 0.1}, [GRID[0], GRID[5]], "Stitching helps", "best"),
        ({("slic", 4): 0.1}, [GRID[0], GRID[5]], "against no stitching", "copies"),
        ({("slic", 4): 0.1}, GRID[4:], "has no control", "helps"),
        ({}, GRID[:2], "No stitching trial", "P ="),
    ],
)
def test_the_verdict_claims_only_what_was_compared(gains, grid, said, unsaid):
    sentence = simulate(gains, grid, slides=30, seeds=8)
    assert said in sentence
    assert unsaid not in sentence


def test_one_held_out_slide_judges_nothing():
    assert "can't be judged" in simulate({("slic", 4): 0.2}, slides=1)
