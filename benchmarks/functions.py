"""Each public function that needs no Ray, on one core, at sizes that nothing was tuned to."""

from functools import partial

import cv2
import numpy as np

import pass_ray
from benchmarks.harness import tissue_crops
from benchmarks.timing import time_each

SHAPES = ((96, 96), (300, 700), (1000, 1000))
COLUMNS = ("Function", *(f"{width} x {height} px" for height, width in SHAPES))


def stitch(image, parts, method):
    return pass_ray.stitch([image] * parts, method=method)[0]


def measure():
    cv2.setNumThreads(1)
    calls = {
        "`slic`": pass_ray.slic,
        "`stitch`, rec, P = 9": partial(stitch, parts=9, method="rec"),
        **{f"`stitch`, slic, P = {p}": partial(stitch, parts=p, method="slic") for p in (2, 9, 64)},
        "`augment`": lambda image: pass_ray.augment(image, int(np.sum(image[0]))),
        "`mclbp`": pass_ray.mclbp,
        "`denoise`": lambda image: pass_ray.denoise(image[..., 1], 0.1),
    }
    inputs = [list(tissue_crops(4, *shape, seed=6)) for shape in SHAPES]
    for name, call in calls.items():
        times = (1e3 * time_each(call, images, 2)[0] for images in inputs)
        yield name, *(f"{float(f'{time:.2g}'):,g} ms" for time in times)
