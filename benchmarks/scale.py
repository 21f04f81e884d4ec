"""Large inputs, and how time and memory grow."""

import shutil

import numpy as np
import pandas as pd

from benchmarks.harness import SCRATCH, Row, data_folder, run_job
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
    folder, files = (
        SCRATCH / "million",
        sorted(path.name for path in (data_folder() / "pcam/tumor").iterdir()),
    )
    if not (folder / "rows.csv").exists():
        folder.mkdir(exist_ok=True)
        for link in range(1000):
            (folder / str(link)).symlink_to(data_folder() / "pcam/tumor")
        rows = [(f"{link}/{file}", link % 4, link) for link in range(1000) for file in files]
        pd.DataFrame(rows, columns=["path", "label", "group"]).to_csv(
            folder / "rows.csv", index=False
        )
    return job("synth", folder / "rows.csv", OUT, "--per-class", 10)


def measure():
    (one, _), (two, usual), (large, tenfold) = steady(300, 1), steady(600, 2), steady(6000, 2)
    yield Row(
        "`synth`, two workers against one",
        f"{1e3 * two:.2f} ms a patch",
        f"{1e3 * one:.2f} ms",
        f"{one / two:.2f}x",
        "1.8x",
    )
    memory = f"worker {tenfold.worker_mb:.0f} MB against {usual.worker_mb:.0f}"
    yield Row(
        "`synth`, 42,000 patches against 4,200",
        f"{1e3 * large:.2f} ms a patch",
        f"{1e3 * two:.2f} ms",
        f"{large / two - 1:+.0%}",
        "within 15%",
        memory,
    )
    usage = million_rows()
    yield Row(
        "`synth` on a manifest of 1,000,000 rows",
        f"{usage.seconds:.0f} s in all",
        "",
        f"driver {usage.driver_mb:.0f} MB",
        "1 GB",
        f"worker {usage.worker_mb:.0f} MB",
    )
    model = SCRATCH / "detector"
    run_job(
        "transfer",
        data_folder() / "pcam",
        model,
        "--mpp",
        1.333,
        "--downsample",
        1,
        2,
        "--sigma",
        0,
        "--repeats",
        1,
        "--overwrite",
    )
    small, huge = (
        job("predict", model, tissue_pyramid(side), OUT, "--downsample", 2)
        for side in (40_960, 100_000)
    )
    memory = f"worker {huge.worker_mb:.0f} MB, driver {huge.driver_mb:.0f} MB"
    yield Row(
        "`predict`, 100,000 px slide against 40,960",
        f"{huge.seconds:.0f} s",
        f"{small.seconds:.0f} s",
        memory,
        "flat memory",
        f"the smaller: worker {small.worker_mb:.0f} MB, driver {small.driver_mb:.0f} MB",
    )
