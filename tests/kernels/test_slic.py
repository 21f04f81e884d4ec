import numpy as np
import pytest
from skimage import measure, segmentation

import pass_ray
from benchmarks.peers.slic import explained_variation
from pass_ray.kernels.arrays import as_rgb
from pass_ray.kernels.slic import find_superpixels


@pytest.mark.parametrize("seed", range(30))
def test_labels_are_consecutive_connected_and_as_many_as_counted(tissue, seed):
    rng = np.random.default_rng(seed)
    height, width = (
        np.exp(rng.uniform(0, np.log(512), 2)).astype(int)
        if seed % 2
        else rng.integers(100, 512, 2)
    )
    image = tissue[:height, :width] if seed % 3 else rng.integers(0, 256, (height, width, 3), "u1")
    wanted = int(rng.choice([1, 7, 50, 200, 3000]))
    labels = pass_ray.slic(image, wanted)
    count = find_superpixels(as_rgb(image), wanted).count
    assert labels.shape == (height, width)
    assert np.array_equal(np.unique(labels), np.arange(count))
    assert measure.label(labels + 1, connectivity=1).max() == count


def test_superpixels_stop_at_an_edge_that_is_off_the_coarse_grid():
    y, x = np.indices((512, 512))
    disc = (y - 250) ** 2 + (x - 263) ** 2 < 131**2
    labels = pass_ray.slic(np.where(disc[..., None], np.uint8([90, 30, 120]), np.uint8(235)))
    inside, outside = (
        np.bincount(labels[side], minlength=labels.max() + 1) for side in (disc, ~disc)
    )
    assert np.minimum(inside, outside).sum() < 100  # The coarse grid alone would misplace 800.


def test_explains_as_much_as_scikit_image(tissue):
    ours, theirs = pass_ray.slic(tissue), segmentation.slic(tissue, 200, 30)
    assert 170 <= ours.max() <= 220
    assert explained_variation(tissue, ours) >= explained_variation(tissue, theirs)


@pytest.mark.parametrize("value", [0, 128, 255])
def test_a_flat_patch_becomes_a_grid(value):
    areas = np.bincount(pass_ray.slic(np.full((280, 280, 3), value, np.uint8), 196).ravel())
    assert len(areas) == 196
    assert areas.max() < 1.5 * areas.min()


@pytest.mark.parametrize(
    "image", [np.zeros((9, 9, 3)), np.zeros((9, 9), "u1"), np.zeros((0, 9, 3), "u1")]
)
def test_other_arrays_are_refused(image):
    with pytest.raises(ValueError, match="RGB image"):
        pass_ray.slic(image)
