import cv2
import numpy as np
import pytest

import pass_ray
from pass_ray.kernels import augment, stain
from tests.making import crop

IMAGE = crop(0, 90)[:61]
GREY = np.full((300, 300, 3), 128, np.uint8)


@pytest.mark.parametrize("side", range(3, 12))
def test_median_equals_opencvs(side):
    for image in (IMAGE, IMAGE[:2, :3].copy()):
        assert np.array_equal(augment.median_blur(image, side), cv2.medianBlur(image, side | 1))


@pytest.mark.parametrize("per_channel", [False, True])
def test_noise_and_dropout_have_their_stated_strength(per_channel):
    rng = np.random.default_rng(0)
    noise = augment.add_noise(GREY, 10, per_channel, rng) - 128.0
    dropped = augment.drop_out(GREY, 0.07, per_channel, rng)
    assert (noise.mean(), noise.std()) == pytest.approx((0, 10), abs=0.1)
    assert np.mean(np.abs(noise) > 20.5) == pytest.approx(0.0404, abs=0.003)
    assert (dropped == 0).mean() == pytest.approx(0.07, abs=0.003)
    assert set(np.unique(dropped)) == {0, 128}
    for result in (noise, dropped):
        assert np.array_equal(result[..., 0], result[..., 2]) != per_channel


def test_hue_and_contrast_follow_their_formulas():
    hsv = cv2.cvtColor(IMAGE, cv2.COLOR_RGB2HSV).astype(int) + np.array([-12, -18, 0])
    hsv[..., 0] %= 180
    expected = cv2.cvtColor(hsv.clip(0, 255).astype(np.uint8), cv2.COLOR_HSV2RGB)
    assert np.array_equal(augment.shift_hue_and_saturation(IMAGE, -18), expected)
    gains = np.array([0.5, 1.25, 2])
    expected = np.clip(127 + gains * (IMAGE - 127.0), 0, 255).astype(np.uint8)
    assert np.array_equal(augment.scale_contrast(IMAGE, gains), expected)


def test_a_sixth_of_draws_only_flip_and_the_seed_decides():
    before = IMAGE.copy()
    flips = [np.flip(IMAGE, axes).tobytes() for axes in ((), 0, 1, (0, 1))]
    drawn = [pass_ray.augment(IMAGE, seed).tobytes() for seed in range(1200)]
    assert all(30 < drawn.count(flip) < 80 for flip in flips)
    assert drawn[:50] == [pass_ray.augment(IMAGE, seed).tobytes() for seed in range(50)]
    assert np.array_equal(IMAGE, before)


def test_restaining_scales_density():
    for image in (IMAGE, GREY * 0, GREY | 255):
        assert np.array_equal(stain.restain(image, np.ones(3), np.zeros(3)), image)
        doubled = stain.restain(image, np.full(3, 2), np.zeros(3))
        assert np.abs(doubled - ((image + 1.0) ** 2 / 256 - 1).clip(0)).max() <= 0.51


def test_normalising_undoes_most_of_a_restaining_and_leaves_flat_patches_flat():
    other = stain.restain(IMAGE, np.array([1.4, 1.2, 1]), np.zeros(3))
    gap = cv2.norm(
        stain.normalise_whole_patch(IMAGE), stain.normalise_whole_patch(other), cv2.NORM_L1
    )
    assert gap < cv2.norm(IMAGE, other, cv2.NORM_L1) / 3
    for flat in (GREY * 0, GREY | 255):
        assert not np.ptp(stain.normalise_whole_patch(flat), axis=(0, 1)).any()


def test_without_a_seed_each_call_draws_afresh_and_follows_numpys():
    def draws():
        np.random.seed(1)
        return [pass_ray.augment(IMAGE).tobytes() for _ in range(10)]

    assert len(set(draws())) > 5
    assert draws() == draws()
