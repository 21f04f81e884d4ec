import numpy as np
import pytest

from pass_ray.evaluation.operating_point import OperatingPoint


def rare_class(rows=20_000):
    """3% tumour. The logits are calibrated for that, so their larger one finds little."""
    rng = np.random.default_rng(0)
    targets = (rng.random(rows) < 0.03).astype(int)
    evidence = 2 * rng.normal(2 * targets - 1.0)
    return np.column_stack([np.zeros(rows), evidence + np.log(3 / 97)]), targets


def recalls(point, logits, targets):
    called = point(logits).argmax(1)
    return [(called[targets == target] == target).mean() for target in (0, 1)]


def test_a_rare_class_is_found_as_often_as_a_common_one():
    logits, targets = rare_class()
    neutral = OperatingPoint.neutral(2)
    assert recalls(neutral, logits, targets)[1] < 0.3
    groups = (np.arange(len(targets)) % 200).astype(str)
    for point in (neutral.refined(logits, targets, groups), neutral.undoing(np.array([97, 3]))):
        assert recalls(point, logits, targets) == pytest.approx([0.84, 0.84], abs=0.04)


def test_one_patient_moves_the_threshold_less_than_many():
    logits, targets = rare_class()

    def shift(patients):
        groups = (np.arange(len(targets)) % patients).astype(str)
        return np.diff(OperatingPoint.neutral(2).refined(logits, targets, groups).offsets)[0]

    assert 0 < shift(1) < shift(200) / 2


def test_a_class_that_is_not_held_out_keeps_its_offset():
    logits, targets = rare_class(2000)
    three = np.column_stack([logits, np.zeros(2000)])
    point = OperatingPoint(1.0, (0.0, 0.0, 0.5)).refined(three, targets, np.full(2000, ""))
    assert point.offsets[2] == 0.5
