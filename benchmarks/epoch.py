"""An epoch of EfficientNet-B0 on crc.csv at 96 px, with validation; and a trial's fixed cost."""

import json
import shutil
import sys

import pandas as pd

from benchmarks.harness import ROOT, SCRATCH, Row, data_folder, run_job, run_peer, versus


def measure():
    table, out = data_folder() / "crc.csv", SCRATCH / "out"
    shutil.rmtree(out, ignore_errors=True)
    run_job(
        "train", table, out, "--size", 96, "--epochs", 2, "--weights", "random", "--device", "cpu"
    )
    ours = json.loads((out / "history.json").read_text())[-1]["seconds"]
    packages = next(ROOT.glob(".venv-peers/lib/*/site-packages"))
    plain = run_peer("epoch", table, 96, packages, python=sys.executable)
    yield versus("One epoch, CPU, 96 px", ours, "plain loop", plain, 1.5, "s")
    shutil.rmtree(out)
    grid = "--backbone efficientnet_b0 --weights random --method none --seeds 4 --epochs 1"
    run_job("sweep", table, out, *grid.split(), "--size", 32, "--train-per-class", 8)
    trials = pd.read_csv(out / "results.csv")
    added = trials["total_seconds"] - trials["seconds"]
    yield Row(
        "What a trial adds to its training, two at once",
        f"{added.mean():.1f} s",
        "",
        f"at most {added.max():.1f} s" + (" (missed)" if added.max() > 15 else ""),
        "15 s",
    )
