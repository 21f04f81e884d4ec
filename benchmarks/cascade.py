"""The cascade against a full scan, on six real breast slides that the detector never saw."""

import time

import pandas as pd

import pass_ray
from benchmarks.harness import SCRATCH, data_folder
from benchmarks.maps import scan
from pass_ray.runtime.session import connect

COLUMNS = ("Scan", "Pixels read", "Scan speed", "Whole job", "Mean Dice", "Tile AUC", "Called")
MODEL = SCRATCH / "idc-detector"
_TILES_PER_PATIENT = 15


def fit_detector():
    folder = data_folder() / "idc"
    rows = pd.read_csv(folder / "tiles.csv").sample(frac=1, random_state=0)
    rows = rows.groupby("patient").head(_TILES_PER_PATIENT)
    settings = pass_ray.TransferSettings(
        descriptor="vit_small_patch16_224.dino", downsample=(1, 4), sigma=(0.0,), repeats=1
    )
    pass_ray.transfer(rows.assign(path=f"{folder}/" + rows["path"]), MODEL, settings)


def compare():
    full_seconds = None
    for title, cascade in (("Full", False), ("`--cascade`", True)):
        started = time.perf_counter()
        counts, metrics = scan(MODEL, SCRATCH / f"idc-cascade-{cascade}", cascade=cascade)
        job_seconds = time.perf_counter() - started
        full_seconds = full_seconds or counts["scan_seconds"]
        yield (
            title,
            f"{counts['share_of_pixels_read']:.0%}",
            f"{full_seconds / counts['scan_seconds']:.1f}x",
            f"{job_seconds:.0f} s",
            f"{metrics['dice']:.3f}",
            f"{metrics['map_auc']:.3f}",
            f"{counts['slides'].get('tumor', 0)} of 6",
        )


def measure():
    with connect(pass_ray.RunOptions()):
        fit_detector()
        return list(compare())
