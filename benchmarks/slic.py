"""SLIC with 200 superpixels, on one core."""

import sys

import numpy as np

from benchmarks.harness import SCRATCH, run_peer, tissue_crops, versus

SCORES = {"boundary recall": 2, "explained variation": 2, "superpixels": 0}  # With their decimals.


def measure():
    for side in (512, 1024):
        np.save(images := SCRATCH / "slic.npy", list(tissue_crops(10, side, seed=1)))
        ours = run_peer("slic", "pass-ray", images, python=sys.executable)
        for name, target in (("fast-slic", 5), ("scikit-image", 70)):
            peer = run_peer("slic", name, images)
            quality = "; ".join(
                f"{score} {ours[score]:.{digits}f} against {peer[score]:.{digits}f}"
                for score, digits in SCORES.items()
            )
            work = f"SLIC, {side} px"
            yield versus(work, ours["seconds"], name, peer["seconds"], target, quality=quality)
