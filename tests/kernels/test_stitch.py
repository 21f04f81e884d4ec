import numpy as np
import pytest
from skimage import measure

import pass_ray
from tests.making import crop, load


def assert_well_stitched(images, method, seed):
    parts = len(images)
    image, regions = pass_ray.stitch(images, method, seed)
    assert np.array_equal(
        image, np.take_along_axis(np.array(images), regions[None, ..., None], 0)[0]
    )
    assert np.array_equal(np.unique(regions), np.arange(parts))
    assert measure.label(regions.astype(int) + 1, connectivity=1).max() == parts
    if parts <= 9 and min(regions.shape) >= 32:
        assert np.abs(np.bincount(regions.ravel()) * parts / regions.size - 1).max() <= 0.2
    if method == "slic":
        guide = max((pass_ray.slic(donor, max(200, 20 * parts)) for donor in images), key=np.max)
        assert len(np.unique(guide.astype(int) * parts + regions)) == guide.max() + 1
    return regions


@pytest.mark.parametrize("method", ["rec", "slic"])
@pytest.mark.parametrize(
    ("parts", "side"),
    [
        (2, 16),
        (2, 300),
        (3, 97),
        (4, 150),
        (7, 64),
        (9, 16),
        (9, 34),
        (9, 400),
        (30, 128),
        (256, 64),
        (256, 150),
    ],
)
def test_regions_are_connected_fair_and_made_of_the_guides_superpixels(method, parts, side):
    for seed in range(3):
        images = [crop((seed, index), side)[: side - seed] for index in range(parts)]
        if side - seed >= 4 * np.ceil(parts**0.5):
            assert_well_stitched(images, method, seed)


def test_on_real_patches(real_data):
    paths = np.array(sorted((real_data / "crc/train").glob("*/*")))
    for seed in range(150):
        rng = np.random.default_rng(seed)
        assert_well_stitched(list(map(load, rng.choice(paths, 2 + seed % 8))), "slic", seed)


def test_flat_donors_tie_and_still_stitch():
    assert_well_stitched(
        [np.full((96, 96, 3), value, np.uint8) for value in (0, 9, 255)], "slic", 0
    )


def test_four_rectangles_are_quadrants():
    regions = assert_well_stitched([crop(index, 8) for index in range(4)], "rec", 0)
    assert np.array_equal(regions, np.kron([[0, 1], [2, 3]], np.ones((4, 4))))


@pytest.mark.parametrize(("method", "layouts"), [("rec", 2), ("slic", 4)])
def test_the_seed_alone_picks_the_layout(method, layouts):
    images = [crop(index, 150) for index in range(2)]
    maps = [pass_ray.stitch(images, method, seed % 10)[1].tobytes() for seed in range(20)]
    assert maps[:10] == maps[10:]
    assert len(set(maps)) >= layouts


@pytest.mark.parametrize(
    ("images", "method", "message"),
    [
        ([crop(0)], "slic", "from 2 to 256"),
        ([crop(0)] * 257, "rec", "from 2 to 256"),
        ([crop(0), crop(1, 50)], "rec", "one size"),
        ([crop(0, 4)] * 4, "slic", "at least 8 px"),
        ([crop(0)] * 2, "grid", "'rec' or 'slic'"),
    ],
)
def test_refusals(images, method, message):
    with pytest.raises(ValueError, match=message):
        pass_ray.stitch(images, method)


def test_without_a_seed_each_call_draws_afresh_and_follows_numpys(tissue):
    images = [tissue[:64, left : left + 64] for left in range(4)]

    def draws():
        np.random.seed(1)
        return [pass_ray.stitch(images)[1].tobytes() for _ in range(10)]

    assert len(set(draws())) > 5
    assert draws() == draws()
