from dataclasses import replace

import numpy as np
import pytest
import torch

from pass_ray.data.feature_store import View
from pass_ray.models.backbone import build
from pass_ray.models.backbone_names import resolve_backbone
from pass_ray.models.descriptors import EncoderDescriptor, MclbpDescriptor
from pass_ray.models.extractors import FeatureExtractor
from pass_ray.models.pretrained import portable

ENCODER = EncoderDescriptor(backbone=resolve_backbone("test_vit", "random"), size=32)


@pytest.fixture(scope="module")
def tensors():
    torch.manual_seed(0)
    state = portable(build(ENCODER.backbone, 0, (32, 32)).state_dict())
    return {name: value.numpy() for name, value in state.items()}


@pytest.mark.parametrize("denoiser", ["builtin", "bm3d"])
@pytest.mark.parametrize("descriptor", [MclbpDescriptor(), ENCODER])
def test_either_denoiser_brings_grey_and_colour_nearer_the_clean_patch(
    tissue, descriptor, denoiser
):
    extractor = FeatureExtractor(replace(descriptor, denoiser=denoiser), {})
    clean = extractor.pixels(tissue[:32, :32])
    denoised = extractor.denoised(extractor.noisy(clean, View(1, 0.2), 0, "patch"), 0.2)
    assert (denoised.shape, denoised.dtype) == (clean.shape, np.float32)
    assert np.std(denoised - clean) < 0.07


@pytest.mark.parametrize("turns", [4, 8])
def test_turns_average_over_the_squares_symmetries(tissue, tensors, turns):
    patch = tissue[:32, :32]
    turned = [np.rot90(side, k).copy() for side in (patch, patch[:, ::-1]) for k in range(4)]
    each = FeatureExtractor(ENCODER, tensors).encode(turned[:turns])
    averaged = FeatureExtractor(replace(ENCODER, turns=turns), tensors).encode([patch])
    assert np.ptp(each, axis=0).max() > 0.01
    assert np.allclose(averaged[0], each.mean(0), atol=1e-5)


def test_bytes_and_floats_of_one_patch_give_one_vector(tissue, tensors):
    extractor = FeatureExtractor(ENCODER, tensors)
    patch = tissue[:32, :32]
    assert np.allclose(extractor.encode([patch]), extractor.encode([patch / 255]), atol=1e-5)


@pytest.mark.parametrize(("name", "expected"), [("test_vit", (64, 48)), ("test_resnet", (56, 48))])
def test_a_transformer_sees_whole_tokens(name, expected):
    network = build(resolve_backbone(name, "random"), 0, (64, 64))
    assert network.in_whole_tokens((56, 48)) == expected
