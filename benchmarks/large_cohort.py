"""1,000 small slides whose manifest holds 20 million tiles: memory, and how whole jobs grow.

The tiles are 32 px and overlap, so the scores mean nothing. No job computes all 20 million. It is
either stopped once its plan has given some results, or it gathers results that are made up.
"""

import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress

import pandas as pd
import psutil
import pyarrow as pa
from pyarrow import compute

from benchmarks.harness import PASS_RAY, SCRATCH, tissue_crops
from pass_ray import TileSettings
from pass_ray.data.demo_data import write_pyramid
from pass_ray.pipelines.slide_tasks import by_key, tile_slide
from pass_ray.runs.fingerprints import Inputs
from pass_ray.runs.run_rules import open_run
from pass_ray.runs.shards import Shard
from pass_ray.tiling.cohort import read_cohort

COLUMNS = ("Job", "Slides", "Tiles", "Run", "Time", "Driver", "Largest worker")
FOLDER = SCRATCH / "large-cohort"
SLIDES = 1000
SIDE = 173  # 142 x 142 tiles at a stride of 1.
LIMITS = {"driver": 2e9, "worker": 4e9}
SHARDS_AWAITED = 4
JOBS = {
    "features": "{tiles} {out} --downsample 1",
    "transfer": "{tiles} {out} --downsample 1 2 --sigma 0 --repeats 1",
    "train": "{tiles} {out} --backbone test_resnet --weights random --epochs 1 --batch-size 512 "
    "--method none",
    "predict": "{model} {tiles} {out}",
}


def slide_table(count):
    """The first `count` slides. Of every ten, two are for validation and two for test."""
    if not (FOLDER / f"slides/{SLIDES - 1}.tif").exists():
        (FOLDER / "slides").mkdir(parents=True, exist_ok=True)
        for number, crop in enumerate(tissue_crops(SLIDES, SIDE)):
            image = crop - crop // 4 * (number % 2)
            write_pyramid(str(FOLDER / f"slides/{number}.tif"), image, 0.5, (1,))
    splits = ["train"] * 6 + ["validation"] * 2 + ["test"] * 2
    rows = [(f"{n}.tif", ("normal", "tumor")[n % 2], splits[n % 10]) for n in range(count)]
    path = FOLDER / f"slides/{count}.csv"
    if not path.exists():
        pd.DataFrame(rows, columns=["path", "label", "split"]).to_csv(path, index=False)
    return path


def write_shards(count, out):
    """Leave `out` as a run of `tile` that was killed after its last task. All slides tile alike."""
    settings = TileSettings(tile_size=32, stride=1, min_tissue=0.0)
    table = str(slide_table(count))
    entries = read_cohort(table, settings)
    inputs = Inputs.of_slides([table], entries)
    first, _ = tile_slide(entries[0], settings)
    corners = compute.utf8_slice_codeunits(first.rows["id"], len(entries[0].id))
    with open_run(str(out), "tile", settings, inputs, [], False, incremental=True) as run:
        for key, entry in by_key(entries, inputs).items():
            facts = {name: getattr(entry, name) for name in ("path", "label", "split", "group")}
            facts["slide"] = entry.id
            columns = {name: first.rows[name] for name in first.rows.column_names}
            columns |= {name: pa.repeat(fact, len(corners)) for name, fact in facts.items()}
            columns["slide_label"] = columns["label"]
            columns["id"] = compute.binary_join_element_wise(entry.id, corners, "")
            counts = Counter({entry.label: len(corners)})
            shard = Shard(pa.table(columns), {}, counts, [first.records[0] | facts])
            run.shards("results", []).write(key, shard)


def watch(line, is_enough=lambda: False, program=(PASS_RAY,)):
    """Seconds, and peak memory by role, of a job. One that passes a limit is stopped."""
    started = time.perf_counter()
    peaks = dict.fromkeys(LIMITS, 0)
    job = psutil.Popen([*program, *line.split()], stdout=sys.stderr, stdin=subprocess.DEVNULL)
    while job.poll() is None:
        with suppress(psutil.Error):
            workers = [child for child in job.children(True) if child.name().startswith("ray::")]
            for role, process in [("driver", job), *(("worker", each) for each in workers)]:
                peaks[role] = max(peaks[role], process.memory_info().rss)
        is_over = any(peaks[role] > LIMITS[role] for role in LIMITS)
        if is_over or is_enough():
            seconds = time.perf_counter() - started
            job.send_signal(signal.SIGINT)
            job.wait()
            return seconds, peaks, "over the cap" if is_over else "planned and begun"
        time.sleep(0.2)
    return time.perf_counter() - started, peaks, {0: "whole", 2: "refused"}[job.returncode]


def row(job, count, seconds, peaks, outcome):
    memory = [f"{peaks[r] / 1e9:.2f} GB" + " (missed)" * (peaks[r] > LIMITS[r]) for r in LIMITS]
    tiles = count * (SIDE - 31) ** 2
    return (f"`{job}`", f"{count:,}", f"{tiles:,}", outcome, f"{seconds:.0f} s", *memory)


def run(job, count, how="computed"):
    """A job's row for the first `count` slides. `how` may be "made-up" or "on-features".

    `tile` comes first, `transfer` on 10 before `predict`, and made-up `features` before their use.
    """
    tiles = FOLDER / f"{'features' if how == 'on-features' else 'tile'}-{count}"
    out = FOLDER / f"{job}-{count}"
    shutil.rmtree(out, ignore_errors=True)
    if job == "tile":
        if count == SLIDES:
            write_shards(count, out)
        line = f"tile {slide_table(count)} {out} --tile-size 32 --stride 1 --min-tissue 0"
        seconds, peaks, outcome = watch(line)
        return row(job, count, seconds, peaks, "gathered" if count == SLIDES else outcome)

    def has_results():
        return len(list(out.glob(".pass-ray-work/*/**/*.arrow"))) >= SHARDS_AWAITED

    line = f"{job} " + JOBS[job].format(tiles=tiles, out=out, model=FOLDER / "transfer-10")
    if how == "made-up":
        program = (sys.executable, "-m", "benchmarks.made_up_results")
        seconds, peaks, outcome = watch(line, program=program)
        return row(job, count, seconds, peaks, outcome.replace("whole", "gathered"))
    seconds, peaks, outcome = watch(line, lambda: count == SLIDES and has_results())
    if (job, count) != ("transfer", 10):
        shutil.rmtree(out, ignore_errors=True)
    return row(job, count, seconds, peaks, outcome + ", on features" * (how == "on-features"))


def measure():
    for job in ("tile", *JOBS):
        for count in (SLIDES // 100, SLIDES // 10, SLIDES):
            yield run(job, count)
        if job in ("features", "predict"):
            yield run(job, SLIDES, "made-up")
        elif job == "transfer":
            yield run(job, SLIDES, "on-features")


if __name__ == "__main__":  # As in `tile:10 features:1000:made-up`.
    for job, count, *how in (word.split(":") for word in sys.argv[1:]):
        print(f"| {' | '.join(run(job, int(count), *how))} |", flush=True)
