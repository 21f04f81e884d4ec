import json
import shutil

import cv2
import h5py
import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_limits

import pass_ray
from pass_ray.pipelines import mil, mil_tasks
from tests.making import crop, load, results, save


def tile(is_tumor, key):
    image = cv2.GaussianBlur(crop(key, 32), (0, 0), 2)
    grain = np.random.default_rng(key).integers(0, 256, image.shape, np.uint8)
    return cv2.addWeighted(image, 0.5, grain, 0.5, 0) if is_tumor else image


@pytest.fixture(scope="module")
def folder(cluster, tmp_path_factory):
    """Twelve patients of two slides each. The first three tiles of a tumour slide are tumour."""
    folder = tmp_path_factory.mktemp("mil")
    rows = []
    for key in range(24 * 9):
        slide, place = divmod(key, 9)
        label = ("normal", "tumor")[slide // 2 % 2]
        save(folder / f"tiles/{slide}_{place}.png", tile(label == "tumor" and place < 3, key))
        rows.append((f"tiles/{slide}_{place}.png", label, f"<s{slide}>", f"p{slide // 2}", 1))
    table = pd.DataFrame(rows, columns=["path", "label", "slide", "patient", "mpp"])
    table.to_csv(folder / "tiles.csv", index=False)
    pass_ray.features(folder / "tiles.csv", folder / "features")
    pass_ray.train_mil(folder / "features", folder / "out")
    return folder


def test_every_patient_is_held_out_once_and_scored_beside_the_control(folder):
    predictions = pd.read_parquet(folder / "out/predictions.parquet")
    assert (predictions["id"].nunique(), len(predictions)) == (24, 24)
    assert set(predictions["fold"]) == set(range(5))
    assert predictions.groupby("group")["fold"].nunique().tolist() == [1] * 12
    scores = json.loads((folder / "out/metrics.json").read_text())["cross-validation"]
    assert (scores["auc"], scores["rows"], scores["groups"]) == (1, 24, 12)
    assert (scores["patients"]["rows"], scores["mean_pooling"]["rows"]) == (12, 24)
    assert 0.5 < scores["intervals"]["auc"][0] < 1
    top = pd.read_csv(folder / "out/top_tiles.csv").groupby("slide").head(3)
    top = top[top["slide"].isin(predictions["id"][predictions["label"] == "tumor"])]
    assert top["tile"].str.contains(r"_[012]\.png").tolist() == [True] * 36
    assert "mean pooling" in (folder / "out/report.html").read_text()


def test_the_saved_model_reads_pixels_as_it_read_the_features(folder):
    model = pass_ray.load_model(folder / "out")
    images = [load(folder / f"tiles/2_{place}.png") for place in range(9)]
    stored = pass_ray.read_features(folder / "features", "<s2>")["features"]
    assert np.allclose(model.predict(images), model.score_features(np.stack(stored)).probabilities)
    for lesion, label in ((3, "tumor"), (0, "normal")):
        new = [tile(place < lesion, 900 + place) for place in range(9)]
        assert model.classes[model.predict(new).argmax()] == label
    config = model.config
    assert (config.field_um, len(config.held_out.targets)) == (32, 24)
    assert config.seen.contains(pd.Series(["p11", "p12"])).tolist() == [True, False]


def test_a_stopped_run_keeps_its_folds_and_ends_with_the_same_bytes(folder, tmp_path, monkeypatch):
    def stopped(work, tasks, store, *_):
        for key in store.pending()[:4]:
            with threadpool_limits(1):  # As in a worker, so that sums round alike.
                store.write(key, work(tasks[key]))
            done.append(key)
        if store.pending():
            raise KeyboardInterrupt

    done = []
    monkeypatch.setattr(mil, "complete_shards", stopped)
    with pytest.raises(KeyboardInterrupt):
        pass_ray.train_mil(folder / "features", tmp_path)
    pass_ray.train_mil(folder / "features", tmp_path)
    assert len(done) == len(set(done)) == 6
    assert results(tmp_path) == results(folder / "out")


def write_h5(path, features):
    path.parent.mkdir(exist_ok=True)
    with h5py.File(path, "w") as file:
        file["features"] = features
        file["coords"] = 256 * np.column_stack(np.divmod(np.arange(len(features)), 10))


@pytest.fixture
def h5_cohort(tmp_path):
    """Three classes with a test split. A slide's lesion is its last ten tiles."""
    rng = np.random.default_rng(0)
    rows = []
    for number in range(45):
        features = rng.normal(size=(100, 12)).astype("f2")
        features[90:, number % 3] += 8 * bool(number % 3)
        write_h5(tmp_path / f"h5/s{number}.h5", features)
        label = ("normal", "ductal", "lobular")[number % 3]
        rows.append((f"s{number}.svs", label, "train" if number < 36 else "test"))
    table = pd.DataFrame(rows, columns=["slide_id", "label", "split"])
    table.to_csv(tmp_path / "labels.csv", index=False)
    return ("mil", tmp_path / "h5", tmp_path / "out", "--labels", tmp_path / "labels.csv")


def test_h5_files_with_a_test_split_are_scored_whole_by_the_saved_model(
    command, h5_cohort, tmp_path, monkeypatch
):
    def here(work, tasks, store, *_):
        for key in store.pending():
            store.write(key, work(tasks[key]))

    monkeypatch.setattr(mil, "complete_shards", here)
    monkeypatch.setattr(mil_tasks, "_SAMPLE_TILES", 1)  # So that slides must be streamed.
    (tmp_path / "h5/broken.h5").write_bytes(b"junk")
    write_h5(tmp_path / "h5/empty.h5", np.empty((0, 12)))
    write_h5(tmp_path / "h5/unlisted.h5", np.ones((3, 12)))
    shutil.copy(tmp_path / "h5/s36.h5", tmp_path / "h5/s0.h5")
    done = command(*h5_cohort, "--method", "rec")
    assert done.status == 3, done.text
    for words in ("no label: unlisted", "held out: s0", "not a whole HDF5", "no tiles"):
        assert words in done.text
    predictions = pd.read_parquet(tmp_path / "out/predictions.parquet")
    assert predictions["id"].tolist() == [f"s{number}" for number in range(36, 45)]
    assert predictions["predicted"].equals(predictions["label"])
    model = pass_ray.load_model(tmp_path / "out")
    with h5py.File(tmp_path / "h5/s37.h5") as file:
        scores = model.score_features(file["features"])
    assert np.allclose(scores.probabilities, predictions["probabilities"][1], atol=1e-6)
    top = pd.read_csv(tmp_path / "out/top_tiles.csv").query("slide == 's37'").head(5)
    assert (set(top["x"]), set(top["class"])) == ({9 * 256}, {"ductal"})
    with pytest.raises(pass_ray.InputError, match="no encoder"):
        model.predict([crop(0)])


def test_unusable_input_is_refused_and_leaves_nothing(command, h5_cohort, folder, tmp_path):
    def refusal(*words):
        done = command(*words)
        assert (done.status, (tmp_path / "out").exists()) == (2, False), done.text
        return done.text

    assert "--labels" in refusal(*h5_cohort[:3])
    assert "pass-ray features" in refusal("mil", folder / "tiles", tmp_path / "out")
    labels = pd.read_csv(tmp_path / "labels.csv")
    labels.assign(patient=np.arange(45) % 40).to_csv(tmp_path / "leak.csv", index=False)
    assert "leak" in refusal(*h5_cohort[:4], tmp_path / "leak.csv")
    labels.iloc[[0, 1, 3, 36, 37]].to_csv(tmp_path / "few.csv", index=False)
    assert "learn ductal from" in refusal(*h5_cohort[:4], tmp_path / "few.csv")
    write_h5(tmp_path / "h5/s1.h5", np.ones((3, 20)))
    assert "several encoders" in refusal(*h5_cohort)
    write_h5(tmp_path / "h5/s1.h5", np.full((3, 12), np.nan))
    assert "s1.h5 has features that are not finite" in refusal(*h5_cohort)
