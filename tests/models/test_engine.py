import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import pass_ray
from pass_ray.models import engine, openvino_conversion, openvino_library, openvino_runtime
from pass_ray.models.backbone import build
from pass_ray.models.backbone_names import resolve_backbone
from pass_ray.models.encoders import load_encoder
from pass_ray.models.engine import Engine
from pass_ray.models.precision_check import agreement
from tests.making import crop

PATCHES = np.stack([crop(number, 32) for number in range(19)])


def tiny(name="test_vit", classes=0):
    torch.manual_seed(0)
    network = build(resolve_backbone(name, "random"), classes, (32, 32)).eval()
    if classes:
        torch.nn.init.normal_(network.backbone.get_classifier().weight, std=0.1)
    return network


@pytest.fixture(autouse=True)
def converting(monkeypatch, tmp_path):
    """Tiny networks are treated as large ones are, with an empty cache."""
    monkeypatch.setattr(engine, "FEWEST_CONVERTED", 0)
    monkeypatch.setenv("PASS_RAY_CACHE", str(tmp_path))


@pytest.fixture
def in_torch(monkeypatch):
    monkeypatch.setattr(openvino_library, "is_installed", lambda: False)


@pytest.mark.parametrize(("name", "classes"), [("test_vit", 0), ("test_resnet", 3)])
@pytest.mark.parametrize("runtime", ["openvino", "torch"])
def test_results_are_torchs_whatever_the_batch(request, runtime, name, classes):
    if runtime == "torch":
        request.getfixturevalue("in_torch")
    network = tiny(name, classes)
    expected = network.outputs(PATCHES).numpy()
    for precision, least in (("full", 0.999999), ("auto", 0.995)):
        run = Engine(network, precision=precision)
        found = run(PATCHES)
        assert found.dtype == np.float32
        assert agreement(found, expected, bool(classes)) > least
        assert np.array_equal(run(PATCHES[::-1])[::-1], found)
        assert np.array_equal(run(PATCHES[5:6]), found[5:6])
    assert np.array_equal(pickle.loads(pickle.dumps(run))(PATCHES), found)


def test_a_conversion_is_kept_until_the_weights_change(monkeypatch):
    network = tiny("test_resnet")
    first = Engine(network)(PATCHES)
    monkeypatch.setattr(openvino_conversion, "write_conversion", lambda *_: 1 / 0)
    assert np.array_equal(Engine(tiny("test_resnet"))(PATCHES), first)
    next(network.parameters()).data += 1
    with pytest.raises(ZeroDivisionError):
        Engine(network)(PATCHES)


def test_a_network_that_will_not_convert_runs_in_torch(monkeypatch, tmp_path):
    (tmp_path / "pass-ray-files").write_text("A file, so that the cache can't be written.")
    monkeypatch.setattr(openvino_conversion, "_converted", lambda *_: 1 / 0)
    network = tiny()
    run = Engine(network, precision="int8")
    assert run.choose([(32, 32)]) != "qint8"
    assert agreement(run(PATCHES), network.outputs(PATCHES).numpy(), False) > 0.995


def test_a_network_that_is_traced_wrongly_runs_in_torch():
    network = tiny("test_resnet")
    network.register_forward_hook(lambda _, inputs, found: found if inputs[0].any() else -found)
    expected = network.outputs(PATCHES).numpy()
    assert np.allclose(Engine(network, precision="full")(PATCHES), expected, atol=1e-5)


def test_a_network_that_falls_short_in_16_bits_runs_in_32(in_torch, monkeypatch, capsys):
    monkeypatch.setattr(Engine, "_reduced_precisions", lambda _: ["float16"])
    network = tiny("test_resnet")
    assert Engine(network).choose([(32, 32)]) == "float16"
    next(network.parameters()).data *= 1e6  # Past the range of float16.
    found = Engine(network)(PATCHES)
    assert np.array_equal(found, Engine(network, precision="full")(PATCHES))
    assert "will not run in float16" in "".join(capsys.readouterr())


def test_a_network_is_checked_on_the_patches_that_it_is_given(in_torch, monkeypatch):
    monkeypatch.setattr(Engine, "_reduced_precisions", lambda _: ["float16"])
    network = tiny("test_resnet")
    # Only black pixels overflow.
    network.backbone.register_forward_pre_hook(
        lambda _, inputs: inputs[0] * (1e6 if inputs[0][0].max() < -0.9 else 1)
    )
    assert Engine(network, sample=PATCHES).choose([(32, 32)]) == "float16"
    assert Engine(network, sample=0 * PATCHES).choose([(32, 32)]) == "float32"


def test_a_chosen_precision_is_never_swapped_for_another(monkeypatch):
    monkeypatch.setattr(openvino_runtime, "reduced_precisions", list)
    with pytest.raises(pass_ray.JobError, match="--precision full"):
        Engine(tiny(), precision="bfloat16")(PATCHES)


@pytest.mark.parametrize("room", [3, 0])
def test_the_batch_shrinks_until_it_fits(in_torch, room):
    network = tiny()
    expected = network.outputs(PATCHES).numpy()

    def allocate(_, inputs):
        if len(inputs[0]) > room:
            raise torch.OutOfMemoryError

    network.register_forward_pre_hook(allocate)
    run = Engine(network, precision="full")
    if room:
        assert np.allclose(run(PATCHES), expected, atol=1e-5)
    else:
        with pytest.raises(pass_ray.JobError, match="does not fit in memory"):
            run(PATCHES)


def test_logits_are_judged_by_their_distance():
    logits = np.array([[5.0, 7.0], [1.0, -2.0]])
    assert agreement(logits + 3, logits, are_logits=True) == pytest.approx(1)
    assert agreement(2 * logits, logits, are_logits=True) < 0.5
    assert agreement(2 * logits, logits, are_logits=False) == pytest.approx(1)


def test_load_encoder_takes_patches_of_any_size(in_torch):
    encoder = load_encoder("test_vit", "random", encoder_size=32, encoder_pooling="class+mean")
    found = encoder.encode([PATCHES[0], crop("larger", 50)])
    assert (found.shape, found.dtype) == ((2, 128), np.float32)
    assert np.allclose(found[:1, :64], tiny().outputs(PATCHES[:1]), atol=0.1)
    with pytest.raises(pass_ray.InputError, match="no class token"):
        load_encoder("test_resnet", "random", encoder_pooling="class+mean")


def test_int8_is_close_and_the_runtime_contacts_nothing_and_leaves_nothing(tmp_path):
    """In a process of its own, since NNCF reports nothing under pytest or in CI."""
    program = (
        "import sys, numpy as np\n"
        "from pass_ray.models.encoders import load_encoder\n"
        "from tests.making import crop\n"
        "patches = [crop(number, 32) for number in range(8)]\n"
        "small, full = (load_encoder('test_vit', 'random', encoder_size=32, precision=precision,"
        " sample=patches).encode(patches) for precision in ('int8', 'full'))\n"
        "assert 0.01 < np.abs(small - full).max()\n"
        "assert np.corrcoef(small.flat, full.flat).min() > 0.98\n"
        "assert {'openvino', 'nncf'} <= set(sys.modules) and 'ray' not in sys.modules\n"
        "assert not [name for name in sys.modules if name.startswith('openvino_telemetry')]"
    )
    root = Path(__file__).parents[2]
    (tmp_path / "home").mkdir()
    variables = {
        "HOME": str(tmp_path / "home"),
        "PASS_RAY_CACHE": str(tmp_path),
        "NUMBA_CACHE_DIR": str(tmp_path),
        "PYTHONPATH": os.pathsep.join([str(root / "tests/runtime/audit"), str(root)]),
        "AUDIT_LOG": str(tmp_path / "audit.log"),
    }
    done = subprocess.run([sys.executable, "-c", program], env=variables, capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
    assert "blocked" not in (tmp_path / "audit.log").read_text()
    assert [path for path in (tmp_path / "home").rglob("*") if path.is_file()] == []
