"""The public functions that take a model or a data set, on few patches and on many."""

import shutil

import numpy as np
import pandas as pd
import torch

import pass_ray
from benchmarks.harness import SCRATCH, data_folder, timed
from pass_ray.data.patches import read_rows
from pass_ray.runtime.session import connect

COUNTS = (64, 1792)
COLUMNS = ("Function", *(f"{count:,} patches" for count in COUNTS))
OUT = SCRATCH / "steps"


def calls(rows):
    """Each function's call on these rows."""
    images = read_rows(rows)[1]
    batches = torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2).split(32)
    labels = torch.from_numpy(rows["label"].factorize()[0]).split(32)
    stitching = {"per_class": len(rows) // rows["label"].nunique()}
    store = OUT / f"features-{len(rows)}"
    pass_ray.features(rows, store)
    encoder = pass_ray.load_encoder("resnet50", encoder_size=150)
    encoder.encode(images[:1])
    model = OUT / "model"

    def step(kind, argument):
        patches = pass_ray.read_patches(rows)
        patches.map_batches(kind, fn_constructor_args=(argument,), batch_size=64).materialize()

    def stitched_items():
        patches = pass_ray.StitchedDataset(rows, **stitching)
        for index in range(len(rows), len(patches)):
            patches[index]

    return {
        "`StitchBatch`, by 32": lambda: list(map(pass_ray.StitchBatch(), batches, labels)),
        "`StitchedDataset`, stitched items": stitched_items,
        "`read_features`": lambda: pass_ray.read_features(store),
        "`encode`, by a loaded ResNet-50": lambda: encoder.encode(images),
        "`load_model` and `predict`, by a detector": lambda: pass_ray.load_model(model).predict(
            images
        ),
        "`read_patches`": lambda: pass_ray.read_patches(rows).materialize(),
        "`stitched_patches`": lambda: pass_ray.stitched_patches(
            rows, pass_ray.SynthSettings(**stitching)
        ).materialize(),
        "`read_patches` and `Encode`, by `mclbp`": lambda: step(pass_ray.Encode, "mclbp"),
        "`read_patches` and `Predict`, by a detector": lambda: step(pass_ray.Predict, str(model)),
    }


def measure():
    shutil.rmtree(OUT, ignore_errors=True)
    rows = pd.read_csv(data_folder() / "crc.csv").sample(frac=1, random_state=0)
    rows = rows.assign(path=f"{data_folder()}/" + rows["path"], split="train")
    with connect(pass_ray.RunOptions()):
        study = pass_ray.TransferSettings(downsample=(1, 2), sigma=(0.0,), repeats=1)
        pass_ray.transfer(rows.head(500), OUT / "model", study)
        few, many = (calls(rows.head(count)) for count in COUNTS)
        table = []
        for name in few:
            few[name]()  # So that imports are not timed.
            table.append((name, *(f"{timed(each[name]):.2g} s" for each in (few, many))))
    return table
