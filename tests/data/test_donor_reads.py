import numpy as np
import pandas as pd
import pytest

from pass_ray.data.donor_reads import PreloadingPool, copy_donors, copying_pays
from pass_ray.data.donors import DonorPool
from pass_ray.io import slide
from tests.slides import damage, pyramid, tissue_of

PATCHES = [("a", index) for index in range(12)]
SIZE = (48, 48)


@pytest.fixture
def rows(tmp_path):
    """Boxes in more slides than stay open, a quarter of which are damaged on the first."""
    paths = [
        str(pyramid(tmp_path / f"{number}.tif", np.roll(tissue_of(512, 512), 31 * number, 1)))
        for number in range(6)
    ]
    damage(tmp_path / "0.tif", 0)
    boxes = [(path, 128 * x, 128 * y) for path in paths for x, y in np.ndindex(4, 4)]
    rows = pd.DataFrame(boxes, columns=["path", "x", "y"])
    return rows.assign(id=rows.index.astype(str), label="a", extent=96, box_size=48)


@pytest.mark.parametrize("copied", [False, True])
def test_the_patches_are_the_same_and_each_slide_is_opened_once(rows, tmp_path, copied):
    plain = DonorPool(rows, "slic", 4, SIZE, 0)
    expected = [plain.make(*patch) for patch in PATCHES]
    assert plain.rejected
    pool = PreloadingPool(rows, "slic", 4, SIZE, 0)
    slide._open_slide.cache_clear()
    if copied:
        pool.copies = str(tmp_path / "copies")
        for _, same in pool.donors_of(PATCHES).groupby("path"):
            copy_donors(same, SIZE, pool.copies)
    pool.preload(PATCHES)
    made = [pool.make(*patch) for patch in PATCHES]
    assert np.array_equal([each.image for each in made], [each.image for each in expected])
    assert pool.rejected == plain.rejected
    # A damaged donor is read again for its reason, and another takes its place.
    assert slide._open_slide.cache_info().misses <= 6 + 2 * len(plain.rejected)


@pytest.mark.parametrize(
    ("slides", "side", "pays"), [(1000, 100_000, True), (3, 100_000, False), (1000, 4000, False)]
)
def test_donors_are_copied_when_headers_would_be_more_to_read(slides, side, pays):
    boxes = pd.DataFrame({"path": range(slides), "x": side, "y": side})
    assert copying_pays(boxes, draws=4800, tasks=10, size=(256, 256)) == pays
