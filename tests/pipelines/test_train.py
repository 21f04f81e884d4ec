import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import psutil
import pytest
from sklearn import metrics

import pass_ray
from pass_ray.pipelines.train_prepare import Preparation
from pass_ray.runs.fingerprints import Inputs
from pass_ray.runs.run_rules import open_run
from pass_ray.runtime.session import connect
from pass_ray.training.training_data import load_corpus
from tests.making import (
    TINY_TRAINING,
    load,
    ray_workers,
    save,
    wait_until,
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


def test_two_workers_survive_a_kill_and_score_every_row_once(command, tmp_path):
    data, out = write_learnable(tmp_path / "data", COUNTS), tmp_path / "out"
    (data / "train/a/empty.png").touch()
    shutil.copy(data / "test1/a/0.png", data / "train/a/twin.png")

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
        done = command("train", data, out, *TINY_TRAINING, *flags)
    early, listeners = killing.result()
    assert done.status == 3, done.text
    assert "Dropped 1 training patch identical to held-out ones" in done.text
    assert {host.removeprefix("::ffff:") for host in listeners} == {"127.0.0.1"}
    history = json.loads((out / "history.json").read_text())
    assert len(early) < len(history) == 10
    assert history[: len(early)] == early

    predictions = pd.read_parquet(out / "predictions.parquet")
    reported = json.loads((out / "metrics.json").read_text())
    assert predictions["split"].value_counts().to_dict() == {
        "validation": 11,
        "test1": 7,
        "test2": 1,
    }
    assert predictions["id"].is_unique
    for split, rows in predictions.groupby("split"):
        assert reported[split]["accuracy"] == metrics.accuracy_score(
            rows["label"], rows["predicted"]
        )
        assert reported[split]["weighted_f1"] == pytest.approx(
            metrics.f1_score(rows["label"], rows["predicted"], average="weighted")
        )
    assert (
        reported["validation"]["weighted_f1"]
        == max(epoch["weighted_f1"] for epoch in history)
        > 0.9
    )
    assert reported["test2"]["auc"] is None

    model = pass_ray.load_model(out / "model")
    again = model.predict([load(data / name) for name in predictions["id"]])
    assert np.allclose(again, np.stack(predictions["probabilities"]), atol=1e-5)
    assert (model.classes, model.card["field_um"]) == (["<i>$b", "a"], 20)
    page = (out / "report.html").read_text()
    assert "&lt;i&gt;$b" in page
    assert "<i>" not in page
    assert not (out / ".pass-ray-work").exists()


def test_no_validation_pixel_reaches_training_through_synth(command, tmp_path):
    for index in range(40):  # Each patch is one colour, which names it wherever it turns up.
        save(
            tmp_path / f"data/{'ab'[index % 2]}/{index}.png", np.full((32, 32, 3), index, np.uint8)
        )
    flags = ("--parts", 2, "--per-class", 30)
    assert command("synth", tmp_path / "data", tmp_path / "synth", *flags).status == 0
    assert "Give the originals too" in command("train", tmp_path / "synth", tmp_path / "x").text
    settings = pass_ray.TrainSettings(method="slic", parts=3, per_class=10, train_per_class=12)
    preparation = Preparation(
        load_corpus([str(tmp_path / "data"), str(tmp_path / "synth")], settings), [settings]
    )
    with open_run(
        str(tmp_path / "out"), "train", settings, Inputs([], pd.DataFrame({"path": []})), [], False
    ) as run:
        with connect(pass_ray.RunOptions(), run) as session:
            preparation.decode(run, session)
        lesson = preparation.lesson(settings, None, run.work, run.out)
    read = lesson.bank.reader()
    learned, held = (
        {value for slot in rows["slot"] for value in np.unique(read(slot))}
        for rows in (lesson.train, lesson.held_out)
    )
    assert (len(learned), len(held), learned & held) == (24, 8, set())
    dropped = preparation.counts["dropped_stitched"]
    assert 0 < dropped < 60
    assert len(lesson.train) == 24 + 20 + 60 - dropped


def test_a_nan_loss_saves_no_model(command, patches, tmp_path):
    done = command(
        "train",
        patches,
        tmp_path / "out",
        *TINY_TRAINING[:-1],
        1e9,
        "--epochs",
        9,
        "--recipe",
        "robust",
    )
    assert (done.status, "NaN" in done.text, "Held out 2 patches by patch" in done.text) == (
        2,
        True,
        True,
    )
    assert not (tmp_path / "out/model").exists()
    assert json.loads((tmp_path / "out/history.json").read_text())[-1]["train_loss"] is None


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--weights", "random", "--workers", 64], "Lower --workers"),
        (["--weights", "missing.pth"], "Can't get test_resnet"),
        (["--method", "rec", "--parts", 6], "'a' has 5"),
        (["--ordered", "a", "c"], "--ordered must list"),
    ],
)
def test_what_can_never_work_is_refused(command, patches, tmp_path, flags, message):
    done = command("train", patches, tmp_path / "out", "--backbone", "test_resnet", *flags)
    assert (done.status, message in done.text) == (2, True), done.text
    assert not (tmp_path / "out/run.json").exists()
