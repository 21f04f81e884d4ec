import json
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import psutil
import pytest
import ray
from sklearn import metrics

import pass_ray
from tests.making import (
    BIN,
    TINY_TRAINING,
    load,
    ray_workers,
    wait_until,
    write_cohort,
    write_learnable,
    written,
)

COUNTS = {
    "train/a": 14,
    "train/<i>$b": 14,
    "val/a": 6,
    "val/<i>$b": 5,
    "test1/a": 4,
    "test1/<i>$b": 3,
    "test2/<i>$b": 1,
}
TINY_ENCODER = ("--backbone", "test_resnet", "--weights", "random", "--encoder-size", 32)


def test_two_workers_survive_a_kill_and_score_every_row_once(command, tmp_path):
    data, out = write_learnable(tmp_path / "data", COUNTS), tmp_path / "out"
    (data / "train/a/empty.png").touch()
    shutil.copy(data / "test1/a/0.png", data / "train/a/duplicate.png")

    def kill_a_worker():
        (history,) = wait_until(lambda: written(out, "history.json"))
        workers = ray_workers("RayTrainWorker")
        listeners = {
            s.laddr.ip
            for w in workers
            for s in w.net_connections()
            if s.status == psutil.CONN_LISTEN
        }
        early = json.loads(history.read_text())
        workers[-1].kill()
        return early, listeners

    with ThreadPoolExecutor() as threads:
        killing = threads.submit(kill_a_worker)
        flags = ("--epochs", 10, "--workers", 2, "--method", "rec", "--per-class", 8, "--mpp", 0.5)
        done = command("train", data, out, *TINY_TRAINING, *flags, "--recipe", "robust")
    early, listeners = killing.result()
    assert done.status == 3, done.text
    assert "Dropped 1 training patch identical to held-out ones" in done.text
    assert "Recall (%): <i>$b " in done.text
    assert {host.removeprefix("::ffff:") for host in listeners} == {"127.0.0.1"}
    history = json.loads((out / "history.json").read_text())
    assert len(early) < len(history) == 10
    assert history[: len(early)] == early

    predictions = pd.read_parquet(out / "predictions.parquet")
    reported = json.loads((out / "metrics.json").read_text())
    sizes = predictions["split"].value_counts().to_dict()
    assert sizes == {"validation": 11, "test1": 7, "test2": 1}
    assert predictions["id"].is_unique
    for split, rows in predictions.groupby("split"):
        pair = rows["label"], rows["predicted"]
        assert reported[split]["accuracy"] == metrics.accuracy_score(*pair)
        f1 = metrics.f1_score(*pair, average="weighted")
        assert reported[split]["weighted_f1"] == pytest.approx(f1)
    assert reported["validation"]["balanced_accuracy"] > 0.9
    assert reported["test2"]["auc"] is None

    model = pass_ray.load_model(out / "model")
    again = model.predict([load(data / name) for name in predictions["id"]])
    assert np.allclose(again, np.stack(predictions["probabilities"]), atol=1e-5)
    assert (model.classes, model.config.field_um) == (["<i>$b", "a"], 20)
    page = (out / "report.html").read_text()
    assert "&lt;i&gt;$b" in page
    assert "<i>" not in page
    assert not (out / ".pass-ray-work").exists()


@pytest.mark.slow
def test_folds_resume_after_ctrl_c_and_test_every_patient_once(command, tmp_path):
    table, out = write_cohort(tmp_path / "data"), tmp_path / "out"
    words = ["train", table, out, *TINY_TRAINING, "--epochs", 12, "--folds", 2]
    address = ray.get_runtime_context().gcs_address
    job = subprocess.Popen([BIN / "pass-ray", *map(str, words), "--address", address])
    try:
        wait_until(lambda: list(out.glob(".pass-ray-work/*/trials/*/checkpoint.safetensors")))
        job.send_signal(signal.SIGINT)
        assert job.wait(100) == 130
    finally:
        job.kill()
    wait_until(lambda: ray.available_resources().get("CPU") == 2)
    done = command(*words)
    assert (done.status, "Resuming" in done.text) == (0, True), done.text
    predictions = pd.read_parquet(out / "predictions.parquet")
    assert len(predictions) == predictions["id"].nunique() == 64
    assert set(predictions["fold"]) == {0, 1}
    assert predictions.groupby("group")["fold"].nunique().max() == 1
    (scores,) = json.loads((out / "metrics.json").read_text()).values()
    assert (scores["groups"], scores["balanced_accuracy"] > 0.9) == (8, True)
    config = pass_ray.load_model(out).config
    assert config.seen.contains(predictions["group"]).all()
    assert "patient" not in (out / "model/model.json").read_text()


def test_frozen_gives_the_same_from_pixels_and_from_stored_features(command, tmp_path):
    table = write_cohort(tmp_path / "data")
    encoder = ("--descriptor", *TINY_ENCODER[1:])
    assert command("features", table, tmp_path / "features", *encoder).status == 0
    frozen = ("--recipe", "frozen", "--method", "slic", "--parts", 2, "--per-class", 4)
    for data, name, flags in ((table, "a", TINY_ENCODER), (tmp_path / "features", "b", ())):
        done = command("train", data, tmp_path / name, *frozen, *flags)
        assert (done.status, "cross-validation: balanced" in done.text) == (0, True), done.text
    assert "Using 1 view" in done.text
    first, second = (pd.read_parquet(tmp_path / name / "predictions.parquet") for name in "ab")
    assert len(first) == first["id"].nunique() == 64
    assert (first["predicted"] == first["label"]).mean() > 0.95
    assert np.allclose(np.stack(first["probabilities"]), np.stack(second["probabilities"]))
    model = pass_ray.load_model(tmp_path / "b")
    called = model.predict([load(tmp_path / "data" / name) for name in first["id"]]).argmax(1)
    assert (np.array(model.classes)[called] == first["label"]).all()


def test_a_nan_loss_keeps_its_history_and_saves_no_model(command, patches, tmp_path):
    out = tmp_path / "out"
    done = command("train", patches, out, *TINY_TRAINING[:-1], 1e9, "--epochs", 9)
    assert done.status == 2
    assert "NaN" in done.text
    assert "Held out 2 patches by patch" in done.text
    assert not (out / "model").exists()
    assert json.loads((out / "history.json").read_text())[-1]["train_loss"] is None


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--weights", "random", "--workers", 64], "Lower --workers"),
        (["--weights", "missing.pth"], "Can't get test_resnet"),
        (["--method", "rec", "--parts", 6], "'a' has 5"),
        (["--ordered", "a", "c"], "--ordered must list"),
        (["--train-groups", 2], "only 0 groups"),
        (["--folds", 13], "13 folds need"),
    ],
)
def test_what_can_never_work_is_refused(command, patches, tmp_path, flags, message):
    done = command("train", patches, tmp_path / "out", "--backbone", "test_resnet", *flags)
    assert (done.status, message in done.text) == (2, True), done.text
    assert not (tmp_path / "out/run.json").exists()
