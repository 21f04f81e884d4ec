"""Each preset against a model built from its publisher's description, one block deep."""

import json
from dataclasses import asdict, replace

import numpy as np
import pytest
import safetensors.torch
import timm
import torch

from pass_ray.models.backbone import build
from pass_ray.models.backbone_names import resolve_backbone
from pass_ray.models.backbone_spec import BackboneSpec
from pass_ray.models.presets import PRESETS

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
BIOPTIMUS = (0.707223, 0.578729, 0.703617), (0.211883, 0.230117, 0.177517)
LUNIT = (0.70322989, 0.53606487, 0.66096631), (0.21716536, 0.26081574, 0.20723464)
HALF = (0.5,) * 3, (0.5,) * 3
SCALE = {"init_values": 1e-5}
SWIGLU = {"mlp_layer": timm.layers.SwiGLUPacked, "act_layer": torch.nn.SiLU}
UNI2 = {"num_heads": 24, "embed_dim": 1536, "mlp_ratio": 5.33334, "no_embed_class": True}
VIRCHOW = {**SCALE, **SWIGLU, "mlp_ratio": 5.3375}
PUBLISHED = {
    "uni": ("vit_large_patch16_224", SCALE, IMAGENET),
    "uni2-h": ("vit_giant_patch14_224", {**SCALE, **SWIGLU, **UNI2, "reg_tokens": 8}, IMAGENET),
    "virchow": ("vit_huge_patch14_224", VIRCHOW, IMAGENET),
    "virchow2": ("vit_huge_patch14_224", {**VIRCHOW, "reg_tokens": 4}, IMAGENET),
    "h-optimus-0": ("vit_giant_patch14_reg4_dinov2", SCALE, BIOPTIMUS),
    "h-optimus-1": ("vit_giant_patch14_reg4_dinov2", SCALE, BIOPTIMUS),
    "h0-mini": ("vit_base_patch14_reg4_dinov2", {**SWIGLU, "mlp_ratio": 5.33334}, BIOPTIMUS),
    "prov-gigapath": (
        "vit_giant_patch14_dinov2",
        {"patch_size": 16, "mlp_ratio": 5.33334},
        IMAGENET,
    ),
    "lunit": ("vit_small_patch8_224", {}, LUNIT),
    "kaiko-vits8": ("vit_small_patch8_224", {}, HALF),
    "kaiko-vits16": ("vit_small_patch16_224", {}, HALF),
    "kaiko-vitb8": ("vit_base_patch8_224", {}, HALF),
    "kaiko-vitb16": ("vit_base_patch16_224", {}, HALF),
    "kaiko-vitl14": ("vit_large_patch14_reg4_dinov2", {}, HALF),
}
TRANSFORMERS = {"phikon-v2": IMAGENET, "midnight": HALF}
PIXELS = np.random.default_rng(0).integers(256, size=(1, 256, 256, 3), dtype=np.uint8)


@pytest.fixture
def quick_initialisation(monkeypatch):
    """timm's truncated normal takes most of the time, and these weights are overwritten."""
    monkeypatch.setattr(timm.models.vision_transformer, "trunc_normal_", lambda *_, **__: None)


def normalised(pixels, statistics):
    mean, std = np.array(statistics, np.float32)
    return torch.from_numpy((pixels / np.float32(255) - mean) / std).permute(0, 3, 1, 2)


def scramble(model):
    """LayerScale starts near zero, which would hide a wrong block."""
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.uniform_(*((0.5, 1) if parameter.ndim == 1 else (-0.05, 0.05)))
    return model.eval()


def test_every_preset_is_checked_here():
    assert set(PRESETS) == {*PUBLISHED, *TRANSFORMERS}
    assert resolve_backbone("uni2-h").arguments["depth"] == 24


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_timm_preset_is_the_published_model(name, tmp_path, quick_initialisation):
    architecture, arguments, statistics = PUBLISHED[name]
    published = timm.create_model(architecture, num_classes=0, img_size=224, depth=1, **arguments)
    file = str(tmp_path / "model.safetensors")
    safetensors.torch.save_file(scramble(published).state_dict(), file)
    if name == "h0-mini":
        config = {
            "architecture": architecture,
            "model_args": {"mlp_ratio": 5.33334, "img_size": 224, "global_pool": ""},
            "pretrained_cfg": {"mean": statistics[0], "std": statistics[1]},
        }
        (tmp_path / "config.json").write_text(json.dumps(config))
    spec = resolve_backbone(name, file)
    assert BackboneSpec(**json.loads(json.dumps(asdict(spec)))) == spec
    network = build(replace(spec, arguments=spec.arguments | {"depth": 1}), 0, (224, 224), file)
    (tmp_path / "model.safetensors").unlink()

    seen = PIXELS[:, 16:240, 16:240].copy()
    given = PIXELS if name == "prov-gigapath" else seen
    assert network.input_size((224, 224)) == given.shape[1:3]
    with torch.no_grad():
        tokens = published.forward_features(normalised(seen, statistics))
    expected = tokens[:, 0]
    if name.startswith("virchow"):
        expected = torch.cat([expected, tokens[:, -256:].mean(1)], 1)
    torch.testing.assert_close(network.outputs(given), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", TRANSFORMERS)
def test_a_transformers_preset_is_the_published_model(name, tmp_path):
    transformers = pytest.importorskip("transformers")
    config = transformers.Dinov2Config(hidden_size=32, num_hidden_layers=1, num_attention_heads=2)
    published = scramble(transformers.Dinov2Model(config))
    published.save_pretrained(tmp_path)
    file = str(tmp_path / "model.safetensors")
    network = build(resolve_backbone(name, file), 0, (224, 224), file)
    seen = PIXELS[:, :224, :224].copy()
    expected = published(normalised(seen, TRANSFORMERS[name])).last_hidden_state[:, 0]
    torch.testing.assert_close(network.outputs(seen), expected, atol=1e-4, rtol=1e-4)


def test_a_presets_repository_means_the_preset():
    spec = resolve_backbone("hf-hub:paige-ai/Virchow2@abc")
    preset = resolve_backbone("Virchow2")
    assert spec == replace(preset, name=spec.name, source="hf-hub:paige-ai/Virchow2@abc")


@pytest.mark.parametrize("name", ["virchow2", "prov-gigapath"])
def test_a_preset_is_also_a_classifier_of_the_whole_patch(name):
    spec = resolve_backbone(name)
    small = spec.arguments | {"depth": 1, "embed_dim": 48, "num_heads": 2, "mlp_ratio": 2}
    network = build(replace(spec, arguments=small), 3, (112, 112))
    assert network.input_size((112, 112)) == (112, 112)
    assert network.outputs(PIXELS[:, :112, :112].copy()).tolist() == [[0, 0, 0]]
