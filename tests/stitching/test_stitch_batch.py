import numpy as np
import pytest
import torch

from pass_ray.stitching.stitch_batch import StitchBatch
from tests.making import crop

LABELS = torch.tensor([0, 1, 0, 0, 1, 0, 2, 0])
PIXELS = torch.from_numpy(np.stack([crop(row, 48) for row in range(8)])).permute(0, 3, 1, 2)


@pytest.mark.parametrize("method", ["slic", "rec"])
def test_each_pixel_comes_from_the_same_place_in_an_image_of_the_same_class(method):
    images = (PIXELS / 255 - 0.5) / 0.2 + 1e-4 * torch.arange(8).view(8, 1, 1, 1)  # No two alike.
    before = images.clone()
    stitched, labels = StitchBatch(method, parts=4)(images, LABELS)
    assert labels is LABELS
    assert torch.equal(images, before)
    for row, image in enumerate(stitched):
        matches = (images == image).all(1)
        assert matches.any(0).all()
        donors = matches.flatten(1).any(1)
        assert donors[row]
        assert LABELS[donors].tolist() == [LABELS[row]] * min(4, (LABELS[row] == LABELS).sum())


def test_draws_are_fresh_and_follow_torchs_seed():
    stitch = StitchBatch()
    torch.manual_seed(0)
    first = stitch(PIXELS, LABELS)[0]
    assert first.dtype == torch.uint8
    assert not torch.equal(first, stitch(PIXELS, LABELS)[0])
    torch.manual_seed(0)
    assert torch.equal(first, stitch([PIXELS, LABELS])[0])
    assert torch.equal(StitchBatch(p=0)(PIXELS, LABELS)[0], PIXELS)


@pytest.mark.parametrize(
    ("options", "images", "labels", "message"),
    [
        ({"method": "circles"}, PIXELS, LABELS, "method"),
        ({"parts": 1}, PIXELS, LABELS, "parts"),
        ({"p": 2}, PIXELS, LABELS, "from 0 to 1"),
        ({}, PIXELS.permute(0, 2, 3, 1), LABELS, "N, 3, H, W"),
        ({}, PIXELS, torch.eye(8), "class numbers"),
    ],
)
def test_wrong_input_is_refused(options, images, labels, message):
    with pytest.raises(ValueError, match=message):
        StitchBatch(**options)(images, labels)
