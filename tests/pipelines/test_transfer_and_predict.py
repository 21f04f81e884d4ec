import json
import shutil

import cv2
import numpy as np
import pandas as pd
import pytest
import shapely

import pass_ray
from pass_ray.io.images import resize
from tests.making import crop, load, save
from tests.slides import GLASS, feature, geojson, pyramid


def patch(label, key):
    """Tumour is grainy at every scale, and normal tissue smooth."""
    image = crop(key, 64)
    grain = resize(
        np.random.default_rng(key).integers(0, 256, (32, 32, 1), np.uint8).repeat(3, 2), (64, 64)
    )
    return (
        cv2.addWeighted(image, 0.5, grain, 0.4, 0)
        if label == "tumor"
        else cv2.GaussianBlur(image // 2, (0, 0), 1)
    )


@pytest.fixture(scope="module")
def study(cluster, tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    for key in range(90):
        label = ("normal", "tumor")[key % 2]
        save(folder / f"data/{label}/{key}.png", patch(label, key))
    settings = pass_ray.TransferSettings(sigma=(0, 0.1), repeats=2, mpp=1)
    pass_ray.transfer(folder / "data", folder / "out", settings)
    return folder


def test_the_whole_study_is_reported(study):
    results = pd.read_csv(study / "out/results.csv")
    assert (
        len(results.drop_duplicates(["hr", "lr", "sigma", "condition"]))
        == len(results)
        == 3 * 2 * 7
    )
    assert results.query("condition in ('hr', 'pls') and sigma == 0")["accuracy"].min() > 0.9
    assert len(pd.read_csv(study / "out/repeats.csv")) == 2 * len(results)
    page = (study / "out/report.html").read_text()
    assert all(words in page for words in ("by patch", "rank was lowered", "per mm²"))


def test_predict_gives_the_runs_own_probabilities(command, study, tmp_path):
    assert command("predict", study / "out", study / "data", tmp_path).status == 0
    own = pd.read_parquet(study / "out/predictions.parquet")
    again = pd.read_parquet(tmp_path / "predictions.parquet").set_index("id").loc[own["id"]]
    assert len(own) == 30
    assert np.allclose(np.stack(again["probabilities"]), np.stack(own["probabilities"]), atol=1e-4)
    model = pass_ray.load_model(study / "out")
    images = [load(study / "data" / name) for name in own["id"]]
    assert np.allclose(model.predict(images), np.stack(own["probabilities"]), atol=1e-4)
    rng = np.random.default_rng(0)
    noisy = [resize(image, (32, 32)) / 255 + rng.normal(0, 0.1, (32, 32, 1)) for image in images]
    assert np.mean(model.predict(noisy, 2, 0.1).argmax(1) == (own["label"] == "tumor")) > 0.7
    with pytest.raises(pass_ray.InputError, match="fitted only for"):
        model.predict(images, 3)


def write_mosaic(path, lesion):
    def tile(row, column):
        inside = lesion.contains(shapely.Point(64 * column + 9, 64 * row + 9))
        return patch("tumor" if inside else "normal", 1000 + 16 * row + column)

    rows = [np.hstack([tile(row, column) for column in range(16)]) for row in range(12)]
    pyramid(path, np.vstack(rows), 1, (1, 2), "deflate")


def test_the_cascade_does_not_depend_on_how_a_slide_is_shared_out(study, tmp_path, monkeypatch):
    write_mosaic(tmp_path / "slide.tif", shapely.box(256, 128, 640, 448))
    settings = pass_ray.PredictSettings(cascade=True, sensitivity=0.3)

    def scan(name):
        done = pass_ray.predict(study / "out", tmp_path / "slide.tif", tmp_path / name, settings)
        tiles = pd.read_parquet(tmp_path / name / "predictions.parquet")
        read = tiles[["id", "downsample", "predicted"]].values.tolist()
        return read, done.counts["share_of_pixels_read"]

    whole = scan("whole")
    monkeypatch.setattr("pass_ray.pipelines.slide_tasks._PIXELS_PER_TASK", 16 * 64 * 64)
    assert scan("by rows") == whole
    assert sum(predicted == "tumor" for *_, predicted in whole[0]) == 30


def test_outlines_land_on_the_tumour_and_the_cascade_reads_less(command, study, tmp_path):
    lesion = shapely.box(256, 128, 640, 448)
    write_mosaic(tmp_path / "slides/=lesion <b>.tif", lesion)
    write_mosaic(tmp_path / "slides/clear.tif", shapely.Polygon())
    pyramid(tmp_path / "slides/blank.tif", np.full((512, 512, 3), GLASS, np.uint8), 1)
    (tmp_path / "slides/broken.svs").write_bytes(b"junk")
    geojson(tmp_path / "drawn/=lesion <b>.geojson", feature(lesion))
    geojson(tmp_path / "drawn/clear.geojson", [])
    words = ("predict", study / "out", tmp_path / "slides")
    for out, flags in {"full": (), "cascade": ("--cascade",)}.items():
        done = command(
            *words, tmp_path / out, "--annotations", tmp_path / "drawn", "--exhaustive", *flags
        )
        assert done.status == 3, done.text
        slides = pd.read_csv(tmp_path / out / "slides.csv")
        assert slides[["slide", "status"]].values.tolist() == [
            ["'=lesion <b>", "tumor"],
            ["clear", "normal"],
            ["blank", "no tissue"],
            ["broken", "failed"],
        ]
        assert slides.loc[0, ["tumor_area_mm2", "largest_lesion_mm"]].tolist() == pytest.approx(
            [0.12288, 0.49985], abs=1e-4
        )
        assert slides["score"][2:].isna().all()
        (found,) = json.loads((tmp_path / out / slides["outlines"][0]).read_text())["features"]
        assert shapely.geometry.shape(found["geometry"]).equals(lesion)
        assert found["properties"]["classification"]["name"] == "Tumor"
        metrics = json.loads((tmp_path / out / "metrics.json").read_text())
        assert (metrics["tiles"]["accuracy"], metrics["slide_auc"], metrics["froc"]) == (1, 1, 1)
        page = (tmp_path / out / "report.html").read_text()
        assert ("not diagnosis" in page, "lesion <b>" in page) == (True, False)
    share = json.loads((tmp_path / "cascade/run.json").read_text())["counts"][
        "share_of_pixels_read"
    ]
    assert share == pytest.approx(0.25 + 52 / 384, abs=0.02)  # The lesion, and a ring around it.


def test_a_damaged_or_newer_model_is_refused(study, tmp_path):
    card = json.loads((study / "out/model/model.json").read_text())
    for number, (name, content, message) in enumerate(
        [
            (
                "weights.safetensors",
                (study / "out/model/weights.safetensors").read_bytes()[:-4] + b"junk",
                "damaged",
            ),
            ("model.json", b"{", "damaged"),
            ("model.json", json.dumps({**card, "classes": ["tumor", "normal"]}).encode(), "edited"),
            ("model.json", json.dumps({**card, "format_version": 2}).encode(), "newer"),
        ]
    ):
        (shutil.copytree(study / "out/model", tmp_path / str(number)) / name).write_bytes(content)
        with pytest.raises(pass_ray.InputError, match=message):
            pass_ray.load_model(tmp_path / str(number))


def test_an_encoder_with_given_splits_and_three_classes(command, tmp_path):
    for key in range(72):
        split, label = ("train", "train", "test")[key // 3 % 3], "abc"[key % 3]
        save(
            tmp_path / f"data/{split}/{label}/{key}.png",
            np.roll(crop(key) // np.uint8([1, 2, 4]), key % 3, 2),
        )
    flags = (
        "--descriptor",
        "test_resnet",
        "--weights",
        "random",
        "--encoder-size",
        64,
        "--downsample",
        1,
        2,
        "--sigma",
        0,
        0.1,
    )
    done = command("transfer", tmp_path / "data", tmp_path / "out", *flags)
    assert (done.status, "bootstrap" in done.text) == (0, True), done.text
    assert (
        pd.read_csv(tmp_path / "out/results.csv").query("condition == 'hr'")["accuracy"].min() > 0.9
    )
    own = pd.read_parquet(tmp_path / "out/predictions.parquet")
    again = pass_ray.load_model(tmp_path / "out").predict(
        [load(tmp_path / "data" / name) for name in own["id"]]
    )
    assert set(own["id"].str[:4]) == {"test"}
    assert np.allclose(again, np.stack(own["probabilities"]), atol=1e-3)
