import numpy as np
import pytest

import pass_ray
from benchmarks.peers import mclbp as oracle
from pass_ray.kernels.mclbp import cell_groups, joint_histograms
from tests.making import crop

UNTIED = (crop(0, 90)[:70, :, 0] + np.random.default_rng(0).normal(0, 9, (70, 90))).astype(
    np.float32
)


def test_every_pooling_follows_from_scikit_images_patterns():
    counts, (fixed, turning) = oracle.joint_histograms(UNTIED), cell_groups()
    assert np.abs(joint_histograms(UNTIED) - counts).sum() <= 4  # It rounds its weights.
    shares = joint_histograms(UNTIED) / (64 * 84)
    cells = shares[:, turning]
    for pooling, (length, pooled) in {
        "sum": (443, cells.sum(1)),
        "moment": (877, np.hstack([cells.mean(1), cells.std(1)])),
        "fourier": (2179, np.abs(np.fft.rfft(cells, axis=1)).reshape(3, -1)),
    }.items():
        found = pass_ray.mclbp(UNTIED, pooling).reshape(3, length)
        assert np.allclose(found, np.hstack([shares[:, fixed], pooled]), atol=1e-7)
    assert sorted([*fixed, *turning.ravel()]) == list(range(59 * 59))


@pytest.mark.parametrize("pooling", ["sum", "moment", "fourier"])
@pytest.mark.parametrize("image", [UNTIED, crop(1, 77)[:50], crop(2)[..., 1] // 16])
def test_quarter_turns_change_nothing_and_mirroring_does(image, pooling):
    vector = pass_ray.mclbp(image, pooling)
    assert all(
        np.array_equal(pass_ray.mclbp(np.rot90(image, turns), pooling), vector)
        for turns in (1, 2, 3)
    )
    assert not np.array_equal(pass_ray.mclbp(image[::-1], pooling), vector)


@pytest.mark.parametrize(
    "flat", [np.zeros((9, 9), "u1"), np.full((7, 40, 3), 255, "u1"), np.full((9, 9), -0.37)]
)
def test_a_flat_patch_has_one_code(flat):
    assert np.array_equal(pass_ray.mclbp(flat), pass_ray.mclbp(np.zeros((7, 7))))
    assert sorted(pass_ray.mclbp(flat))[-4:] == [0, 1, 1, 1]


@pytest.mark.parametrize("image", [np.zeros((6, 9)), np.full((9, 9), np.nan), np.zeros((9, 9, 4))])
def test_refusals(image):
    with pytest.raises(ValueError, match=r"at least 7|NaN|grey or RGB"):
        pass_ray.mclbp(image)
