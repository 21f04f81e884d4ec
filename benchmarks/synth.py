"""The stitching paper's job: 2,400 PNGs of 512 px, slic, P = 4, from 7,027 JPEGs of 1024 px."""

import shutil
import sys

import numpy as np

from benchmarks.harness import SCRATCH, Row, memory, run_job, run_peer, timed, tissue_crops, versus
from pass_ray.runtime.local_ray import environment, private_environment

CLASS_SIZES = (773, 1866, 2997, 1391)  # KBSMC's training split.
PLAIN_SHARE = 40  # The plain script makes a fortieth of the images, and its time is scaled up.


def paper_sized_input():
    import cv2

    folder = SCRATCH / "paper"
    if not (SCRATCH / "paper.done").exists():
        for label, count in enumerate(CLASS_SIZES):
            (folder / str(label)).mkdir(parents=True, exist_ok=True)
            for index, crop in enumerate(tissue_crops(count, 1024, seed=label)):
                path = str(folder / f"{label}/{index}.jpg")
                cv2.imwrite(
                    path, cv2.cvtColor(crop, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, 90]
                )
        (SCRATCH / "paper.done").touch()
    for path in folder.glob("*/*"):
        path.read_bytes()  # Every contestant starts with the files in the page cache.
    return folder


def measure():
    data, out = paper_sized_input(), SCRATCH / "out"

    def job(per_class):
        shutil.rmtree(out, ignore_errors=True)
        return run_job("synth", data, out, "--size", 512, "--per-class", per_class)

    def script(kind, per_class):
        shutil.rmtree(out, ignore_errors=True)
        return timed(run_peer, "synth", kind, data, out, per_class)

    job(1)  # Compiles the kernels, as the first run on a machine does.
    ours = job(600)
    work = "`synth`, the paper's size"
    yield versus(work, ours.seconds, "tuned script", script("tuned", 600), 3, "s", memory(ours))
    plain = script("plain", 600 // PLAIN_SHARE) * PLAIN_SHARE
    yield versus(work, ours.seconds, "plain script", plain, 0, "s")
    smallest, bare = [], []
    for _ in range(3):
        smallest.append(job(1).seconds)
        with private_environment() as more, environment(more):
            bare.append(timed(run_peer, "bare_ray", python=sys.executable))
    small, bare = np.median(smallest), np.median(bare)
    yield Row(
        "A job's fixed cost",
        f"{small:.1f} s",
        f"bare Ray {bare:.1f} s",
        f"{small - bare:+.1f} s",
        "+2 s at most",
    )
