import json
import subprocess

import pandas as pd
import ray
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import pass_ray
from tests.making import BIN, TINY_TRAINING, wait_until, write_learnable, written

COUNTS = {f"{split}/{label}": 8 for split in ("train", "validation", "test") for label in "ab"}


def test_a_dry_run_lists_the_papers_grid(command, tmp_path):
    data = write_learnable(tmp_path / "data", {"a": 12, "b": 12})
    done = command("sweep", data, tmp_path / "out", "--dry-run", "--device", "cpu")
    assert "48 trials in all, up to 2 at once.\nEach takes 1 worker with 1 CPU." in done.text
    assert done.text.count("-none-") == 6
    assert "resnet50-paper-slic-P9-seed2" in done.text
    assert not (tmp_path / "out").exists()


def test_a_killed_sweep_resumes_and_outlives_a_failed_trial(command, tmp_path):
    out = tmp_path / "out"
    words = [
        "sweep",
        write_learnable(tmp_path / "data", COUNTS),
        out,
        *TINY_TRAINING,
        "--epochs",
        3,
    ]
    words += ["--method", "none", "slic", "--parts", 2, "--per-class", 4, "--seeds", 2]
    address = ray.get_runtime_context().gcs_address
    job = subprocess.Popen([BIN / "pass-ray", *map(str, words), "--address", address])
    try:
        first = wait_until(lambda: list(out.glob(".pass-ray-work/*/*/outcome.json")), 200)[
            0
        ].parent.name
    finally:
        job.kill()
        job.wait()
    wait_until(lambda: ray.available_resources().get("CPU") == 2)
    finished = written(out, f"trials/{first}/predictions.parquet")[0].stat().st_mtime_ns
    broken = next(out.glob(".pass-ray-work/*/out")).parent / "test_resnet-paper-slic-P2-seed1"
    broken.mkdir(exist_ok=True)
    (broken / "outcome.json").write_text('{"status": "failed", "error": "The loss turned NaN"}')

    done = command(*words)
    assert done.status == 3, done.text
    assert "tensorboard --logdir" in done.text
    assert (out / "trials" / first / "predictions.parquet").stat().st_mtime_ns == finished
    results = pd.read_csv(out / "results.csv")
    assert results["status"].tolist() == ["finished"] * 3 + ["failed"]
    best = json.loads((out / "best.json").read_text())
    assert best["method"] == "none"  # The one setting with all its seeds.
    assert best["mean_validation_weighted_f1"] == results["validation_weighted_f1"][:2].mean()
    assert pass_ray.load_model(out).classes == ["a", "b"]
    assert len(list(out.rglob("*.safetensors"))) == 1
    assert "| test_resnet | paper | slic | 2 | 1 |" in (out / "table.md").read_text()
    assert r"test\_resnet & paper & none" in (out / "table.tex").read_text()
    assert "P2-seed1: failed" in (out / "report.html").read_text()
    events = EventAccumulator(str(out / "tensorboard/test_resnet-paper-slic-P2-seed0")).Reload()
    assert len(events.Scalars("ray/tune/weighted_f1")) == 3
    assert b"parts" in b"".join(events.PluginTagToContent("hparams").values())
