"""`pass-ray check`: what DATA holds, and what is wrong with it."""

from collections import Counter
from functools import partial

import pandas as pd

from pass_ray.data.manifest import across_splits, find_leaks, read_manifest
from pass_ray.data.patches import pixel_digest, read_rows
from pass_ray.io.rows import places, row_batches
from pass_ray.runtime.actor_pool import map_tasks
from pass_ray.runtime.job_paths import Data, input_data, with_files_located
from pass_ray.runtime.process_state import restoring_process
from pass_ray.runtime.session import connect
from pass_ray.settings import RunOptions
from pass_ray.settings.slides import CheckSettings
from pass_ray.tiling.cohort import cohort_rows, list_cohort
from pass_ray.tiling.discovery import holds_slides
from pass_ray.tiling.findings import Findings, print_counts, print_slides
from pass_ray.tiling.slide_checks import inspect_slide

_ROWS_PER_TASK = 128
_ROWS_HELD = 16  # Their size is not known yet, so few are held at once.


@restoring_process()
def check(
    data: Data,
    options: RunOptions = RunOptions(),
    settings: CheckSettings = CheckSettings(),
) -> Findings:
    """Read all of `data`, print what it holds, and name each fault. Nothing is written.

    Args:
        data: Patches or slides, as any other job takes them.
        options: Where the job runs.
        settings: What the columns mean, and what is known of the slides. If they say anything of
            slides, `data` is taken for slides.

    Returns:
        The faults that were found, and what is known of each slide.

    Raises:
        InputError: The data can't be listed.
        JobError: The machine or the storage failed.
    """
    source = input_data(data)
    about_slides = settings.annotations or settings.labels or settings.slide_mpp
    if about_slides or holds_slides(source, settings):
        findings = _check_slides(source, settings, options)
    else:
        findings = _check_patches(source, settings, options)
    findings.print()
    return findings


def _check_slides(
    source: str | pd.DataFrame, settings: CheckSettings, options: RunOptions
) -> Findings:
    settings = with_files_located(settings)
    entries = list_cohort(source, settings)
    inspect = partial(inspect_slide, settings=settings)
    with connect(options, None, [entry.path for entry in entries]) as session:
        seen = {row["slide"]: row for row in map_tasks(inspect, entries, session, "Opening")}
    slides = [seen[entry.id] for entry in entries]
    print_slides(slides)
    return Findings(
        unreadable={row["path"]: row["reason"] for row in slides if row["reason"]},
        leaks=find_leaks(cohort_rows(entries)),
        slides=slides,
    )


def _check_patches(
    source: str | pd.DataFrame, settings: CheckSettings, options: RunOptions
) -> Findings:
    rows = read_manifest(source, settings)
    print_counts(rows)
    with connect(options, None, rows["path"]) as session:
        seen = pd.concat(map_tasks(_inspect, row_batches(rows, _ROWS_PER_TASK), session, "Reading"))
    rows = rows.assign(place=places(rows), **{name: seen[name] for name in seen})
    readable = rows[rows["reason"] == ""]
    unreadable = rows[rows["reason"] != ""]
    distinct = readable.drop_duplicates("place")
    leaking = across_splits(distinct["digest"], distinct["split"])
    duplicates = distinct[distinct["digest"].isin(leaking)]
    return Findings(
        sizes=Counter(readable["size"]),
        unreadable=dict(zip(unreadable["place"], unreadable["reason"], strict=True)),
        leaks=find_leaks(rows),
        identical=[
            dict(zip(same["place"], same["split"], strict=True))
            for _, same in duplicates.groupby("digest", sort=False)
        ],
    )


def _inspect(rows: pd.DataFrame) -> pd.DataFrame:
    seen = pd.DataFrame("", rows.index, ["digest", "size", "reason"])
    for few in row_batches(rows, _ROWS_HELD):
        read, images, rejected = read_rows(few)
        seen.loc[read.index, "digest"] = list(map(pixel_digest, images))
        seen.loc[read.index, "size"] = [f"{image.shape[1]} x {image.shape[0]}" for image in images]
        seen.loc[few.index, "reason"] = [rejected.get(place, "") for place in places(few)]
    return seen
