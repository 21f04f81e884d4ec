"""Large inputs, and how time and memory grow."""

import shutil

import numpy as np
import pandas as pd

from benchmarks.harness import SCRATCH, Row, data_folder, memory, run_job, versus
from benchmarks.pyramids import tissue_pyramid

OUT = SCRATCH / "out"


def job(*words):
    shutil.rmtree(OUT, ignore_errors=True)
    return run_job(*words)


def steady(per_class, workers):
    """Seconds a patch over the middle 60% of the files, by their times; and the job's usage."""
    usage = job(
        "synth", data_folder() / "crc.csv", OUT, "--per-class", per_class, "--workers", workers
    )
    times = np.sort([path.stat().st_mtime for path in OUT.glob("images/*/*")])
    middle = times[len(times) // 5 : -len(times) // 5]
    return np.ptp(middle) / len(middle), usage


def million_rows():
    """Distinct paths to real files, through a thousand links to one folder."""
    folder = SCRATCH / "million"
    files = sorted(path.name for path in (data_folder() / "pcam/tumor").iterdir())
    if not (folder / "rows.csv").exists():
        folder.mkdir(exist_ok=True)
        for link in range(1000):
            (folder / str(link)).symlink_to(data_folder() / "pcam/tumor")
        rows = [(f"{link}/{file}", link % 4, link) for link in range(1000) for file in files]
        pd.DataFrame(rows, columns=["path", "label", "group"]).to_csv(
            folder / "rows.csv", index=False
        )
    return job("synth", folder / "rows.csv", OUT, "--per-class", 10)


def synth_rows():
    (one, _), (two, usual), (large, tenfold) = steady(300, 1), steady(600, 2), steady(6000, 2)
    yield versus("A patch of `synth`, by two workers", two, "one worker", one, 1.8)
    yield Row(
        "A patch of `synth`, making 42,000",
        f"{1e3 * large:.2f} ms",
        f"making 4,200: {1e3 * two:.2f} ms",
        f"{large / two - 1:+.0%}",
        "within 15%",
        f"worker {tenfold.worker_mb:.0f} MB against {usual.worker_mb:.0f}",
    )
    usage = million_rows()
    work = "`synth` of 40 patches from 1,000,000 rows"
    yield Row(work, f"{usage.seconds:.0f} s", "", "", "seconds; driver under 1 GB", memory(usage))


def huge_slide():
    model, flags = SCRATCH / "detector", "--mpp 1.333 --downsample 1 2 --sigma 0 --repeats 1"
    run_job("transfer", data_folder() / "pcam", model, *flags.split(), "--overwrite")
    for side in (40_960, 100_000):
        usage = job("predict", model, tissue_pyramid(side), OUT)
        work = f"`predict` on {side:,} x {side:,} px of tissue"
        yield Row(work, f"{usage.seconds:.0f} s", "", "", "flat memory", memory(usage))


def measure():
    yield from synth_rows()
    yield from huge_slide()
