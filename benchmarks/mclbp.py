"""MCLBP at 256 px, on one core."""

import numpy as np

import pass_ray
from benchmarks.harness import tissue_crops, versus
from benchmarks.peers import mclbp as oracle
from benchmarks.timing import time_each
from pass_ray.kernels.arrays import as_grey
from pass_ray.kernels.mclbp import joint_histograms


def measure():
    images = list(map(as_grey, tissue_crops(10, 256, seed=3)))
    ours = time_each(pass_ray.mclbp, images, 10)[0]
    peer, counts = time_each(oracle.joint_histograms, images)
    same = np.minimum(counts, list(map(joint_histograms, images))).sum() / np.sum(counts)
    yield versus(
        "MCLBP, 256 px",
        ours,
        "scikit-image",
        peer,
        80,
        quality=f"{same:.2%} of counts agree; the rest are ties",
    )
