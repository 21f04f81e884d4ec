import numpy as np
import pandas as pd
import pytest

from pass_ray import InputError
from pass_ray.evaluation.classes import class_map
from pass_ray.evaluation.splits import made_from, with_validation


def rows_of(labels, groups):
    ids = [f"p{index}" for index in range(len(labels))]
    return pd.DataFrame(
        {"id": ids, "path": ids, "label": labels, "group": groups, "split": "train"}
    )


@pytest.mark.parametrize("seed", range(5))
def test_whole_groups_are_held_out_and_every_class_stays_on_both_sides(seed):
    groups = np.random.default_rng(seed).integers(12, size=300)
    rows, note = with_validation(rows_of((groups % 3).astype(str), groups.astype(str)), seed)
    assert "by group" in note
    assert rows.groupby("group")["split"].nunique().max() == 1
    assert rows.groupby("label")["split"].nunique().min() == 2


def test_a_class_in_one_group_each_is_refused():
    with pytest.raises(InputError, match="two groups"):
        with_validation(rows_of(list("aabb"), list("1122")), 0)


def test_sources_are_recognised_after_a_move():
    every = rows_of(list("aaa"), "")
    stitched = pd.DataFrame(
        {
            "label": "a",
            "sources": [
                ["p0", "p1"],
                ["p0", "p2"],
                ["old/p0", "old/p1"],
                ["old/p0", "old/p2"],
                ["p2", "p0"],
            ],
            "source_ids": [["x", "y"], ["p0", "p2"], ["p0", "p1"], ["p0", "p2"], ["p1", "p0"]],
        }
    )
    assert made_from(stitched, every[:2], every).tolist() == [True, False, True, False, False]
    corrected = every.assign(label=["a", "b", "a"])
    assert made_from(stitched, corrected, corrected).tolist() == [False, True, False, True, True]


def test_numbered_classes_are_ordered():
    assert class_map(pd.Series(["10", "2", "1", ""])) == (["1", "2", "10"], True)
    assert class_map(pd.Series(["hi", "lo"]), ["lo", "hi"]) == (["lo", "hi"], True)
