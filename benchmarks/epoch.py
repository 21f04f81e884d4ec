"""A CPU epoch with validation, beside a tuned PyTorch loop; and what Ray adds to a trial."""

import json
import shutil
import sys

import numpy as np
import pandas as pd

from benchmarks.harness import ROOT, SCRATCH, Row, data_folder, run_job, run_peer, versus

BACKBONES = {"ResNet-50": ("resnet50", 2), "EfficientNet-B0": ("efficientnet_b0", 1.3)}
ROWS = {96: 576, 224: 192}  # For each side: the training patches, and a third as many to validate.
EPOCHS = 3
OUT = SCRATCH / "out"


def patches(count):
    rows = pd.read_csv(data_folder() / "crc.csv").sample(frac=1, random_state=0)
    rows["path"] = f"{data_folder()}/" + rows["path"]
    wanted = {"train": count, "validation": count // 3}
    chosen = pd.concat(rows[rows["split"] == split].head(wanted[split]) for split in wanted)
    chosen.to_csv(SCRATCH / "epoch.csv", index=False)
    return SCRATCH / "epoch.csv"


def epoch_seconds(table, backbone, side):
    """Ours and the peer's: the median of the epochs after the first."""
    shutil.rmtree(OUT, ignore_errors=True)
    flags = f"--backbone {backbone} --size {side} --epochs {EPOCHS} --weights random --device cpu"
    run_job("train", table, OUT, *flags.split())
    ours = [epoch["seconds"] for epoch in json.loads((OUT / "history.json").read_text())]
    packages = next(ROOT.glob(".venv-peers/lib/*/site-packages"))
    peer = run_peer("epoch", table, backbone, side, EPOCHS, packages, python=sys.executable)
    return np.median(ours[1:]), np.median(peer[1:])


def trial_overhead():
    shutil.rmtree(OUT, ignore_errors=True)
    grid = "--backbone efficientnet_b0 --weights random --method none --seeds 8 --epochs 1"
    run_job("sweep", patches(96), OUT, *grid.split(), "--size", 32)
    trials = pd.read_csv(OUT / "results.csv")
    added = trials["total_seconds"] - trials["seconds"]
    return Row(
        "What Ray adds to a trial, the median of eight",
        f"{added.median():.1f} s",
        "",
        "",
        "3 s",
        f"up to {added.max():.0f} s for a worker's first, which waits for its start",
    )


def measure():
    for side, count in ROWS.items():
        for title, (backbone, target) in BACKBONES.items():
            ours, peer = epoch_seconds(patches(count), backbone, side)
            work = f"An epoch of {title}, {count} patches of {side} px"
            yield versus(work, ours, "tuned loop", peer, target, "s")
    yield trial_overhead()
