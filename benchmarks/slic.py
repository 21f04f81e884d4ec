"""SLIC with 200 superpixels, on one core."""

import sys

import numpy as np

from benchmarks.harness import SCRATCH, run_peer, tissue_crops, versus


def measure():
    for side in (512, 1024):
        np.save(images := SCRATCH / "slic.npy", list(tissue_crops(10, side, seed=1)))
        ours, our_variation, our_count = run_peer("slic", "pass-ray", images, python=sys.executable)
        for name, target in (("fast-slic", 2.5), ("scikit-image", 40)):
            seconds, variation, count = run_peer("slic", name, images)
            quality = (
                f"explained variation {our_variation:.3f} against {variation:.3f}, "
                f"with {our_count:.0f} and {count:.0f} superpixels"
            )
            yield versus(f"SLIC, {side} px", ours, name, seconds, target, quality=quality)
