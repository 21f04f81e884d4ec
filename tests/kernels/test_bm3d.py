import numpy as np
import pytest
from skimage.metrics import peak_signal_noise_ratio

import pass_ray
from pass_ray.kernels.arrays import as_grey
from pass_ray.kernels.bm3d_matching import match_blocks
from tests.making import crop, load


def noisy(clean, sigma):
    return clean + sigma * np.random.default_rng(0).standard_normal(clean.shape, np.float32)


def psnr(clean, image):
    return peak_signal_noise_ratio(clean, image.astype(np.float32), data_range=1)


@pytest.mark.parametrize("sigma", [0.05, 0.1, 0.4, 0.8])
def test_within_a_fifth_of_a_decibel_of_the_bm3d_package(real_data, sigma):
    bm3d = pytest.importorskip("bm3d")
    cleans = [
        as_grey(load(min(real_data.glob(f"crc/validation/{name}/*"))))
        for name in ("mucosa", "lympho", "tumor")
    ]
    gaps = [
        psnr(clean, pass_ray.denoise(noisy(clean, sigma), sigma))
        - psnr(clean, bm3d.bm3d(noisy(clean, sigma), sigma))
        for clean in cleans
    ]
    assert np.mean(gaps) > -0.2


@pytest.mark.parametrize("shape", [(97, 130), (24, 24), (9, 200)])
def test_any_shape_is_denoised_with_sigma_given_or_estimated(shape):
    clean = as_grey(crop(3, 200))[: shape[0], : shape[1]]
    before = noisy(clean, 0.2)
    known, estimated = (psnr(clean, pass_ray.denoise(before, sigma)) for sigma in (0.2, None))
    assert min(known, estimated) > psnr(clean, before) + 7


def test_next_to_no_noise_changes_next_to_nothing():
    clean = as_grey(crop(0, 50))
    assert np.abs(pass_ray.denoise(clean, 1e-4) - clean).max() < 1e-3


@pytest.mark.parametrize("sigma", [None, 0, 0.3])
@pytest.mark.parametrize("flat", [np.zeros((20, 20)), np.ones((1, 3)), np.full((33, 9), 0.4)])
def test_flat_stays_flat(flat, sigma):
    assert np.allclose(pass_ray.denoise(flat, sigma), flat, atol=1e-5)


@pytest.mark.parametrize("shape", [(12, 12), (28, 36), (12, 2400), (120, 100)])
@pytest.mark.parametrize("reach", [7, 8, 17])
def test_matches_are_the_nearest_blocks_by_brute_force(shape, reach):
    image = np.random.default_rng(0).standard_normal(shape, np.float32)
    blocks = np.lib.stride_tricks.sliding_window_view(image, (8, 8))
    moves = match_blocks(image, reach)
    ys, xs = np.indices(blocks.shape[:2])
    for row, column in list(np.ndindex(moves.shape[:2]))[:: 1 + image.size // 2000]:
        errors = ((blocks - blocks[4 * row, 4 * column]) ** 2).sum((2, 3))
        near = (ys - 4 * row) ** 2 + (xs - 4 * column) ** 2 <= reach * (reach + 1)
        chosen = tuple((moves[row, column] + np.array([4 * row, 4 * column])).T)
        assert errors[chosen] == pytest.approx(np.sort(errors[near])[:16], rel=3e-4)
