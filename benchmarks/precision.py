"""What each precision does to the accuracy of a linear probe on breast tiles, by patient."""

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.harness import data_folder
from pass_ray.data.manifest import load_manifest
from pass_ray.data.patches import read_rows
from pass_ray.models.encoders import load_encoder

COLUMNS = ("Encoder", "Accuracy", "Change", "Predictions that differ", "Cosine: least, mean")
ENCODERS = ("vit_small_patch16_224.dino", "resnet50.tv_in1k")
TILES = 4000
SIDE = 64  # The tiles are 50 px.


def measure():
    for name in ENCODERS:
        yield from measure_encoder(name)


def measure_encoder(name):
    rows = load_manifest(str(data_folder() / "idc/tiles.csv")).sample(frac=1, random_state=0)
    _, sample, _ = read_rows(rows.tail(56), (50, 50))
    rows, images, _ = read_rows(rows.head(TILES), (50, 50))
    vectors = {}
    predicted = {}
    for precision in ("full", "auto", "int8"):
        encoder = load_encoder(name, precision=precision, sample=sample, encoder_size=SIDE)
        found = encoder.encode(images)
        probe = make_pipeline(StandardScaler(), LogisticRegression(C=0.01, max_iter=500))
        predicted[precision] = cross_val_predict(
            probe, found, rows["label"].to_numpy(), groups=rows["group"], cv=GroupKFold(5)
        )
        vectors[precision] = found / np.linalg.norm(found, axis=1, keepdims=True)
        accuracy, full = (100 * np.mean(predicted[p] == rows["label"]) for p in (precision, "full"))
        cosines = (vectors[precision] * vectors["full"]).sum(1)
        yield (
            f"{name}, `{precision}`",
            f"{accuracy:.2f}%",
            f"{accuracy - full:+.2f}",
            f"{np.mean(predicted[precision] != predicted['full']):.2%}",
            f"{cosines.min():.4f}, {cosines.mean():.4f}",
        )
