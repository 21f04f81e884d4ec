import json

import cv2
import numpy as np
import pandas as pd
import pytest

import pass_ray
from pass_ray.io.images import resize
from pass_ray.pipelines import transfer
from tests.making import crop, load, save
from tests.slides import pyramid


def patch(label, key):
    """Tumour is grainy at every scale, and normal tissue smooth."""
    image = crop(key, 64)
    if label != "cancer":
        return cv2.GaussianBlur(image // 2, (0, 0), 1)
    grain = np.random.default_rng(key).integers(0, 256, (32, 32, 1), np.uint8).repeat(3, 2)
    return cv2.addWeighted(image, 0.5, resize(grain, (64, 64)), 0.4, 0)


@pytest.fixture(scope="module")
def folder(cluster, tmp_path_factory):
    """Nine patients without splits, and a run on them."""
    folder = tmp_path_factory.mktemp("transfer")
    for key in range(90):
        label = ("healthy", "cancer")[key % 2]
        save(folder / f"data/{label}/p{key // 10}_{key}.png", patch(label, key))
    settings = pass_ray.TransferSettings(sigma=(0, 0.1), repeats=3, mpp=1, group_pattern=r"(p\d)_")
    pass_ray.transfer(folder / "data", folder / "out", settings)
    return folder


def test_every_condition_is_reported(folder):
    results = pd.read_csv(folder / "out/results.csv")
    cells = results.drop_duplicates(["hr", "lr", "sigma", "condition"])
    assert len(cells) == len(results) == 3 * 2 * 8
    documented = ["accuracy", "auc", "sensitivity", "specificity"]
    assert results[documented + [f"{name}_sd" for name in documented]].notna().all(axis=None)
    assert results.query("condition in ('hr', 'pls') and sigma == 0")["accuracy"].min() > 0.9
    repeats = pd.read_csv(folder / "out/repeats.csv")
    assert repeats["repeat"].value_counts().to_dict() == dict.fromkeys(range(3), len(results))
    page = (folder / "out/report.html").read_text()
    for words in (
        "3 splits by group",
        "rank was lowered",
        "per mm²",
        "bm3d-retrained",
        "for cancer",
    ):
        assert words in page


def test_the_saved_detector_is_refitted_on_every_group_and_describes_itself(folder):
    config = pass_ray.load_model(folder / "out").config
    assert (config.positive, config.field_um, config.native_size) == ("cancer", 64, (64, 64))
    seen = config.seen.contains(pd.Series([f"p{number}" for number in range(10)]))
    assert seen.tolist() == [True] * 9 + [False]
    assert (len(config.held_out.targets), len(set(config.held_out.groups))) == (90, 9)
    assert config.appearance is not None


def test_small_or_noisy_images_are_classified_at_their_own_scale(folder):
    model = pass_ray.load_model(folder / "out")
    labels = ["cancer", "healthy"] * 10
    images = [patch(label, key) for key, label in enumerate(labels, 500)]
    half = [resize(image, (32, 32)) for image in images]
    mixed = model.predict(images + half)
    assert np.allclose(mixed, np.vstack([model.predict(images, 1), model.predict(images, 2)]))
    assert np.array(model.classes)[mixed.argmax(1)].tolist() == labels * 2
    rng = np.random.default_rng(0)
    noisy = [image / 255 + rng.normal(0, 0.1, (32, 32, 1)) for image in half]
    assert (
        np.mean(np.array(model.classes)[model.predict(noisy, sigma=0.1).argmax(1)] == labels) > 0.7
    )
    with pytest.raises(pass_ray.InputError, match="fitted only for"):
        model.predict(images, 3)


def test_folds_on_stored_features_compute_only_the_missing_view(command, folder, tmp_path):
    grouped = ("--group-pattern", r"(p\d)_")
    assert command("features", folder / "data", tmp_path / "stored", *grouped).status == 0
    flags = ("--downsample", 1, 2, "--sigma", 0, "--folds", 3)
    done = command("transfer", tmp_path / "stored", tmp_path / "out", *flags)
    assert (done.status, "Using 1 view" in done.text) == (0, True), done.text
    predictions, from_pixels = (
        pd.read_parquet(each / "out/predictions.parquet") for each in (tmp_path, folder)
    )
    assert (len(predictions), predictions["id"].nunique()) == (90, 90)
    assert predictions.groupby("group")["fold"].nunique().max() == 1
    assert np.allclose(*(np.stack(each["probabilities"]) for each in (predictions, from_pixels)))
    metrics = json.loads((tmp_path / "out/metrics.json").read_text())["cross-validation"]
    scored = pd.read_csv(tmp_path / "out/results.csv").query("condition == 'hr'").iloc[0]
    assert (metrics["groups"], metrics["auc"]) == (9, pytest.approx(scored["auc"]))
    page = (tmp_path / "out/report.html").read_text()
    assert ("bm3d" in page, '<th class="text">σ' in page) == (False, False)


def test_with_a_test_split_the_scores_are_the_saved_encoders(command, tmp_path):
    for key in range(72):
        split = ("train", "train", "test")[key // 3 % 3]
        image = np.roll(crop(key) // np.uint8([1, 2, 4]), key % 3, 2)
        save(tmp_path / f"data/{split}/{'abc'[key % 3]}/{key}.png", image)
    encoder = ("--descriptor", "test_resnet", "--weights", "random", "--encoder-size", 64)
    views = ("--downsample", 1, 2, "--sigma", 0)
    done = command("transfer", tmp_path / "data", tmp_path / "out", *encoder, *views)
    assert (done.status, "own splits" in done.text) == (0, True), done.text
    own = pd.read_parquet(tmp_path / "out/predictions.parquet")
    assert own["id"].str[:4].tolist() == ["test"] * 24
    model = pass_ray.load_model(tmp_path / "out")
    images = [load(tmp_path / "data" / name) for name in own["id"]]
    assert np.allclose(model.predict(images), np.stack(own["probabilities"]), atol=1e-3)
    accuracy = pd.read_csv(tmp_path / "out/results.csv").set_index("condition")["accuracy"]
    assert accuracy["hr"] > 0.9
    for condition, downsample in (("hr", 1), ("pls", 2)):
        called = np.array(model.classes)[model.predict(images, downsample).argmax(1)]
        assert accuracy[condition] == pytest.approx(np.mean(called == own["label"]))


def test_a_very_large_cohort_is_sampled_by_class(command, folder, tmp_path, tissue, monkeypatch):
    monkeypatch.setattr(transfer, "_MOST_ROWS", 20)
    settings = pass_ray.TransferSettings()
    rows, (note,) = transfer._load_rows(str(folder / "data"), settings)
    assert (rows["label"].value_counts().tolist(), "20 of the 90" in note) == ([10, 10], True)
    for name in ("normal/a.tif", "tumor/b.tif"):
        pyramid(tmp_path / "slides" / name, tissue, 1)
    tiling = ("--mpp", 1, "--tile-size", 64)
    assert command("tile", tmp_path / "slides", tmp_path / "tiles", *tiling).status == 0
    monkeypatch.setattr(transfer, "load_manifest", None)  # Every tile's row is never held.
    rows, (note,) = transfer._load_rows(str(tmp_path / "tiles"), settings)
    assert (len(rows), rows["slide"].nunique()) == (20, 2)
