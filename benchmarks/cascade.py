"""The cascade's trade-off, on mosaics of PatchCamelyon patches that the detector never saw."""

import time

import pandas as pd

import pass_ray
from benchmarks.harness import SCRATCH, data_folder
from benchmarks.mosaics import write_mosaic
from pass_ray.runtime.session import connect

COLUMNS = (
    *("Detector", "Screen", "`--sensitivity`", "Pixels read", "Scan speed"),
    *("Tumour tiles kept", "False alarms", "Whole job"),
)
DETECTORS = {"DINO ViT-S": ("vit_small_patch16_224.dino", 56), "MCLBP": ("mclbp", 128)}
SCREENS = [
    (downsample, sensitivity) for downsample in (2, 4) for sensitivity in (0.98, 0.9, 0.7, 0.5)
]


def scan(model, folder, name, **settings):
    """The job's counts, the tumour tiles found, the share of false alarms, and the time."""
    outlines, started = str(folder / "outlines"), time.perf_counter()
    settings = pass_ray.PredictSettings(annotations=outlines, exhaustive=True, **settings)
    counts = pass_ray.predict(model, folder / "slides", folder / name, settings).counts
    seconds = time.perf_counter() - started
    tiles = pd.read_parquet(folder / name / "predictions.parquet")
    called = tiles["predicted"] == "tumor"
    found = set(tiles["id"][called & (tiles["label"] == "tumor")])
    return counts, found, called[tiles["label"] == "normal"].mean(), seconds


def trade_off(title, descriptor, side):
    model = SCRATCH / descriptor
    folder = SCRATCH / f"{descriptor}-scans"
    pcam = data_folder() / "pcam"
    study = pass_ray.TransferSettings(descriptor=descriptor, sigma=(0.0,), mpp=0.972)
    pass_ray.transfer(pcam, model, study)
    unseen = pd.read_parquet(model / "predictions.parquet")["id"]
    write_mosaic([pcam / name for name in unseen], folder, side)
    full, found, alarms, seconds = scan(model, folder, "full")
    yield title, "none", "", "100%", "1.0x", "100%", f"{alarms:.1%}", f"{seconds:.0f} s"
    for downsample, sensitivity in SCREENS:
        screen = {"cascade": True, "downsample": downsample, "sensitivity": sensitivity}
        counts, kept, alarms, seconds = scan(model, folder, f"{downsample}-{sensitivity}", **screen)
        yield (
            *(title, f"1/{downsample}", str(sensitivity), f"{counts['share_of_pixels_read']:.0%}"),
            f"{full['scan_seconds'] / counts['scan_seconds']:.1f}x",
            *(f"{len(kept & found) / len(found):.1%}", f"{alarms:.1%}", f"{seconds:.0f} s"),
        )


def measure():
    with connect(pass_ray.RunOptions()):
        return [row for title, more in DETECTORS.items() for row in trade_off(title, *more)]
