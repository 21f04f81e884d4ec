"""`pass-ray tile`: slides become a manifest of labelled boxes that every other job reads."""

from collections import Counter
from dataclasses import dataclass

import pyarrow as pa

from pass_ray.data.job_rows import describe_sources
from pass_ray.data.patches import read_rows
from pass_ray.io import storage
from pass_ray.io.images import encode, encoded_bytes
from pass_ray.io.names import file_name
from pass_ray.messages import counted, tally
from pass_ray.pipelines.slide_stages import complete_tiles
from pass_ray.pipelines.slide_tasks import (
    SlideTiler,
    TileRange,
    by_key,
    write_slides_table,
)
from pass_ray.runs.fingerprints import Inputs
from pass_ray.runs.record import MANIFEST_FILE
from pass_ray.runs.run_folder import Result, Run
from pass_ray.runs.run_rules import open_run
from pass_ray.runs.shards import Shard, ShardStore
from pass_ray.runtime.actor_pool import complete_shards
from pass_ray.runtime.estimates import require_disk
from pass_ray.runtime.job_paths import (
    Data,
    input_data,
    output_path,
    paths_of,
    with_files_located,
)
from pass_ray.runtime.process_state import restoring_process
from pass_ray.runtime.session import Session, connect
from pass_ray.settings import RunOptions, TileSettings
from pass_ray.tiling.cohort import SlideEntry, read_cohort
from pass_ray.tiling.grid import SLIDES_FILE, TILE_SCHEMA
from pass_ray.tiling.tile_labels import outline_notes

_EXPORTED_SCHEMA = TILE_SCHEMA.remove(TILE_SCHEMA.get_field_index("box_size"))


@restoring_process()
def tile(
    slides: Data,
    out: storage.PathLike,
    settings: TileSettings = TileSettings(),
    options: RunOptions = RunOptions(),
) -> Result:
    """Find the tissue in slides, and label it tile by tile.

    Args:
        slides: A slide, a folder of slides, or a table or DataFrame that lists them.
        out: The folder for the manifest, slides.csv and overviews. If it holds a run of the same
            slides and settings, only the slides that are new or have changed are tiled.
        settings: The tiles' scale and size, and where their labels come from.
        options: Where the job runs.

    Returns:
        OUT's path, counts of the tiles and slides, and how many inputs were rejected.

    Raises:
        InputError: The settings or the input are wrong. OUT is left as it was.
        JobError: The machine or the storage failed. The same call resumes.
    """
    settings = with_files_located(settings)
    slides = input_data(slides)
    entries = read_cohort(slides, settings)
    named = [*paths_of(slides), settings.annotations, settings.labels]
    inputs = Inputs.of_slides(named, entries)
    outputs = [MANIFEST_FILE, SLIDES_FILE]
    with open_run(
        output_path(out), "tile", settings, inputs, outputs, options.overwrite, incremental=True
    ) as run:
        if run.finished:
            return run.report(SLIDES_FILE)
        tables = [path for path in paths_of(slides) if not storage.is_folder(path)]
        run.record["sources"] = describe_sources([*tables, settings.annotations, settings.labels])
        tasks = by_key(entries, inputs)
        results = run.result_shards(list(tasks), MANIFEST_FILE)
        if pending := results.pending():
            with connect(options, run, [tasks[key].path for key in pending]) as session:
                if settings.export:
                    _tile_and_export(run, tasks, results, settings, session)
                else:
                    tiler = SlideTiler(settings, run.staging)
                    complete_shards(tiler, tasks, results, session, "Finding tissue")
        schema = _EXPORTED_SCHEMA if settings.export else TILE_SCHEMA
        _finish(run, results.merge_into(run.path(MANIFEST_FILE), schema))
        return run.report(SLIDES_FILE)


@dataclass
class _TileExporter:
    tiled: ShardStore
    staging: str
    file_format: str

    def __call__(self, tiles: TileRange) -> Shard:
        rows, images, rejected = read_rows(tiles.rows(self.tiled))
        names = [
            f"images/{file_name(label or 'unlabelled')}/"
            f"{file_name(slide)}_x{x}_y{y}.{self.file_format}"
            for label, slide, x, y in rows[["label", "slide", "x", "y"]].itertuples(index=False)
        ]
        table = pa.Table.from_pandas(
            rows.assign(path=names), _EXPORTED_SCHEMA, preserve_index=False
        )
        shard = Shard(table, rejected, Counter(rows["label"]))
        contents = (encode(image, self.file_format) for image in images)
        shard.write_files(self.staging, dict(zip(names, contents, strict=True)))
        return shard


def _tile_and_export(
    run: Run,
    slides: dict[str, SlideEntry],
    results: ShardStore,
    settings: TileSettings,
    session: Session,
) -> None:
    """Write the images of each slide that `results` lacks, and then its shard."""
    tiled = run.shards("tiled", results.pending())
    exported = complete_tiles(
        SlideTiler(settings, run.staging),
        _TileExporter(ShardStore(tiled.folder), run.staging, str(settings.export)),
        slides,
        tiled,
        run.shards("exported", []).folder,
        settings.tile_size,
        session,
        "Exporting",
        before_work=lambda tiles: require_disk(
            run.out,
            encoded_bytes(tiles * settings.tile_size**2, str(settings.export)),
            f"The images of {counted(tiles, 'tile')}",
            "Leave --export out, since other jobs read the slides, or give --max-per-class.",
        ),
    )
    for key, found in tiled.each_notes():
        shard = exported[key].gather(_EXPORTED_SCHEMA)
        found.counts.clear()  # The tiles that were written count, and not those that were found.
        shard.add_notes(found)
        results.write(key, shard)


def _finish(run: Run, found: Shard) -> None:
    slides = write_slides_table(run.path(SLIDES_FILE), found.records)
    classes = dict(sorted(found.counts.items()))
    statuses = Counter(slides["status"])
    readers = {record["slide"]: record["reader"] for record in found.records if "reader" in record}
    counts = {
        "tiles": sum(classes.values()),
        "classes": classes,
        "slides": statuses,
        "readers": readers,
        "damaged_tiles": len(found.rejected) - statuses["failed"],
    }
    named = tally({name or "unlabelled": count for name, count in classes.items()})
    lines = [f"Tiles: {named or 'none'}.", f"Slides: {tally(statuses)}."]
    if centred := sum(record.get("centred_tiles", 0) for record in found.records):
        lines.append(f"Added {counted(centred, 'tumour tile')} off the grid, centred on lesions.")
    run.finish(counts, found.rejected, "\n".join([*lines, *outline_notes(found.records)]))
