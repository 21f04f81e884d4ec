"""`pass-ray check`: what DATA holds, and what is wrong with it."""

from collections import Counter

import pandas as pd

from pass_ray.io import storage
from pass_ray.io.manifest import across_splits, find_leaks, read_manifest
from pass_ray.io.patches import pixel_digest, read_rows
from pass_ray.io.rows import places, row_batches
from pass_ray.pipelines.pool import map_tasks
from pass_ray.pipelines.runtime import connect
from pass_ray.pipelines.submission import input_path
from pass_ray.reports.findings import Findings, print_counts
from pass_ray.settings import RunOptions


def check(data: storage.PathLike, options: RunOptions = RunOptions()) -> Findings:
    """Print counts by split, class and group. Read every patch, and name each fault."""
    rows = read_manifest(input_path(data))
    print_counts(rows)
    with connect(options, None, rows["path"]) as session:
        seen = pd.concat(map_tasks(_inspect, row_batches(rows, 128), session, "Reading"))
    rows = rows.assign(place=places(rows), **{name: seen[name] for name in seen})
    readable, unreadable = rows[rows["reason"] == ""], rows[rows["reason"] != ""]
    distinct = readable.drop_duplicates("place")
    twins = distinct[distinct["digest"].isin(across_splits(distinct["digest"], distinct["split"]))]
    findings = Findings(
        sizes=Counter(readable["size"]),
        unreadable=dict(zip(unreadable["place"], unreadable["reason"], strict=True)),
        leaks=find_leaks(rows),
        identical=[
            dict(zip(same["place"], same["split"], strict=True))
            for _, same in twins.groupby("digest", sort=False)
        ],
    )
    findings.print()
    return findings


def _inspect(rows: pd.DataFrame) -> pd.DataFrame:
    seen = pd.DataFrame("", rows.index, ["digest", "size", "reason"])
    for few in row_batches(rows, 16):  # Their size is not known yet, so few are held at once.
        read, images, rejected = read_rows(few)
        seen.loc[read.index, "digest"] = list(map(pixel_digest, images))
        seen.loc[read.index, "size"] = [f"{image.shape[1]} x {image.shape[0]}" for image in images]
        seen.loc[few.index, "reason"] = [rejected.get(place, "") for place in places(few)]
    return seen
