"""`pass-ray tile`: slides become a manifest of labelled boxes that every other job reads."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import pandas as pd
import pyarrow as pa

from pass_ray.io import storage
from pass_ray.io.cohort import SlideEntry, read_cohort
from pass_ray.io.crashes import decoding
from pass_ray.io.fingerprints import cohort_fingerprint
from pass_ray.io.images import UnreadableError, encode
from pass_ray.io.names import file_name
from pass_ray.io.parts import Part, Parts
from pass_ray.io.patches import read_rows
from pass_ray.io.run import MANIFEST_FILE, Result, Run, open_run
from pass_ray.io.tables import write_csv
from pass_ray.io.tiling import SLIDES_FILE, TILE_SCHEMA, Survey, survey
from pass_ray.messages import counted, tally
from pass_ray.pipelines.pool import complete_parts
from pass_ray.pipelines.runtime import connect
from pass_ray.pipelines.submission import input_path, output_path
from pass_ray.reports.overview import draw_overview
from pass_ray.settings import RunOptions
from pass_ray.settings.slides import SlideSettings, TileSettings

_EXPORTED_SCHEMA = TILE_SCHEMA.remove(TILE_SCHEMA.get_field_index("box_size"))
_PIXELS_PER_TASK = 512 * 256 * 256
Settings = TypeVar("Settings", bound=SlideSettings)


def tile(
    slides: storage.PathLike,
    out: storage.PathLike,
    settings: TileSettings = TileSettings(),
    options: RunOptions = RunOptions(),
) -> Result:
    """Find the tissue in a slide, a folder or a table of slides, and label it tile by tile."""
    settings = with_absolute_paths(settings)
    entries = read_cohort(input_path(slides), settings)
    inputs = cohort_fingerprint(entries)
    outputs = [MANIFEST_FILE, SLIDES_FILE, "overviews/*.overview.jpg"]
    if settings.export:
        outputs.append(f"images/*/*_x[0-9]*_y*[0-9].{settings.export}")
    with open_run(output_path(out), "tile", settings, inputs, outputs, options.overwrite) as run:
        if not run.finished:
            with connect(options, run, [entry.path for entry in entries]) as session:
                surveyor, folder = _Overviewer(settings, run.out), storage.join(run.work, "slides")
                surveys = complete_parts(surveyor, entries, folder, session, "Finding tissue")
                if settings.export:
                    exporter = _Exporter(surveys, run.out, settings.export)
                    found = surveys.notes()
                    tasks = slices(found.records, settings.tile_size)
                    exported = complete_parts(
                        exporter, tasks, storage.join(run.work, "tiles"), session, "Exporting"
                    )
            if settings.export:
                made = exported.merge_into(run.path(MANIFEST_FILE), _EXPORTED_SCHEMA)
                _conclude(run, found, made)
            else:
                found = surveys.merge_into(run.path(MANIFEST_FILE), TILE_SCHEMA)
                _conclude(run, found, Part())
        return run.report(SLIDES_FILE)


def with_absolute_paths(settings: Settings) -> Settings:
    given = {name: getattr(settings, name) for name in ("annotations", "labels")}
    paths: dict[str, Any] = {name: input_path(path) for name, path in given.items() if path}
    return replace(settings, **paths)


def surveyed(entry: SlideEntry, settings: TileSettings) -> tuple[Part, Survey | None]:
    """A slide's tiles and its record. A slide that can't be tiled has a record too."""
    record = {
        "slide": entry.id,
        "path": entry.path,
        "label": entry.label,
        "split": entry.split,
        "group": entry.group,
    }
    try:
        with decoding(entry.path):
            found = survey(entry, settings)
    except UnreadableError as error:
        failed = {**record, "status": "failed", "reason": str(error)}
        return Part(rejected={entry.path: str(error)}, records=[failed]), None
    rows = pa.Table.from_pandas(found.tiles, TILE_SCHEMA, preserve_index=False)
    return Part(rows, {}, Counter(found.tiles["label"]), [record | found.record]), found


def slices(records: list[dict[str, Any]], tile_size: int) -> list[tuple[int, int, int]]:
    """(slide's number, first row, rows), so that one large slide is spread over many workers."""
    size = max(1, min(_PIXELS_PER_TASK // tile_size**2, 2048))
    counts = [record.get("tiles", 0) for record in records]
    return [
        (number, start, size)
        for number, count in enumerate(counts)
        for start in range(0, count, size)
    ]


@dataclass
class _Overviewer:
    settings: TileSettings
    out: str

    def __call__(self, entry: SlideEntry) -> Part:
        part, found = surveyed(entry, self.settings)
        if found:
            part.records[0]["overview"] = name = f"overviews/{file_name(entry.id)}.overview.jpg"
            storage.write_bytes(
                storage.join(self.out, name), encode(draw_overview(entry.id, found), "jpg")
            )
        return part


@dataclass
class _Exporter:
    surveys: Parts
    out: str
    file_format: str

    def __call__(self, task: tuple[int, int, int]) -> Part:
        rows, images, rejected = read_rows(self.surveys.slice(*task))
        names = [
            f"images/{file_name(label or 'unlabelled')}/"
            f"{file_name(slide)}_x{x}_y{y}.{self.file_format}"
            for label, slide, x, y in rows[["label", "slide", "x", "y"]].itertuples(index=False)
        ]
        for name, image in zip(names, images, strict=True):
            storage.write_bytes(storage.join(self.out, name), encode(image, self.file_format))
        table = pa.Table.from_pandas(
            rows.assign(path=names), _EXPORTED_SCHEMA, preserve_index=False
        )
        return Part(table, rejected, Counter(rows["label"]))


def _conclude(run: Run, found: Part, exported: Part) -> None:
    slides = pd.DataFrame(found.records).convert_dtypes()
    write_csv(run.path(SLIDES_FILE), slides)
    classes = dict(sorted((exported.counts or found.counts).items()))
    statuses = Counter(slides["status"])
    readers = {record["slide"]: record["reader"] for record in found.records if "reader" in record}
    counts = {
        "tiles": sum(classes.values()),
        "classes": classes,
        "slides": statuses,
        "readers": readers,
    }
    named = tally({name or "unlabelled": count for name, count in classes.items()})
    summary = f"Tiles: {named or 'none'}.\nSlides: {tally(statuses)}."
    if strays := sum(record.get("strays", 0) for record in found.records):
        summary += f" Ignored {counted(strays, 'stray annotation')} with no area."
    run.finish(
        {**counts, "damaged_tiles": len(exported.rejected)},
        found.rejected | exported.rejected,
        summary,
    )
