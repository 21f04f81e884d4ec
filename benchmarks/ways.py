"""Each job on small real input, by the API, the command and `ray job submit`; and each kernel."""

import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import ray

import pass_ray
from benchmarks.harness import (
    PASS_RAY,
    ROOT,
    SCRATCH,
    Row,
    data_folder,
    run_job,
    timed,
    tissue_crops,
)
from benchmarks.timing import time_each
from pass_ray.cli import main
from pass_ray.pipelines.privacy import environment, private_environment

BIN = Path(sys.executable).parent


def jobs():
    data, out = data_folder(), SCRATCH / "ways"
    slide = data / "slides/CMU-1-Small-Region.svs"
    shutil.rmtree(out, ignore_errors=True)
    for job, inputs, flags in [
        ("synth", [data / "crc.csv"], "--parts 16 --per-class 50 --format jpg"),
        ("tile", [slide], "--export jpg"),
        ("features", [data / "pcam"], ""),
        ("transfer", [data / "pcam"], "--downsample 1 2 --sigma 0 --repeats 1 --mpp 0.972"),
        ("predict", [out / "transfer", slide], ""),
    ]:
        yield job, [*map(str, inputs), str(out / job), *flags.split(), "--overwrite"]


def kernels():
    cv2.setNumThreads(1)
    for height, width in ((96, 96), (300, 700), (1000, 1000)):
        images = list(tissue_crops(4, height, width, seed=6))
        calls = {
            "slic": pass_ray.slic,
            **{
                f"stitch P={parts}": lambda image, parts=parts, images=images: pass_ray.stitch(
                    (images * 16)[:parts]
                )[0]
                for parts in (2, 9, 64)
            },
            "augment": lambda image: pass_ray.augment(image, 5),
            "mclbp": pass_ray.mclbp,
            "denoise": lambda image: pass_ray.denoise(image[..., 1], 0.1),
        }
        times = ", ".join(
            f"{name} {1e3 * time_each(call, images[:2], 2)[0]:.3g}" for name, call in calls.items()
        )
        yield Row(f"Kernels, {height} x {width} px (ms)", times, "", "", "")


def measure():
    seconds = np.median(
        [timed(subprocess.run, [PASS_RAY, "--help"], capture_output=True) for _ in range(5)]
    )
    yield Row("`pass-ray --help`", f"{seconds:.2f} s", "", "", "0.5 s")
    yield from kernels()
    cold = {job: run_job(job, *words).seconds for job, words in jobs()}
    with (
        private_environment() as for_init,
        environment(for_init | {"PATH": f"{BIN}:/usr/bin:/bin"}),
    ):
        address = f"http://{ray.init('local', log_to_driver=False).dashboard_url}"
        for job, words in jobs():
            warm = timed(main, [job, *words])
            submit = [
                BIN / "ray",
                "job",
                "submit",
                "--address",
                address,
                "--working-dir",
                ".",
                "--",
                "python",
                f"jobs/{job}.py",
                *words,
            ]
            submitted = timed(subprocess.run, submit, cwd=ROOT, check=True, capture_output=True)
            yield Row(
                f"`{job}`, small input",
                f"command {cold[job]:.1f} s; API {warm:.1f} s; submitted {submitted:.1f} s",
                "",
                "",
                "",
            )
        ray.shutdown()
