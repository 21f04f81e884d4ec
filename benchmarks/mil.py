"""Five repeats of five folds on the constructed bags of idc/bags.csv, beside torchmil's ABMIL.

Both sides get the same features and folds, and are timed in processor seconds on one thread.
"""

import os
import sys
import time
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

import pass_ray
from benchmarks.harness import ROOT, SCRATCH, data_folder, run_job, run_peer
from pass_ray.evaluation.splits import assign_folds
from pass_ray.mil.fitting import Tiles, TrainingSlide, fit_classifier
from pass_ray.mil.model import project

COLUMNS = ("Model", "Slide AUC", "In each repeat", "Tile AUC", "Top tile is tumour", "Five folds")
REPEATS = 5
ENCODER = ("--descriptor", "vit_small_patch16_224.dino", "--encoder-size", 96)
TORCHMIL = os.environ.get("PASS_RAY_TORCHMIL", str(ROOT / ".torchmil"))
VARIANTS = {
    "`mil`": {},
    "`--aggregator discriminant`": {"aggregator": "discriminant"},
    "`--aggregator attention`": {"aggregator": "attention"},
    "`--method oversample`": {"method": "oversample"},
    "`--method rec`": {"method": "rec"},
}


class Bags:
    def __init__(self):
        store = SCRATCH / "bag-features"
        pooling = ("--encoder-pooling", "class+mean")
        run_job("features", data_folder() / "idc/bags.csv", store, *ENCODER, *pooling)
        tiles = pass_ray.read_features(store).sort_values("slide", kind="stable")
        self.slides = tiles.groupby("slide")[["label", "group"]].first().rename_axis("id")
        self.slides = self.slides.reset_index()
        self.targets = (self.slides["label"] == "tumor").to_numpy(int)
        self.bag_of_tile = tiles["slide"].factorize()[0]
        self.features = np.stack(tiles["features"])
        corners = tiles["id"].str.extract(r"_x(\d+)_y(\d+)").to_numpy(int)
        masks = [self.bag_of_tile == bag for bag in range(len(self.slides))]
        self.tiles = [Tiles(self.features[mask], corners[mask]) for mask in masks]
        self.is_tumor = [tiles["id"][mask].str.contains("class1").to_numpy() for mask in masks]


def ours(bags, folds, targets, **settings):
    """What the peer's script gives, and the control's scores."""
    slides = [
        TrainingSlide(tiles, np.arange(count), count, tiles.features.mean(0), None, target)
        for tiles, count, target in zip(
            bags.tiles, np.bincount(bags.bag_of_tile), targets, strict=True
        )
    ]
    found = {name: [None] * len(folds) for name in ("bags", "tiles", "control")}
    started = time.process_time()
    for fold in np.unique(folds):
        training = np.flatnonzero(folds != fold)
        chosen = [slides[bag] for bag in training]
        fit = fit_classifier(chosen, training, 2, [1], pass_ray.MilSettings(**settings))
        for bag in np.flatnonzero(folds == fold):
            points = project(bags.tiles[bag].features, fit.classifier.projection)
            scores = fit.classifier.score(points)
            found["bags"][bag] = scores.probabilities[1]
            found["tiles"][bag] = scores.attention
            found["control"][bag] = softmax(fit.control(slides[bag].mean))[1]
    return {**found, "seconds": time.process_time() - started}


def peer(bags, folds):
    path = SCRATCH / "bags.npz"
    arrays = {name: getattr(bags, name) for name in ("features", "bag_of_tile", "targets")}
    np.savez(path, folds=folds, **arrays)
    with patch.dict(os.environ, PYTHONPATH=TORCHMIL):
        return run_peer("abmil", path, python=sys.executable)


def scores(bags, found):
    """Tiles are ranked within each tumour bag, by attention."""
    positives = [(bags.is_tumor[bag], found["tiles"][bag]) for bag in np.flatnonzero(bags.targets)]
    return {
        "auc": roc_auc_score(bags.targets, found["bags"]),
        "tile_auc": np.mean([roc_auc_score(truth, tiles) for truth, tiles in positives]),
        "top": np.mean([truth[np.argmax(tiles)] for truth, tiles in positives]),
        "seconds": found["seconds"],
    }


def repeat(bags, seed):
    folds = assign_folds(bags.slides, 5, seed)
    shuffled = np.random.default_rng(seed).permutation(bags.targets)
    with threadpool_limits(1):
        by_chance = ours(bags, folds, shuffled, seed=seed)  # First, so that imports are not timed.
        found = {
            name: ours(bags, folds, bags.targets, seed=seed, **v) for name, v in VARIANTS.items()
        }
    found |= {f"torchmil ABMIL, {n} epochs": each for n, each in peer(bags, folds).items()}
    lines = [{"model": name, **scores(bags, each)} for name, each in found.items()]
    control = roc_auc_score(bags.targets, found["`mil`"]["control"])
    lines.append({"model": "Mean pooling", "auc": control})
    lines.append({"model": "Shuffled labels", "auc": roc_auc_score(shuffled, by_chance["bags"])})
    return lines


def table(lines):
    for model, same in pd.DataFrame(lines).groupby("model", sort=False):
        mean = same.mean(numeric_only=True)
        each = ", ".join(f"{100 * auc:.1f}" for auc in same["auc"])
        rest = (f"{100 * mean.tile_auc:.1f}", f"{mean.top:.0%}", f"{mean.seconds:.1f} s")
        yield model, f"{100 * mean.auc:.1f}", each, *(("",) * 3 if np.isnan(mean.top) else rest)


def measure():
    bags = Bags()
    yield from table([line for seed in range(REPEATS) for line in repeat(bags, seed)])
    job = run_job("mil", SCRATCH / "bag-features", SCRATCH / "mil", "--overwrite")
    yield "The whole command, with Ray's start and the refit", *[""] * 4, f"{job.seconds:.1f} s"
