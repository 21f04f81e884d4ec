import numpy as np
import pandas as pd
import pytest
from scipy import stats

from pass_ray.evaluation.significance import CHOSEN_BY, best_setting, differences, verdict

GRID = [("none", 0), ("oversample", 0), ("rec", 2), ("rec", 4), ("slic", 2), ("slic", 4)]


def results_of(gains, seed=0, grid=GRID):
    rng = np.random.default_rng(seed)
    luck = rng.normal(0, 0.05, 3)
    return pd.DataFrame(
        {
            "backbone": "b",
            "recipe": "paper",
            "method": method,
            "parts": parts,
            "seed": n,
            "status": "finished",
            CHOSEN_BY: 0.7 + gains.get((method, parts), 0) + luck[n] + rng.normal(0, 0.01),
        }
        for method, parts in grid
        for n in range(3)
    )


def test_one_comparison_is_a_paired_t_interval():
    results = results_of({}, grid=[("none", 0), ("rec", 2)])
    (gap,) = differences(results, CHOSEN_BY).values()
    expected = stats.ttest_rel(results[CHOSEN_BY][3:], results[CHOSEN_BY][:3]).confidence_interval()
    assert (gap.mean - gap.margin, gap.mean + gap.margin) == pytest.approx(tuple(expected))


def test_luck_alone_is_rarely_called_a_difference():
    sweeps = [differences(results_of({}, seed), CHOSEN_BY).values() for seed in range(150)]
    assert np.mean([any(gap.clear for gap in gaps) for gaps in sweeps]) <= 0.08


@pytest.mark.parametrize(
    ("gains", "sentence"),
    [
        ({}, "No P is clearly better"),
        ({("slic", 4): 0.1}, "P = 4 is best"),
        ({("slic", 4): 0.1, ("oversample", 0): 0.1}, "does not clearly beat plain oversampling"),
        ({("slic", 4): 0.1, ("slic", 2): 0.1}, "Stitching helps, but"),
    ],
)
def test_the_verdict(gains, sentence):
    assert sentence in verdict(results_of(gains))


def test_stopped_trials_and_lone_survivors_choose_nothing():
    results = results_of({("rec", 2): 0.2, ("slic", 4): 0.1})
    results.loc[(results["method"] == "rec") & (results["seed"] > 0), "status"] = "stopped"
    assert best_setting(results) == ("b", "paper", "slic", 4)
