"""What benchmarks share: real tissue, the peers' Python, timers, and the shape of a result."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import openslide
import psutil

ROOT = Path(__file__).parent.parent
PEERS_PYTHON = ROOT / ".venv-peers/bin/python"
PASS_RAY = Path(sys.executable).with_name("pass-ray")
SCRATCH = Path(os.environ.get("PASS_RAY_BENCH_SCRATCH", f"{tempfile.gettempdir()}/pass-ray-bench"))


class Row(NamedTuple):
    work: str
    ours: str
    peer: str
    result: str
    target: str
    quality: str = ""


def versus(work, ours, peer_name, peer, target, unit="ms", quality=""):
    """A row from two times in seconds. A `target` of 0 is none."""
    scale = {"ms": 1e3, "s": 1}[unit]
    ours_text, peer_text = (f"{float(f'{time * scale:.3g}'):,g} {unit}" for time in (ours, peer))
    ratio = f"{peer / ours:.{1 if peer > 1.5 * ours else 2}f}x" + (
        " (missed)" if peer / ours < target else ""
    )
    return Row(
        work, ours_text, f"{peer_name} {peer_text}", ratio, f"{target:g}x" * bool(target), quality
    )


def memory(usage):
    return f"peak memory: worker {usage.worker_mb:.0f} MB, driver {usage.driver_mb:.0f} MB"


def data_folder():
    return Path(os.environ["PASS_RAY_TEST_DATA"])


@cache
def slide_pixels():
    """All of OpenSlide's CMU-1-Small-Region.svs: H&E at 0.5 µm/px."""
    with openslide.OpenSlide(data_folder() / "slides/CMU-1-Small-Region.svs") as slide:
        return np.asarray(slide.read_region((0, 0), 0, slide.dimensions).convert("RGB"))


def tissue_crops(count, height, width=None, seed=0):
    """Random crops that are at least half tissue."""
    pixels, rng, width = slide_pixels(), np.random.default_rng(seed), width or height
    while count:
        y, x = rng.integers(0, np.subtract(pixels.shape[:2], (height, width)))
        crop = pixels[y : y + height, x : x + width]
        if (crop[::16, ::16].min(axis=2) < 200).mean() >= 0.5:
            count -= 1
            yield np.ascontiguousarray(crop)


def run_peer(script, *arguments, python=PEERS_PYTHON):
    """Run benchmarks/peers/SCRIPT.py, and return the JSON on the last line that it prints."""
    command = [python, "-m", f"benchmarks.peers.{script}", *map(str, arguments)]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, cwd=ROOT).stdout
    return json.loads(output.splitlines()[-1]) if output.strip() else None


def timed(function, *arguments, **keywords):
    started = time.perf_counter()
    function(*arguments, **keywords)
    return time.perf_counter() - started


@dataclass
class Usage:
    seconds: float
    driver_mb: float
    worker_mb: float


def run_job(*words):
    """Run `pass-ray WORDS` from a cold start, watching the peak memory of driver and workers."""
    started, peaks = time.perf_counter(), {"driver": 0, "worker": 0}
    job = psutil.Popen([PASS_RAY, *map(str, words)], stdout=subprocess.DEVNULL)
    while True:
        with suppress(psutil.TimeoutExpired):
            status = job.wait(0.5)
            break
        with suppress(psutil.Error):
            workers = [child for child in job.children(True) if child.name().startswith("ray::")]
            for role, process in [("driver", job), *(("worker", worker) for worker in workers)]:
                peaks[role] = max(peaks[role], process.memory_info().rss / 1e6)
    if status:
        raise RuntimeError(f"pass-ray {words} exited with {status}")
    return Usage(time.perf_counter() - started, peaks["driver"], peaks["worker"])
