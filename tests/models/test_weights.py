import json
import subprocess
import sys
import traceback
from dataclasses import asdict, replace
from types import SimpleNamespace

import huggingface_hub
import numpy as np
import pytest
import safetensors.torch
import timm
import torch

from pass_ray import InputError
from pass_ray.models.backbone import build
from pass_ray.models.backbone_names import format1_spec, resolve_backbone
from pass_ray.models.backbone_spec import BackboneSpec
from pass_ray.models.pretrained import stage_weights

GIVEN = {"mean": (0.7, 0.5, 0.6), "std": (0.2, 0.3, 0.1)}


def images(size, count=2):
    return np.random.default_rng(0).integers(256, size=(count, *size[::-1], 3), dtype=np.uint8)


def saved(folder, architecture, **arguments):
    model = timm.create_model(architecture, **arguments)
    safetensors.torch.save_file(model.state_dict(), folder / "model.safetensors")
    return model.eval(), str(folder / "model.safetensors")


def write_config(folder, architecture, **arguments):
    config = {"architecture": architecture, "model_args": arguments, "pretrained_cfg": GIVEN}
    (folder / "config.json").write_text(json.dumps(config))


@pytest.mark.parametrize("classes", [0, 3])
@pytest.mark.parametrize(
    ("made_as", "arguments", "loaded_as", "named"),
    [
        ("test_vit", {"reg_tokens": 1, "no_embed_class": True}, "test_vit", "no place.*reg_token"),
        ("test_vit", {"depth": 2}, "test_vit", "missing from the weights: blocks.2"),
        ("test_vit", {"patch_size": 8}, "test_vit", "another shape: patch_embed.proj.weight"),
        ("test_vit", {"mlp_ratio": 1}, "test_vit", "another shape: blocks.0.mlp"),
        ("vit_tiny_patch16_224", {"init_values": 1e-5}, "vit_tiny_patch16_224", "ls1.gamma"),
        ("resnet34", {}, "resnet18", "no place for: layer1.2"),
    ],
)
def test_another_networks_file_is_refused_by_name(
    tmp_path, made_as, arguments, loaded_as, named, classes
):
    _, file = saved(tmp_path, made_as, **arguments)
    with pytest.raises(InputError, match=named):
        build(resolve_backbone(loaded_as, file, **GIVEN), classes, (32, 32), file)


@pytest.mark.parametrize("classes", [0, 5])
@pytest.mark.parametrize(
    ("key", "prefix"),
    [(None, ""), ("model", "module."), ("state_dict", "model."), ("teacher", "module.backbone.")],
)
def test_wrappers_heads_and_position_embeddings_are_adapted(tmp_path, key, prefix, classes):
    source = timm.create_model("test_vit", num_classes=5)
    tensors = {prefix + name: value for name, value in source.state_dict().items()}
    file = str(tmp_path / "checkpoint.pth")
    torch.save({key: tensors, "epoch": 3} if key else tensors, file)
    network = build(resolve_backbone("test_vit", file, **GIVEN), classes, (48, 32), file)
    torch.testing.assert_close(network.backbone.blocks.state_dict(), source.blocks.state_dict())
    assert network.backbone.pos_embed.shape[1] == 1 + 3 * 2
    assert network.outputs(images((48, 32))).any() == (classes == 0)


def test_a_damaged_file_is_refused(tmp_path):
    (tmp_path / "w.pth").write_bytes(b"<html>")
    with pytest.raises(InputError, match="not a whole safetensors file"):
        build(format1_spec("test_resnet"), 2, (32, 32), str(tmp_path / "w.pth"))


def test_a_files_mean_and_std_are_never_guessed(tmp_path):
    _, file = saved(tmp_path, "test_resnet")
    for name in ("test_resnet", "resnet50"):
        with pytest.raises(InputError, match="--mean R G B --std R G B"):
            resolve_backbone(name, file)
    assert resolve_backbone("resnet50.tv_in1k", file).mean == (0.485, 0.456, 0.406)
    assert resolve_backbone("test_resnet", file, **GIVEN).std == GIVEN["std"]
    write_config(tmp_path, "test_resnet")
    assert resolve_backbone("test_resnet", file).mean == GIVEN["mean"]
    assert resolve_backbone("test_resnet", file, (0, 0, 0), (1, 1, 1)).mean == (0, 0, 0)
    with pytest.raises(InputError, match="is for test_resnet, not resnet18"):
        resolve_backbone("resnet18", file)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("virchov2", {}, "Did you mean virchow2?"),
        ("resnet5O", {}, "Did you mean resnet50"),
        ("resnet50.tv_in1", {}, "Did you mean resnet50.tv_in1k?"),
        ("hub:a/b", {}, "Write hf-hub:OWNER/REPOSITORY"),
        ("local-dir:nowhere", {}, "has no config.json"),
        ("uni", {"weights": "nowhere.bin"}, "no such file"),
        ("uni", {"mean": (0, 0, 0)}, "both --mean and --std"),
        ("uni", {"mean": (124, 116, 104), "std": (58, 57, 57)}, "from 0 to 1"),
        ("uni", {"mean": (0, 0, 0), "std": (1, 0, 1)}, "above 0"),
    ],
)
def test_a_mistake_is_refused_with_its_fix(name, options, message):
    with pytest.raises(InputError, match=message):
        resolve_backbone(name, **options)


@pytest.mark.parametrize("status", [401, 403, None])
def test_a_failed_download_names_the_licence_and_never_the_token(monkeypatch, status):
    token = "hf_" + "secret" * 4

    def refuse(*_, **__):
        error = OSError(f"Refused, with the header 'Bearer {token}'")
        error.response = SimpleNamespace(status_code=status)
        raise error

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", refuse)
    monkeypatch.setattr(timm.models, "load_state_dict_from_hf", refuse)
    fix = r"licence at https://huggingface.co/\S+, and set HF_TOKEN" if status else "--weights"
    for name in ("uni", "h0-mini"):  # One fails at its weights, the other at its config.
        with pytest.raises(InputError, match=fix) as refusal:
            build(resolve_backbone(name), 0, (224, 224), "pretrained")
        assert token not in "".join(traceback.format_exception(refusal.value))


@pytest.mark.parametrize("place", ["folder", "hub"])
def test_a_published_timm_model_is_rebuilt_from_its_spec_alone(tmp_path, monkeypatch, place):
    source, file = saved(tmp_path, "test_vit", depth=2, num_classes=0)
    write_config(tmp_path, "test_vit", depth=2, checkpoint_path="ignored")
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda _, name, **__: tmp_path / name)
    monkeypatch.setattr(timm.models, "load_state_dict_from_hf", lambda _: source.state_dict())
    spec = resolve_backbone(f"local-dir:{tmp_path}" if place == "folder" else "hf-hub:lab/model")
    staged = stage_weights(spec, 0, (160, 160), "pretrained", str(tmp_path / "work"))
    monkeypatch.undo()
    (tmp_path / "config.json").unlink()
    (tmp_path / file).unlink()

    network = build(BackboneSpec(**asdict(spec)), 0, (160, 160))
    network.load_state_dict(safetensors.torch.load_file(staged))
    pixels = images((160, 160))
    inputs = torch.tensor((pixels / 255 - GIVEN["mean"]) / GIVEN["std"]).permute(0, 3, 1, 2)
    torch.testing.assert_close(network.outputs(pixels), source(inputs.float()))
    assert network.spec == spec


@pytest.mark.parametrize("kind", ["vit", "resnet"])
def test_a_transformers_folder_is_an_encoder_and_a_classifier(tmp_path, kind):
    transformers = pytest.importorskip("transformers")
    small = {
        "vit": {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2},
        "resnet": {"hidden_sizes": [8, 16], "depths": [1, 1]},
    }
    config = transformers.AutoConfig.for_model(kind, **small[kind])
    source = transformers.AutoModelForImageClassification.from_config(config).eval()
    source.save_pretrained(tmp_path)
    name = f"local-dir:{tmp_path}"
    with pytest.raises(InputError, match="--mean"):
        resolve_backbone(name)
    processor = {"image_mean": GIVEN["mean"], "image_std": GIVEN["std"]}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(processor))
    spec = resolve_backbone(name)

    encoder = build(spec, 0, (224, 224), "pretrained")
    pixels = images((224, 224))
    expected = source(encoder.normalise(torch.from_numpy(pixels))).logits
    torch.testing.assert_close(source.classifier(encoder.outputs(pixels).clone()), expected)
    assert encoder.outputs(images(encoder.input_size((40, 40)))).shape == (2, 16)
    classifier = build(spec, 3, (32, 32))
    staged = stage_weights(spec, 3, (32, 32), "pretrained", str(tmp_path / "work"))
    classifier.load_state_dict(safetensors.torch.load_file(staged))
    classifier(torch.from_numpy(images((32, 32)))).sum().backward()
    assert all(p.grad is not None for p in classifier.parameters() if p.requires_grad)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"auto_map": {"AutoModel": "theirs.Model"}}, "runs none"),
        ({"model_type": "theirs"}, "runs none"),
        ({"model_type": "bert"}, "not an image encoder"),
        ({"num_hidden_layers": 1}, "config of .* is not valid"),
        ({"num_hidden_layers": 1, "out_features": None, "out_indices": None}, "no place for"),
        ({"num_hidden_layers": 3}, "missing from the weights"),
        ({"mlp_ratio": 2}, "of another shape"),
    ],
)
def test_a_transformers_model_loads_strictly_and_brings_no_code(tmp_path, change, message):
    transformers = pytest.importorskip("transformers")
    config = transformers.Dinov2Config(hidden_size=16, num_hidden_layers=2, num_attention_heads=2)
    transformers.Dinov2Model(config).save_pretrained(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps(config.to_dict() | change))
    with pytest.raises(InputError, match=message):
        build(resolve_backbone(f"local-dir:{tmp_path}", **GIVEN), 0, (28, 28), "pretrained")


@pytest.mark.parametrize(
    ("name", "arguments", "size", "expected"),
    [
        ("test_resnet", {}, 64, (56, 40)),
        ("test_vit", {}, 64, (64, 48)),
        ("swin_tiny_patch4_window7_224", {"depths": [1] * 4, "embed_dim": 24}, 64, (64, 64)),
        ("beit_base_patch16_224", {"depth": 1}, 64, (64, 64)),
        ("maxvit_pico_rw_256", {}, 112, (256, 256)),
    ],
)
def test_an_encoder_says_which_size_it_takes(name, arguments, size, expected):
    spec = replace(resolve_backbone(name, "random"), arguments=arguments)
    network = build(spec, 0, (size, size))
    assert network.input_size((56, 40)) == expected
    assert network.outputs(images(expected, 1)).ndim == 2


def test_a_classifier_refuses_a_size_that_it_cannot_take():
    with pytest.raises(InputError, match="try --size 256"):
        build(resolve_backbone("maxvit_pico_rw_256", "random"), 2, (112, 112))


@pytest.mark.parametrize(
    ("name", "classes", "options"),
    [
        ("test_efficientnet", 0, {}),
        ("test_vit", 2, {"img_size": (32, 48)}),
        ("test_vit", 0, {"img_size": (32, 48), "dynamic_img_size": True, "dynamic_img_pad": True}),
    ],
)
def test_format_1_is_timms_own_model(name, classes, options):
    stored = timm.create_model(name, num_classes=classes, **options).eval()
    network = build(format1_spec(name), classes, (48, 32))
    network.load_state_dict({f"backbone.{key}": v for key, v in stored.state_dict().items()})
    config = stored.pretrained_cfg
    inputs = torch.tensor((images((48, 32)) / 255 - config["mean"]) / config["std"]).float()
    expected = stored(inputs.permute(0, 3, 1, 2))
    torch.testing.assert_close(network.outputs(images((48, 32))), expected)
    assert format1_spec(name, **GIVEN).mean == GIVEN["mean"]
    assert format1_spec("resnet50").architecture == "resnet50.tv_in1k"


def test_specs_and_presets_need_no_torch():
    modules = "pass_ray.models.backbone_spec, pass_ray.models.presets"
    script = f"import sys, {modules}; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"


@pytest.mark.parametrize("name", ["test_vit", "test_resnet", "test_efficientnet"])
def test_inner_layers_are_pooled_and_joined(tmp_path, name):
    source, file = saved(tmp_path, name)
    spec = replace(resolve_backbone(name, file, **GIVEN), layers=(3, 2))
    network = build(spec, 0, (160, 160), file)
    pixels = images((160, 160))
    outputs = []
    for info in list(source.feature_info)[1:3]:
        layer = source.get_submodule(info["module"])
        layer.register_forward_hook(lambda _, __, output: outputs.append(output.clone()))
    source(network.normalise(torch.from_numpy(pixels)))
    if name == "test_vit":
        tokens = map(source.norm, outputs)
        pooled = [torch.cat([each[:, 0], each[:, 1:].mean(1)], 1) for each in tokens]
    else:
        pooled = [each.mean((2, 3)) for each in outputs]
    torch.testing.assert_close(network.outputs(pixels), torch.cat(pooled, 1))
    assert len(network.state_dict()) < len(source.state_dict())
    with pytest.raises(InputError, match=f"from 1 to {len(source.feature_info)}"):
        build(replace(spec, layers=(13,)), 0, (160, 160))
