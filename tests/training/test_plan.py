"""What a trial may learn from. Each patch is one colour, which names it wherever it turns up."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from pass_ray import InputError, SweepSettings, TrainSettings
from pass_ray.data.donors import DonorPool, DonorSampler
from pass_ray.data.scale import field_width
from pass_ray.training.added_rows import TO_MAKE, AddedPatches
from pass_ray.training.plan import Decoded, TrialPlan
from pass_ray.training.splitting import Splitter, made_from
from pass_ray.training.sweep_grid import draws, grid
from pass_ray.training.training_data import TrainingData
from pass_ray.training.trial import TrialFiles, TrialKey
from tests.making import crop, manifest_of, save

ROWS = manifest_of(list("ab" * 60), np.arange(120) // 6)
SETTINGS = TrainSettings(backbone="b", method="rec", parts=3, per_class=10, batch_size=4)


def read(index):
    return np.full((32, 32, 3), index, np.uint8)


def plan_of(settings, rows=ROWS, stitched=ROWS[:0], pads_steps=False):
    data = TrainingData(rows, stitched, ["a", "b"], False, (32, 32), (32, 32), None)
    ids = pd.concat([rows["id"], stitched["id"]], ignore_index=True)
    found = pd.DataFrame({"id": ids, "index": ids.index, "digest": ids})
    splitter = Splitter(rows, settings.seed, settings.folds, settings.train_per_class)
    decoded = Decoded(found, None, {"b": (None, "")})
    return TrialPlan(settings, data, splitter, decoded, {}, None, None, pads_steps)


def colours_in(rows, fresh):
    added = AddedPatches(rows.added, rows.train, read, 0, fresh)
    to_make = np.flatnonzero(rows.added["index"] == TO_MAKE)
    return {value for position in to_make for value in np.unique(added(position))}


@pytest.mark.parametrize("fresh", [False, True])
def test_each_group_is_tested_once_and_gives_that_fold_no_donor_or_validation_row(fresh):
    settings = replace(SETTINGS, folds=4)
    plan, tested = plan_of(settings), []
    for fold in range(4):
        rows = plan.rows(TrialKey.of(settings, fold))[0]
        splits = pd.concat([rows.train, rows.held_out])
        assert set(splits["split"]) == {"train", "validation", "cross-validation"}
        assert splits.groupby("group")["split"].nunique().max() == 1
        assert colours_in(rows, fresh) <= set(rows.train["index"])
        tested += splits["id"][splits["split"] == "cross-validation"].tolist()
    assert sorted(tested) == ROWS["id"].tolist()
    final = plan.rows(TrialKey.of(settings))[0]
    assert (len(final.train), len(final.held_out)) == (120, 0)


def test_every_patch_of_synth_is_kept_and_none_leaks():
    rng = np.random.default_rng(0)
    sources = [rng.choice(ROWS["id"][n % 2 :: 2], 4, replace=False).tolist() for n in range(40)]
    stitched = ROWS[:40].assign(
        id="s" + ROWS["id"], sources=sources, source_ids=sources, method="slic"
    )
    settings = replace(SETTINGS, method="none")
    rows, notes = plan_of(settings, stitched=stitched).rows(TrialKey.of(settings))
    assert rows.added["label"].value_counts().to_dict() == {"a": 20, "b": 20}
    kept = rows.added["index"][rows.added["index"] != TO_MAKE] - len(ROWS)
    assert 0 < len(kept) < 40
    assert {name for index in kept for name in sources[index]} <= set(rows.train["id"])
    assert colours_in(rows, False) <= set(rows.train["index"])
    assert "stitched again" in notes[-1]


def test_the_papers_stitches_are_those_of_synth(tmp_path):
    rows = ROWS[:20].assign(index=range(20), split=["train"] * 16 + ["validation"] * 4)
    rows["path"] = [str(save(tmp_path / f"{index}.png", crop(index, 32))) for index in range(20)]
    settings = replace(SETTINGS, method="slic", seed=5)
    found = plan_of(settings, rows).rows(TrialKey.of(settings))[0]
    added = AddedPatches(found.added, found.train, lambda index: crop(index, 32), 5, False)
    pool = DonorPool(rows[:16], "slic", 3, (32, 32), 5)
    for position, row in enumerate(found.added.itertuples()):
        for use in range(2):
            assert (added(position, use) == pool.make(row.label, row.number).image).all()


def test_groups_weigh_alike_in_copies_and_stitches_and_donors_differ_in_group():
    groups = pd.Series(["large"] * 90 + ["small"] * 5 + ["tiny"] * 5)
    sampler = DonorSampler(pd.Series(["a"] * 100), 0, groups)
    copies = groups[[sampler.donors("a", number, 1)[0] for number in range(900)]]
    assert copies.value_counts(normalize=True).tolist() == pytest.approx([1 / 3] * 3, abs=0.05)
    assert {groups[sampler.donors("a", number, 3)].nunique() for number in range(50)} == {3}
    assert sorted(sampler.donors("a", 0, 100)) == list(range(100))


def test_controls_get_the_same_steps_and_patients_are_drawn_afresh_for_each_seed():
    plan, files = plan_of(SETTINGS, pads_steps=True), TrialFiles("", "")
    key = replace(TrialKey.of(SETTINGS), train_groups=4)
    methods = [replace(key, method=name, parts=0) for name in ("none", "oversample", "mixup")]
    trials = [plan.build(each, files) for each in (key, *methods, replace(key, seed=1))]
    assert {trial.steps for trial in trials} == {(4 * 6 + 20) // 4}
    patients = [frozenset(trial.rows.train["group"]) for trial in trials]
    assert {len(each) for each in patients} == {4}
    assert len(set(patients[:-1])) == 1
    assert patients[-1] != patients[0]
    seen = trials[0].config.seen.contains(ROWS["group"])
    assert set(ROWS["group"][seen]) == patients[0] | set(trials[0].rows.held_out["group"])


def test_a_sweep_rotates_its_held_out_groups_unless_there_is_a_test_split():
    settings = SweepSettings(seeds=4)
    example = grid(settings, "")[0]
    splitter, drawn = draws(settings, ROWS, example)
    held_out = pd.concat([splitter(example.trial(*draw)).held_out for draw in drawn])
    tested = held_out["id"][held_out["split"] == "cross-validation"]
    assert sorted(tested) == ROWS["id"].tolist()
    for rows in (ROWS.assign(split=["test"] * 12 + ["train"] * 108), ROWS.assign(group="")):
        assert draws(settings, rows, example)[1] == [(seed, None) for seed in range(4)]


def test_sources_are_recognised_after_a_move_and_not_after_a_new_label():
    every = manifest_of(list("aaa")).assign(id=["p0", "p1", "p2"], path=["p0", "p1", "p2"])
    sources = [["p0", "p1"], ["p0", "p2"], ["old/p0", "old/p1"], ["old/p0", "old/p2"], ["p2", "p0"]]
    ids = [["x", "y"], ["p0", "p2"], ["p0", "p1"], ["p0", "p2"], ["p1", "p0"]]
    stitched = pd.DataFrame({"label": "a", "sources": sources, "source_ids": ids})
    assert made_from(stitched, every[:2], every).tolist() == [True, False, True, False, False]
    corrected = every.assign(label=["a", "b", "a"])
    assert made_from(stitched, corrected, corrected).tolist() == [False, True, False, True, True]


def test_mixed_scales_are_refused_rather_than_reduced_to_the_commonest():
    assert field_width(ROWS[:3].assign(mpp=[0.5, 0.5, 0.49]), 100, None) == 50
    with pytest.raises(InputError, match="from 25 to 50"):
        field_width(ROWS[:3].assign(mpp=[0.5, 0.5, 0.25]), 100, None)
