"""The paper's augmentation at 512 px, on one core."""

import sys

import numpy as np

from benchmarks.harness import SCRATCH, run_peer, tissue_crops, versus
from pass_ray.kernels import augment


def measure():
    images = list(tissue_crops(10, 512, seed=2))
    np.save(path := SCRATCH / "augment.npy", images)
    steps = [
        augment.gaussian_blur(images[0], 2.3),
        augment.mean_blur(images[0], 4),
        augment.median_blur(images[0], 9),
        augment.shift_hue_and_saturation(images[0], -13),
        augment.scale_contrast(images[0], np.array([1.7])),
    ]
    ours, our_change = run_peer("augment", "pass-ray", path, python=sys.executable)
    for name in ("imgaug", "albumentations"):
        seconds, change = run_peer("augment", name, path)
        quality = f"mean change {our_change:.1f} grey levels against {change:.1f}"
        if name == "imgaug":
            gaps = np.abs(np.load(f"{path}.steps.npy").astype(int) - steps)
            quality += f"; with fixed strengths, no value differs by more than {gaps.max()}"
        yield versus(
            "Augmentation, 512 px", ours, name, seconds, 7 * (name == "imgaug"), quality=quality
        )
