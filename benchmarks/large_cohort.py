"""1,000 small slides whose manifest holds 20 million tiles: memory, and how whole jobs grow.

The tiles are 32 px and overlap, so the scores mean nothing. On the whole cohort, `tile` only plans
and gathers, and each other job is stopped once its plan has given some results.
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


def watch(line, is_enough=lambda: False):
    """Seconds, and peak memory by role, of a job. One that passes twice a limit is stopped."""
    started = time.perf_counter()
    peaks = dict.fromkeys(LIMITS, 0)
    job = psutil.Popen([PASS_RAY, *line.split()], stdout=sys.stderr, stdin=subprocess.DEVNULL)
    while job.poll() is None:
        with suppress(psutil.Error):
            workers = [child for child in job.children(True) if child.name().startswith("ray::")]
            for role, process in [("driver", job), *(("worker", each) for each in workers)]:
                peaks[role] = max(peaks[role], process.memory_info().rss)
        if is_enough() or any(peaks[role] > 2 * LIMITS[role] for role in LIMITS):
            seconds = time.perf_counter() - started
            job.send_signal(signal.SIGINT)
            job.wait()
            return seconds, peaks, "stopped"
        time.sleep(0.2)
    return time.perf_counter() - started, peaks, {0: "whole", 2: "refused"}[job.returncode]


def row(job, count, seconds, peaks, outcome):
    memory = [f"{peaks[r] / 1e9:.2f} GB" + " (missed)" * (peaks[r] > LIMITS[r]) for r in LIMITS]
    tiles = count * (SIDE - 31) ** 2
    return (f"`{job}`", f"{count:,}", f"{tiles:,}", outcome, f"{seconds:.0f} s", *memory)


def run(job, count):
    """A job's row for the first `count` slides. `tile` comes first, and `transfer` on 10."""
    tiles = FOLDER / f"tile-{count}"
    out = FOLDER / f"{job}-{count}"
    shutil.rmtree(out, ignore_errors=True)
    if job == "tile":
        if count == SLIDES:
            write_shards(count, out)
        line = f"tile {slide_table(count)} {out} --tile-size 32 --stride 1 --min-tissue 0"
        return row(job, count, *watch(line))

    def has_results():
        return len(list(out.glob(".pass-ray-work/*/*/*.arrow"))) >= SHARDS_AWAITED

    words = JOBS[job].format(tiles=tiles, out=out, model=FOLDER / "transfer-10")
    found = row(job, count, *watch(f"{job} {words}", lambda: count == SLIDES and has_results()))
    if (job, count) != ("transfer", 10):
        shutil.rmtree(out, ignore_errors=True)
    return found


def measure():
    for job in ("tile", *JOBS):
        for count in (SLIDES // 100, SLIDES // 10, SLIDES):
            yield run(job, count)


if __name__ == "__main__":  # As in `tile:10 features:10`.
    for job, _, count in (word.partition(":") for word in sys.argv[1:]):
        print(f"| {' | '.join(run(job, int(count)))} |", flush=True)
