import numpy as np
import pytest

from pass_ray.io.slide_readers.byte_ranges import ByteRanges
from pass_ray.training.patch_store import PatchStore
from tests.making import crop


@pytest.mark.parametrize("streamed", [False, True])
def test_patches_come_back_and_a_streamed_epoch_reads_each_byte_once(
    tmp_path, monkeypatch, streamed
):
    images = [crop(index, 40)[:32] for index in range(7)]
    store = PatchStore(str(tmp_path), (40, 32), len(images))
    indices = [*store.write(0, images[:4]), *store.write(1, images[4:])]
    lengths, read_range = [], ByteRanges.read

    def counting(self, offset, length):
        lengths.append(length)
        return read_range(self, offset, length)

    monkeypatch.setattr(ByteRanges, "read", counting)
    monkeypatch.setattr(PatchStore, "is_streamed", streamed)
    read = store.reader()
    for row in np.random.default_rng(0).permutation(len(images)):
        assert (read(indices[row]) == images[row]).all()
    assert sum(lengths) == streamed * sum(image.nbytes for image in images)


def test_only_a_remote_set_that_outgrows_the_cache_is_streamed(monkeypatch):
    monkeypatch.setenv("PASS_RAY_CACHE_GB", "1")
    cases = [("s3://b/p", 10_000), ("s3://b/p", 1000), ("/p", 10_000)]
    found = [PatchStore(folder, (256, 256), rows).is_streamed for folder, rows in cases]
    assert found == [True, False, False]
