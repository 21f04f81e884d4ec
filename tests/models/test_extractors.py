import numpy as np
import pytest

from pass_ray.data.feature_store import View
from pass_ray.models.backbone import build
from pass_ray.models.extractors import FeatureExtractor


@pytest.mark.parametrize("denoiser", ["builtin", "bm3d"])
@pytest.mark.parametrize("descriptor", ["mclbp", "test_resnet"])
def test_either_denoiser_brings_grey_and_colour_nearer_the_clean_patch(
    tissue, descriptor, denoiser
):
    describe = FeatureExtractor({"descriptor": descriptor, "denoiser": denoiser}, {})
    clean = describe.pixels(tissue[:32, :32])
    denoised = describe.denoised(describe.noisy(clean, View(1, 0.2), 0, "patch"), 0.2)
    assert (denoised.shape, denoised.dtype) == (clean.shape, np.float32)
    assert np.std(denoised - clean) < 0.07


@pytest.mark.parametrize(("name", "expected"), [("test_vit", (64, 48)), ("test_resnet", (56, 48))])
def test_a_transformer_sees_whole_tokens(name, expected):
    assert build(name, 0, (64, 64)).in_whole_tokens((56, 48)) == expected
