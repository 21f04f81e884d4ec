"""A manifest of tiles with a row for each slide, so that no process holds every tile's row."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute, parquet

from pass_ray.data.groups import find_groups
from pass_ray.data.job_rows import job_output, locate_sources
from pass_ray.data.manifest import refuse_leaks
from pass_ray.io import storage
from pass_ray.io.rows import TEXT_COLUMNS
from pass_ray.runs.fingerprints import digest
from pass_ray.runs.inventory import Inventory
from pass_ray.runs.record import MANIFEST_FILE, Record, read_record
from pass_ray.settings.data import DataSettings

INDEX_ENTRY = "index_entry"
"""In the record of a shard of `features`: what `index_entry` gave for its rows."""


@dataclass(frozen=True)
class ManifestRange:
    """Consecutive tiles of one slide. It is small enough to send to a worker, which reads them."""

    manifest: str
    version: str
    """Differs for each manifest that has been at that path."""
    start: int
    length: int
    slide: str
    path: str
    """Where the slide is now."""
    group: str

    def rows(self, positions: np.ndarray | None = None) -> pd.DataFrame:
        """The rows that `load_manifest` would give, index and all, or those at `positions`."""
        table = _read_range(self.manifest, self.version, self.start, self.length)
        index = np.arange(self.start, self.start + self.length)
        if positions is not None:
            table = table.take(positions)
            index = index[positions]
        rows: pd.DataFrame = table.to_pandas(ignore_metadata=True).set_axis(index)
        return rows.assign(path=self.path, group=self.group)

    def split(self, size: int) -> list["ManifestRange"]:
        """The same tiles, in ranges of at most `size`."""
        end = self.start + self.length
        return [
            replace(self, start=start, length=min(size, end - start))
            for start in range(self.start, end, size)
        ]


@dataclass(frozen=True)
class TileIndex:
    """The slides that have tiles in a manifest, in its order."""

    slides: pd.DataFrame
    """The manifest's text columns, `slide`, `tiles`, and `details`, which changes when the slide's
    tiles do. `label` is the slide's own. These rows suit `Inputs`."""
    ranges: Sequence[ManifestRange]
    """All the tiles of each slide."""
    counts: pd.DataFrame
    """How many tiles each slide has with each label. The labels, "" too, are the columns."""

    def __iter__(self) -> Iterator[pd.DataFrame]:
        """Each slide's rows in turn."""
        return (tiles.rows() for tiles in self.ranges)

    def sample(self, most: Mapping[str, int], rng: np.random.Generator) -> pd.DataFrame:
        """Rows drawn evenly from all tiles: `most[split]` of each label, at most, in each split.

        A split that `most` does not name gives no rows. The rows keep the manifest's order.
        """
        quotas = self.counts * 0
        for split, limit in sorted(most.items()):
            members = self.slides["split"] == split
            for label, counts in self.counts[members].items():
                if total := int(counts.sum()):
                    drawn = rng.multivariate_hypergeometric(counts.to_numpy(), min(limit, total))
                    quotas.loc[members, label] = drawn
        samples = [self.ranges[0].rows(np.empty(0, int))]
        for tiles, (_, quota) in zip(self.ranges, quotas.iterrows(), strict=True):
            if quota.any():
                table = _read_range(tiles.manifest, tiles.version, tiles.start, tiles.length)
                labels = table["label"].to_pandas()
                chosen = [
                    rng.choice(np.flatnonzero(labels == label), count, replace=False)
                    for label, count in quota[quota > 0].items()
                ]
                samples.append(tiles.rows(np.sort(np.concatenate(chosen))))
        return pd.concat(samples)


def read_tile_index(
    data: str | pd.DataFrame, settings: DataSettings = DataSettings()
) -> TileIndex | None:
    """The index of DATA, if that is the OUT of `tile` or `features` and holds only boxes.

    A manifest that the user has edited, or that has no rows, has no index: use `load_manifest`.

    Raises:
        InputError: A slide or an annotation has changed since, or a group is in two splits.
    """
    out = job_output(data) if isinstance(data, str) else None
    record = read_record(out) if out else None
    if not (out and record and record["finished"] and record["format_version"] > 1):
        return None
    shards = {key: notes for key, notes in record["shards"].items() if notes["rows"]}
    entries = list(filter(None, (_recorded_entry(record, notes) for notes in shards.values())))
    if not entries or len(entries) < len(shards):
        return None
    if not Inventory(out, record["files"]).is_intact(MANIFEST_FILE):
        return None
    moved = locate_sources(out, record)
    slides = pd.DataFrame(entries)
    slides = slides.assign(id=slides["slide"])[[*TEXT_COLUMNS, "slide", "tiles"]]
    slides["path"] = [moved.get(path, path) for path in slides["path"]]
    slides["details"] = [digest(key, record["settings"]) for key in shards]
    if settings.group_pattern:
        slides["group"] = find_groups(slides, settings)
    refuse_leaks(slides)
    manifest = storage.join(out, MANIFEST_FILE)
    version = record["files"][MANIFEST_FILE]
    starts = slides["tiles"].cumsum() - slides["tiles"]
    ranges = [
        ManifestRange(manifest, version, start, row["tiles"], row["id"], row["path"], row["group"])
        for start, row in zip(starts, slides.to_dict("records"), strict=True)
    ]
    counts = pd.DataFrame([entry["counts"] for entry in entries]).fillna(0).astype(int)
    return TileIndex(slides, ranges, counts.sort_index(axis=1))


def index_entry(rows: pa.Table) -> dict[str, Any] | None:
    """What an index holds of these rows. None unless they are boxes of one slide and split."""
    shared = ["slide", "path", "split", "group", "slide_label"]
    if {*shared, "box_size"} - set(rows.column_names) or rows["box_size"].null_count:
        return None
    distinct = rows.group_by(shared).aggregate([]).to_pylist()
    if len(distinct) != 1 or not distinct[0]["slide"]:
        return None
    entry: dict[str, Any] = distinct[0]
    entry["label"] = entry.pop("slide_label")
    counted = compute.value_counts(rows["label"]).to_pylist()
    return entry | {"tiles": len(rows), "counts": {at["values"]: at["counts"] for at in counted}}


def _recorded_entry(record: Record, notes: Mapping[str, Any]) -> dict[str, Any] | None:
    if record["job"] == "tile" and not record["settings"]["export"]:
        return {**notes["records"][0], "counts": notes["counts"]}
    return notes["records"][0].get(INDEX_ENTRY) if record["job"] == "features" else None


def _read_range(manifest: str, version: str, start: int, length: int) -> pa.Table:
    _, starts = _footer(manifest, version)
    first, last = np.searchsorted(starts, (start, start + length - 1), "right") - 1
    groups = [_row_group(manifest, version, number) for number in range(first, last + 1)]
    return pa.concat_tables(groups).slice(start - starts[first], length)


@lru_cache(2)
def _footer(manifest: str, version: str) -> tuple[parquet.FileMetaData, np.ndarray]:
    """A Parquet file's metadata, and the number of each row group's first row."""
    with storage.open_file(manifest) as file:
        metadata = parquet.read_metadata(file)
    lengths = [metadata.row_group(number).num_rows for number in range(metadata.num_row_groups)]
    return metadata, np.cumsum([0, *lengths[:-1]])


@lru_cache(2)
def _row_group(manifest: str, version: str, number: int) -> pa.Table:
    metadata, _ = _footer(manifest, version)
    with storage.open_file(manifest) as file:
        return parquet.ParquetFile(file, metadata=metadata, pre_buffer=True).read_row_group(number)
