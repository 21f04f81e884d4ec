import numpy as np
import pytest

from pass_ray import InputError
from pass_ray.evaluation.splits import assign_folds, draw_groups, draw_held_out, inner_folds
from tests.making import manifest_of


def rare_tumour(seed, groups=30):
    """Uneven groups, of which only the first three have any tumour."""
    rng = np.random.default_rng(seed)
    group = np.repeat(np.arange(groups), rng.integers(2, 30, groups))
    is_first = np.diff(group, prepend=-1) > 0
    return manifest_of(np.where(is_first & (group < 3), "tumor", "normal"), group)


@pytest.mark.parametrize("seed", range(8))
def test_whole_groups_are_held_out_and_a_rare_class_is_on_both_sides(seed):
    rows = rare_tumour(seed)
    rows["held"] = draw_held_out(rows, 0.2, np.random.default_rng(seed))
    assert rows.groupby("group")["held"].nunique().max() == 1
    assert rows.groupby("label")["held"].nunique().min() == 2


def test_a_class_in_one_group_is_refused():
    rows = manifest_of(list("aaabb"), list("12333"))
    with pytest.raises(InputError, match="Only one group has the class b"):
        draw_held_out(rows, 0.2, np.random.default_rng(0))
    with pytest.raises(InputError, match="all of the class b"):
        assign_folds(rows, 2, 0)


@pytest.mark.parametrize("folds", [2, 5, 12])
def test_folds_keep_groups_whole_leave_none_empty_and_ignore_the_order_of_rows(folds):
    rows = rare_tumour(folds, groups=12)
    rows["fold"] = assign_folds(rows, folds, 0)
    assert set(rows["fold"]) == set(range(folds))
    assert rows.groupby("group")["fold"].nunique().max() == 1
    shuffled = rows.sample(frac=1, random_state=0)
    assert (assign_folds(shuffled, folds, 0) == shuffled["fold"]).all()
    assert (assign_folds(rows, folds, 0, repeat=1) != rows["fold"]).any()


def test_drawn_groups_hold_every_class_and_differ_by_seed():
    rows = rare_tumour(0)
    draws = [rows[draw_groups(rows, 2, np.random.default_rng(seed))] for seed in range(10)]
    assert {(each["group"].nunique(), each["label"].nunique()) for each in draws} == {(2, 2)}
    assert len({frozenset(each["group"]) for each in draws}) > 5


def test_inner_folds_never_divide_a_group_even_if_that_leaves_none():
    units = np.repeat(np.arange(4), 5)
    pairs = inner_folds(np.arange(20) % 2, units)
    assert sorted(np.concatenate([held for _, held in pairs])) == list(range(20))
    assert not any(set(units[train]) & set(units[held]) for train, held in pairs)
    assert inner_folds(np.repeat([0, 1], 5), units[:10]) == []
