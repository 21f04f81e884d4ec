import hashlib

import cv2
import numpy as np
import pytest

from pass_ray.kernels.stain import normalise_tissue, normalise_whole_patch, restain


def glass(colour, shape=(128, 128, 3)):
    noise = np.random.default_rng(0).normal(0, 1.5, shape)
    return (np.array(colour) + noise).clip(0, 255).astype(np.uint8)


def distance(first, second):
    return cv2.norm(first, second, cv2.NORM_L1) / first.size


@pytest.fixture
def stained(tissue):
    return restain(tissue[:128, :128], np.full(3, 1.2), np.full(3, 0.1))


@pytest.mark.parametrize(
    "colour", [(255, 255, 255), (240, 238, 242), (215, 215, 215), (238, 220, 236), (0, 0, 0)]
)
def test_blank_glass_stays_as_it_is(colour):
    assert np.array_equal(normalise_tissue(glass(colour)), glass(colour))


def test_glass_beside_tissue_neither_changes_nor_counts(stained):
    blank = glass((242, 242, 242), (128, 64, 3))
    both = normalise_tissue(np.hstack([stained, blank]))
    assert distance(both[:, 128:], blank) < 0.1
    assert np.array_equal(both[:, :128], normalise_tissue(stained))
    assert distance(both[:, :128], stained) > 10


def test_most_of_a_restaining_is_undone(stained):
    other = restain(stained, np.array([1.4, 1.2, 1]), np.zeros(3))
    gap = distance(normalise_tissue(stained), normalise_tissue(other))
    assert gap < distance(stained, other) / 3


def test_real_fat_stays_far_lighter_than_tumour(real_data):
    def brightness(label):
        files = sorted((real_data / "crc/train" / label).rglob("*.*"))[:20]
        return np.mean([normalise_tissue(cv2.imread(str(file))[..., ::-1]) for file in files])

    assert brightness("adipose") > brightness("tumor") + 40


def test_format_1s_normalisation_is_unchanged(tissue):
    digest = hashlib.sha256(normalise_whole_patch(tissue).tobytes()).hexdigest()
    assert digest[:16] == "edbba8ba0dd95ca6"
