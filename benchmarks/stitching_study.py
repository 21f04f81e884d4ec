"""The study in docs/accuracy.md: `python -m benchmarks.stitching_study OUT`. Run again to resume.

The recipes were developed on every other patient of idc/, in the order of their ids as text. This
uses the rest. Its three sweeps share their seeds and folds, so their trials pair up.
"""

import sys
from pathlib import Path

import pandas as pd

import pass_ray
from benchmarks.harness import data_folder
from pass_ray.evaluation.intervals import Blocks
from pass_ray.evaluation.significance import Counts, balanced_accuracy, difference
from pass_ray.runtime.session import connect
from pass_ray.training.verdict import points

PATIENTS = (8, 4, 32)
FINE_TUNING = {"backbone": ("mobilenetv3_small_100",), "size": 64, "epochs": 1, "steps": 100}
SWEEPS = {
    "robust": {
        **FINE_TUNING,
        "method": ("none", "oversample", "cutmix", "mixup", "rec", "slic"),
        "parts": (4,),
        "per_class": 2000,
    },
    "paper": {**FINE_TUNING, "method": ("none",)},
    "frozen": {"method": ("none",)},
}


def scoring_half():
    rows = pd.read_csv(data_folder() / "idc/tiles.csv", dtype={"patient": str})
    rows["path"] = f"{data_folder().resolve()}/idc/" + rows["path"]
    return rows[rows["patient"].isin(sorted(set(rows["patient"]))[1::2])]


def draws_of(out, recipe, patients):
    """What `difference` compares, by (recipe, method, training patients)."""
    blocks = Blocks.of(patients)
    block_of = pd.Series(blocks.numbers, patients)
    draws = {}
    for trial in pd.read_csv(out / "results.csv").query("status == 'finished'").itertuples():
        rows = pd.read_parquet(out / "trials" / trial.trial / "predictions.parquet")
        rows = rows[rows["split"] == "cross-validation"]
        counts = Counts.of(
            block_of[rows["group"]].to_numpy(),
            (rows["label"] == "tumor").to_numpy(int),
            (rows["label"] == rows["predicted"]).to_numpy(),
            (len(blocks), 2),
        )
        draws.setdefault((recipe, trial.method, trial.train_groups), {})[trial.seed] = counts
    return draws


def main(out):
    rows, draws = scoring_half(), {}
    with connect(pass_ray.RunOptions()):
        for recipe, more in SWEEPS.items():
            settings = pass_ray.SweepSettings(
                recipe=(recipe,), train_groups=PATIENTS, seeds=8, **more
            )
            pass_ray.sweep(rows, out / recipe, settings)
            draws |= draws_of(out / recipe, recipe, rows["patient"].unique())
    print("Recipe, method, patients: balanced accuracy; against copies; against the paper's")
    for (recipe, method, patients), found in draws.items():
        others = (draws["robust", "oversample", patients], draws["paper", "none", patients])
        gaps = "; ".join(points(difference(found, other)) for other in others)
        print(f"{recipe}, {method}, {patients}: {points(balanced_accuracy(found))[1:]}; {gaps}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
