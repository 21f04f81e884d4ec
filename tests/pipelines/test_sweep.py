import json
import signal
import subprocess

import pandas as pd
import pytest
import ray
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import pass_ray
from tests.making import BIN, TINY_TRAINING, wait_until, write_cohort, write_learnable, written

COUNTS = {f"{split}/{label}": 8 for split in ("train", "validation", "test") for label in "ab"}


def test_a_dry_run_lists_the_papers_grid(command, tmp_path):
    data = write_learnable(tmp_path / "data", {"a": 12, "b": 12})
    done = command("sweep", data, tmp_path / "out", "--dry-run", "--device", "cpu")
    assert "48 trials in all, up to 2 at once.\nEach takes 1 worker with 1 CPU." in done.text
    assert done.text.count("-none-") == 6
    assert "resnet50-paper-slic-P9-seed2" in done.text
    assert not (tmp_path / "out").exists()


def test_a_sweep_resumes_after_ctrl_c_and_outlives_a_trial_that_fails(command, tmp_path):
    out = tmp_path / "out"
    words = ["sweep", write_learnable(tmp_path / "data", COUNTS), out, *TINY_TRAINING]
    words += ["--epochs", 10, "--method", "none", "slic", "--parts", 2, "--per-class", 4]
    words += ["--seeds", 4]
    address = ray.get_runtime_context().gcs_address
    job = subprocess.Popen([BIN / "pass-ray", *map(str, words), "--address", address])
    try:
        outcome, *_ = wait_until(lambda: list(out.glob(".pass-ray-work/*/*/outcome.json")), 200)
        job.send_signal(signal.SIGINT)
        assert job.wait(100) == 130
    finally:
        job.kill()
    wait_until(lambda: ray.available_resources().get("CPU") == 2)
    first = f"trials/{outcome.parent.name}/predictions.parquet"
    finished = written(out, first)[0].stat().st_mtime_ns
    broken = outcome.parent.parent / "test_resnet-paper-slic-P2-seed3"
    broken.mkdir()
    (broken / "checkpoint.safetensors").write_bytes(b"damaged")

    done = command(*words)
    assert done.status == 3, done.text
    assert "tensorboard --logdir" in done.text
    assert "none-seed3: balanced accuracy on validation" in done.text
    assert (out / first).stat().st_mtime_ns == finished
    results = pd.read_csv(out / "results.csv")
    assert results["status"].tolist() == ["finished"] * 7 + ["failed"]
    assert "SafetensorError" in results["error"].iloc[-1]
    best = json.loads((out / "best.json").read_text())
    assert best["method"] == "none"  # The one setting with all its seeds.
    score = "validation_balanced_accuracy"
    assert best[f"mean_{score}"] == results[score][:4].mean()
    assert pass_ray.load_model(out).classes == ["a", "b"]
    assert len(list(out.rglob("*.safetensors"))) == 1
    assert "| test_resnet | paper | slic | 2 | 3 |" in (out / "table.md").read_text()
    assert r"test\_resnet & paper & none" in (out / "table.tex").read_text()
    assert "P2-seed3: failed" in (out / "report.html").read_text()
    events = EventAccumulator(str(out / "tensorboard/test_resnet-paper-slic-P2-seed2")).Reload()
    assert len(events.Scalars("ray/tune/balanced_accuracy")) == 10
    assert b"parts" in b"".join(events.PluginTagToContent("hparams").values())


def test_weak_trials_stop_and_the_best_setting_is_refitted_after_its_folds(command, tmp_path):
    table, out = write_cohort(tmp_path / "data", patients=12), tmp_path / "out"
    rows = pd.read_csv(table)
    rows.loc[::7, "label"] = rows["label"][::7].map({"a": "b", "b": "a"})  # So that scores differ.
    rows.to_csv(table, index=False)
    flags = ["--recipe", "robust", "frozen", "--encoder-size", 32, "--method", "none", "rec"]
    flags += ["--parts", 2, "--per-class", 2, "--train-groups", 4, 2, "--seeds", 1, "--folds", 2]
    flags += ["--epochs", 4, "--steps", 10, "--early-stopping"]
    done = command("sweep", table, out, *TINY_TRAINING, *flags)
    assert done.status == 0, done.text
    assert "With 2 training groups: Stitching" in done.text
    results = pd.read_csv(out / "results.csv")
    assert len(results) == 16
    stopped = results[results["status"] == "stopped"]
    assert set(stopped["recipe"]) == {"robust"}
    assert stopped["validation_balanced_accuracy"].isna().all()
    tested = pd.read_parquet(out / "predictions.parquet")
    assert len(tested) == tested["id"].nunique() == 96
    assert json.loads((out / "metrics.json").read_text())["cross-validation"]["groups"] == 12
    best = json.loads((out / "best.json").read_text())
    assert best["fold"] is None
    assert len(pass_ray.load_model(out).config.seen.hashes) == best["train_groups"]
    assert "Score against patients" in (out / "report.html").read_text()


@pytest.mark.slow
def test_trials_with_two_workers_run_on_ray_train(command, tmp_path):
    out = tmp_path / "out"
    flags = ["--method", "none", "--seeds", 1, "--epochs", 2, "--workers", 2]
    done = command("sweep", write_learnable(tmp_path / "data", COUNTS), out, *TINY_TRAINING, *flags)
    assert (done.status, "each by 2 workers" in done.text) == (0, True), done.text
    events = EventAccumulator(str(out / "tensorboard/test_resnet-paper-none-seed0")).Reload()
    assert len(events.Scalars("ray/tune/train_loss")) == 2
