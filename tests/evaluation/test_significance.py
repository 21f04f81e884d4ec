import numpy as np
import pytest
from scipy import stats

from pass_ray.evaluation.significance import Counts, difference


def draws_of(accuracies):
    """From (draws, groups) accuracies, with 50 rows of each of two classes in every group."""
    rows = np.full((accuracies.shape[1], 2), 50.0)
    return {draw: Counts(rows, rows * each[:, None]) for draw, each in enumerate(accuracies)}


@pytest.mark.parametrize("shape", [(6, 1), (1, 6)], ids=["by draw", "by group"])
def test_a_difference_that_varies_one_way_has_a_paired_t_interval(shape):
    first, second = np.random.default_rng(0).uniform(0.6, 0.9, (2, 6))
    gap = difference(
        *(draws_of(np.broadcast_to(each.reshape(shape), (6, 6))) for each in (first, second))
    )
    expected = stats.ttest_rel(first, second).confidence_interval()
    assert (gap.mean - gap.margin(), gap.mean + gap.margin()) == pytest.approx(tuple(expected))


@pytest.mark.parametrize("shape", [(1, 6), (6, 1)])
def test_one_draw_or_one_group_proves_nothing(shape):
    gap = difference(draws_of(np.full(shape, 0.9)), draws_of(np.full(shape, 0.5)))
    assert gap.mean == pytest.approx(0.4)
    assert not gap.is_above_zero()
