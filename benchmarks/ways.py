"""Each job on small and large input, by the command, the API and `ray job submit`."""

import shutil
import subprocess

import cv2
import numpy as np
import ray

from benchmarks.harness import PASS_RAY, ROOT, SCRATCH, data_folder, run_job, timed, tissue_crops
from benchmarks.pyramids import tissue_pyramid
from pass_ray.cli import main
from pass_ray.runtime.local_ray import environment, private_environment

COLUMNS = ("Job", "Input", "Command", "API", "Submitted")
OUT = SCRATCH / "ways"
_TRAINING = "--backbone efficientnet_b0 --weights random --size 64 --epochs 1 --train-per-class 30"


def oblong_patches():
    for index, crop in enumerate(tissue_crops(200, 300, 700, seed=7)):
        (OUT / f"oblong/{index % 2}").mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(OUT / f"oblong/{index % 2}/{index}.png"), crop[..., ::-1])
    return OUT / "oblong"


def jobs():
    """(job, what its input is, its words)."""
    crc, pcam = data_folder() / "crc.csv", data_folder() / "pcam"
    slide, oblong = data_folder() / "slides/CMU-1-Small-Region.svs", oblong_patches()
    large, model = tissue_pyramid(40_960), OUT / "transfer"
    idc = data_folder() / "idc"
    names = {
        idc / "bags.csv": "153 bags of small PNGs",
        idc / "slides": "six small slides",
        OUT / "features": "those features",
        crc: "1,836 PNGs of 150 px",
        pcam: "2,000 PNGs of 96 px",
        oblong: "200 PNGs of 700 x 300 px",
        slide: "a slide of 2,220 x 2,967 px",
        large: "a slide of 40,960 px",
    }
    for job, inputs, flags in [
        ("check", [crc], ""),
        ("check", [idc / "slides"], ""),
        ("synth", [crc], "--parts 2 --per-class 50"),
        ("synth", [oblong], "--parts 64 --per-class 30 --format jpg"),
        ("tile", [slide], "--export jpg"),
        ("tile", [large], "--mpp 0.8 --tile-size 224 --export jpg"),
        ("train", [crc], _TRAINING),
        ("sweep", [crc], f"{_TRAINING} --method none rec --parts 4 --per-class 30 --seeds 1"),
        ("features", [oblong], "--downsample 2 --sigma 0.1 --denoise"),
        ("features", [slide], "--descriptor resnet50"),
        ("features", [idc / "bags.csv"], ""),
        ("mil", [OUT / "features"], ""),
        ("transfer", [pcam], "--downsample 1 2 --sigma 0 --repeats 1 --mpp 0.972"),
        ("predict", [model, slide], ""),
        ("predict", [model, large], ""),
        ("train", [pcam], "--recipe frozen --mpp 0.972"),
        ("predict", [OUT / "train", slide], ""),
    ]:
        rest = flags.replace(_TRAINING, "").strip()
        shown = names[inputs[-1]] + f", `{rest}`" * bool(rest)
        if job == "predict":
            shown += ", by that detector" if inputs[0] == model else ", by that frozen model"
        out = [] if job == "check" else [str(OUT / job), "--overwrite"]
        yield job, shown, [*map(str, inputs), *out, *flags.split()]


def submit(address, *words):
    command = [PASS_RAY.with_name("ray"), "job", "submit", "--address", address]
    command += ["--working-dir", ".", "--", "python", *words]
    subprocess.run(command, cwd=ROOT, check=True, capture_output=True)


def succeed(words):
    if status := main(words):
        raise RuntimeError(f"{words} gave {status}")


def seconds(*times):
    return [f"{time:.1f} s" if time else "" for time in times]


def measure():
    shutil.rmtree(OUT, ignore_errors=True)
    helps = [timed(subprocess.run, [PASS_RAY, "--help"], capture_output=True) for _ in range(5)]
    yield "`--help`", "", f"{np.median(helps):.2f} s", "", ""
    with environment({"NUMBA_CACHE_DIR": str(OUT / "empty-cache")}):
        for when in ("the first run on a machine", "a later run"):
            took = run_job("demo", OUT / "demo", "--overwrite").seconds
            yield "`demo`", when, *seconds(took, None, None)
    every = list(jobs())
    commands = [run_job(job, *words).seconds for job, _, words in every]
    path = {"PATH": f"{PASS_RAY.parent}:/usr/bin:/bin"}
    with private_environment() as for_init:
        with environment(for_init | path):
            address = f"http://{ray.init('local', log_to_driver=False).dashboard_url}"
        main(["check", *every[0][2]])  # A process's first Ray Data pass starts Ray's own helpers.
        yield "An empty script", "", *seconds(None, None, timed(submit, address, "-c", "pass"))
        for (job, shown, words), command in zip(every, commands, strict=True):
            script = f"jobs/{job}.py"
            by_api = timed(succeed, [job, *words])
            submitted = (ROOT / script).exists() and timed(submit, address, script, *words)
            yield f"`{job}`", shown, *seconds(command, by_api, submitted)
        ray.shutdown(wait_for_processes=True)
