import subprocess
import sys

import h5py
import numpy as np
import pandas as pd
import pytest

import pass_ray
from pass_ray.data.feature_store import View
from pass_ray.data.manifest import load_manifest
from pass_ray.data.patches import read_rows
from pass_ray.io.images import resize
from pass_ray.models.encoders import load_encoder
from pass_ray.models.stored_features import FeatureStore, read_features
from pass_ray.models.weight_files import network_files, network_stamp
from pass_ray.pipelines import features_plan, features_tasks
from tests.making import ROOT, load, results
from tests.slides import pyramid, tissue_of

ENCODER = ("--descriptor", "test_resnet", "--weights", "random", "--encoder-size", 32)


def test_each_patch_at_each_scale_and_noise_however_it_is_run(
    command, patches, tmp_path, monkeypatch
):
    flags = ("--downsample", 1, 2, "--sigma", 0, 0.3, "--denoise")
    assert command("features", patches, tmp_path / "whole", *flags, "--workers", 1).status == 0

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(features_plan, "_MOST_ROWS", 8)
    with monkeypatch.context() as patch:
        patch.setattr(features_tasks, "join_batches", interrupt)
        assert (
            command("features", patches, tmp_path / "resumed", *flags, "--workers", 2).status == 130
        )
    assert len(list((tmp_path / "resumed").rglob("*x8.arrow"))) == 2
    assert "Describing" not in command("features", patches, tmp_path / "resumed", *flags).text
    assert results(tmp_path / "whole") == results(tmp_path / "resumed")

    table = pd.read_parquet(tmp_path / "whole/features")
    found = table.set_index(["id", "downsample", "sigma"])["features"]
    assert (len(found), found.index.is_unique) == (48, True)
    image = load(patches / "b/3.png")
    assert np.array_equal(found["b/3.png", 1, 0], pass_ray.mclbp(image))
    assert np.array_equal(found["b/3.png", 2, 0], pass_ray.mclbp(resize(image, (24, 24))))
    assert not np.array_equal(found["b/3.png", 2, 0.3], found["b/3.png", 2, 0])
    assert len(read_features(tmp_path / "whole", downsample=2, sigma=0.3)) == 12


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--downsample", 16), "only 3 px"),
        (("--tile-size", 64), "--tile-size is for cutting slides"),
        (("--export", "h5"), "needs slides"),
        (("--export", "h5", "--downsample", 1, 2), "one vector a tile"),
        (("--turns", 4), "for encoders"),
        (("--descriptor", "mclpb"), "Did you mean mclbp?"),
        (("--descriptor", "resnet5O"), "Did you mean resnet50?"),
        (("--tile-siz", 64), "Did you mean --tile-size?"),
    ],
)
def test_settings_that_do_not_fit_are_refused(command, patches, tmp_path, flags, message):
    done = command("features", patches, tmp_path / "out", *flags)
    assert (done.status, message in done.text, (tmp_path / "out").exists()) == (2, True, False)


def test_slides_become_features_and_a_new_slide_is_added_alone(command, tmp_path):
    slides, out = tmp_path / "slides", tmp_path / "out"
    pyramid(slides / "a.tif", tissue_of(256, 384), mpp=0.25)
    (slides / "broken.svs").write_bytes(b"no slide")
    flags = (*ENCODER, "--tile-size", 64, "--overlap", 16, "--export", "h5", "--precision", "int8")
    done = command("features", slides, out, *flags)
    assert (done.status, "1 failed" in done.text) == (3, True), done.text

    rows, images, _ = read_rows(load_manifest(str(out)))
    stored = read_features(out, "a")
    assert stored[["id", "x", "y"]].values.tolist() == rows[["id", "x", "y"]].values.tolist()
    assert np.array_equal(np.stack(stored["features"]), load_encoder(out).encode(images))
    config = FeatureStore.open(str(out)).config
    assert config.precision == "qint8"
    assert (config.views, config.size, config.field_um) == ((View(1),), (64, 64), 32)
    with h5py.File(out / "h5/a.h5") as file:
        assert np.array_equal(file["features"], np.stack(stored["features"]))
        assert np.array_equal(file["coords"], stored[["x", "y"]])
        assert dict(file["coords"].attrs) == {
            "name": "a",
            "patch_size": 64,
            "patch_size_level0": 128,
            "overlap": 16,
            "level0_magnification": 40,
            "target_magnification": 20,
            "level0_width": 384,
            "level0_height": 256,
        }

    pyramid(slides / "b.tif", tissue_of(128, 128), mpp=0.25)
    (slides / "broken.svs").unlink()
    first = (out / "features/slide-a.parquet").stat().st_mtime_ns
    calibration = (out / "calibration.safetensors").read_bytes()
    assert command("features", slides, out, *flags).status == 0
    assert (out / "calibration.safetensors").read_bytes() == calibration
    images = read_rows(load_manifest(str(out)))[1]
    assert np.array_equal(
        np.stack(read_features(out)["features"]), load_encoder(out).encode(images)
    )
    assert FeatureStore.open(str(out)).slides() == ["a", "b"]
    assert (out / "features/slide-a.parquet").stat().st_mtime_ns == first
    assert pd.read_csv(out / "slides.csv")["tiles"].tolist() == [len(rows), 1]


def test_tiles_give_the_rows_that_their_slide_does(command, tmp_path):
    slide = pyramid(tmp_path / "a.tif", tissue_of(128, 192))
    assert command("tile", slide, tmp_path / "tiles", "--tile-size", 64).status == 0
    assert command("features", tmp_path / "tiles", tmp_path / "out").status == 0
    rows, images, _ = read_rows(load_manifest(str(tmp_path / "tiles")))
    stored = read_features(tmp_path / "out")
    pd.testing.assert_frame_equal(stored[list(rows)], rows)
    assert np.array_equal(np.stack(stored["features"]), list(map(pass_ray.mclbp, images)))
    pyramid(slide, tissue_of(64, 64))
    with pytest.raises(pass_ray.InputError, match=r"a\.tif changed"):
        load_manifest(str(tmp_path / "out"))


def test_a_local_models_files_are_inputs(tmp_path):
    files = [tmp_path / "config.json", tmp_path / "model.safetensors"]
    for file in (*files, tmp_path / "README.md"):
        file.write_text("1")
    names = [f"local-dir:{tmp_path}"]
    assert network_files(names, "pretrained") == list(map(str, files))
    stamps = set()
    for file in (tmp_path / "README.md", *files):
        file.write_text("22")
        stamps.add(network_stamp(names, "pretrained"))
    assert len(stamps) == 3


@pytest.mark.slow
def test_cpus_feed_gpus_and_give_the_rows_that_one_pool_does(store_ports, patches, tmp_path):
    (patches / "a/broken.png").write_bytes(b"no image")
    program = [sys.executable, "-m", "tests.pipelines.logical_gpus", patches, tmp_path]
    subprocess.run(program, check=True, cwd=ROOT)
    fused, split = (read_features(tmp_path / name) for name in ("fused", "split"))
    assert len(split) == 48
    pd.testing.assert_frame_equal(*(table.drop(columns="features") for table in (fused, split)))
    assert np.allclose(np.stack(fused["features"]), np.stack(split["features"]), atol=1e-5)
    assert "broken.png" in (tmp_path / "split/rejected.csv").read_text()
