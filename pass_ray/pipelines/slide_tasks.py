"""What jobs on slides share: finding a slide's tiles, and dividing them among workers."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd
import pyarrow as pa

from pass_ray.data.job_rows import describe_sources
from pass_ray.io.csv_files import write_csv
from pass_ray.io.images import UnreadableError, encode
from pass_ray.io.names import file_name
from pass_ray.runs.crash_guard import decoding
from pass_ray.runs.fingerprints import Inputs, digest
from pass_ray.runs.shards import Shard, ShardStore
from pass_ray.settings.slides import GridSettings
from pass_ray.tiling.cohort import SlideEntry
from pass_ray.tiling.grid import TILE_SCHEMA, TiledSlide, find_tiles
from pass_ray.tiling.overview import draw_overview

_PIXELS_PER_TASK = 512 * 256 * 256
_MOST_TILES_PER_TASK = 2048


@dataclass(frozen=True)
class TileRange:
    """Consecutive tiles of the slide whose shard has this key."""

    slide: str
    start: int
    length: int

    def rows(self, tiled: ShardStore) -> pd.DataFrame:
        """The tiles' rows, from the store of the slides' shards."""
        return tiled.slice(self.slide, self.start, self.length)


def by_key(entries: list[SlideEntry], inputs: Inputs) -> dict[str, SlideEntry]:
    """A slide's key changes with its file, its annotations, and its row of the table."""
    return {
        digest(entry.path, inputs.key(inputs.rows.iloc[[number]])): entry
        for number, entry in enumerate(entries)
    }


def tile_slide(
    entry: SlideEntry, settings: GridSettings, use_truth: bool = True
) -> tuple[Shard, TiledSlide | None]:
    """A shard of the slide's tiles and its record. A slide that can't be tiled has a record too."""
    record = {
        "slide": entry.id,
        "path": entry.path,
        "label": entry.label,
        "split": entry.split,
        "group": entry.group,
    }
    try:
        with decoding(entry.path):
            found = find_tiles(entry, settings, use_truth=use_truth)
    except UnreadableError as error:
        failed = {**record, "status": "failed", "reason": str(error)}
        return Shard(rejected={entry.path: str(error)}, records=[failed], retry=True), None
    rows = pa.Table.from_pandas(found.tiles, TILE_SCHEMA, preserve_index=False)
    return Shard(rows, {}, Counter(found.tiles["label"].tolist()), [record | found.record]), found


@dataclass
class SlideTiler:
    """`tile_slide`, which also draws the overview, and records what a later job checks."""

    settings: GridSettings
    staging: str

    def __call__(self, entry: SlideEntry) -> Shard:
        sources = describe_sources([entry.path, entry.annotation])
        shard, found = tile_slide(entry, self.settings)
        if found:
            name = f"overviews/{file_name(entry.id)}.overview.jpg"
            shard.records[0].update(overview=name, sources=sources)
            shard.write_file(self.staging, name, encode(draw_overview(entry.id, found), "jpg"))
        return shard


def write_slides_table(path: str, records: list[dict[str, Any]]) -> pd.DataFrame:
    """Write slides.csv from the records of `SlideTiler`, and return its rows."""
    slides = pd.DataFrame(records).drop(columns="sources", errors="ignore").convert_dtypes()
    write_csv(path, slides)
    return slides


def tile_ranges(records: Mapping[str, Mapping[str, Any]], side: int) -> dict[str, TileRange]:
    """Keyed tasks that spread each slide, given by its key and record, over many workers."""
    length = max(1, min(_PIXELS_PER_TASK // side**2, _MOST_TILES_PER_TASK))
    return {
        f"{slide}-{start}": TileRange(slide, start, min(length, record["tiles"] - start))
        for slide, record in records.items()
        for start in range(0, record.get("tiles", 0), length)
    }
