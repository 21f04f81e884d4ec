"""Each finished task leaves one shard, named by its key. A killed job resumes from its shards."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from pass_ray.io import storage
from pass_ray.runs.inventory import checksum

_NOTES = ("rejected", "counts", "records", "files", "retry")
_ROW_GROUP_BYTES = 4 << 20  # A worker that needs one slide's rows decodes little else.


@dataclass
class Shard:
    """What one task made."""

    rows: pa.Table = field(default_factory=lambda: pa.table({}))
    rejected: dict[str, str] = field(default_factory=dict)
    """The reason for each input that it could not use."""
    counts: Counter[str] = field(default_factory=Counter)
    records: list[dict[str, Any]] = field(default_factory=list)
    files: dict[str, int] = field(default_factory=dict)
    """The checksum of each result file that it wrote, by its path from OUT."""
    retry: bool = False
    """Whether it failed in a way that a later run should try again."""
    row_count: int = 0
    """How many rows it has in its store. Only `ShardStore.read_notes` sets this."""

    def write_file(self, staging: str, name: str, content: bytes) -> None:
        """Write a result file, by its path from OUT, and record it."""
        self.write_files(staging, {name: content})

    def write_files(self, staging: str, files: Mapping[str, bytes]) -> None:
        """`write_file` for each name, which object storage takes several at a time."""
        storage.write_many({storage.join(staging, name): files[name] for name in files})
        self.files.update({name: checksum(content) for name, content in files.items()})

    def add_notes(self, other: "Shard") -> None:
        """Take in all of `other` but its rows."""
        self.rejected.update(other.rejected)
        self.counts.update(other.counts)
        self.records += other.records
        self.files.update(other.files)
        self.retry |= other.retry

    def notes(self) -> dict[str, Any]:
        """All but the rows, as JSON can hold it."""
        return {name: getattr(self, name) for name in _NOTES if getattr(self, name)}

    @classmethod
    def from_notes(cls, rows: pa.Table, notes: Mapping[str, Any]) -> "Shard":
        """The inverse of `notes`."""
        return cls(rows, **{**notes, "counts": Counter(notes.get("counts", {}))})


@dataclass(frozen=True)
class ShardStore:
    """The shards in `folder`. Reading them all gives those of `keys`, in that order."""

    folder: str
    keys: Sequence[str] = field(default=(), compare=False)

    def pending(self) -> list[str]:
        """The keys that have no shard yet."""
        present = storage.list_files(self.folder, recursive=False)
        return [key for key in self.keys if f"{key}.arrow" not in present]

    def write(self, key: str, shard: Shard) -> None:
        """Save a shard whole, in place of any that has this key."""
        metadata = {"notes": json.dumps(shard.notes()), "rows": str(len(shard.rows))}
        rows = shard.rows.replace_schema_metadata(metadata)
        with (
            storage.writing(self._path(key)) as partial,
            pa.ipc.new_file(partial, rows.schema) as writer,
        ):
            writer.write_table(rows)

    def read(self, key: str) -> Shard:
        """Raises FileNotFoundError if the key has no shard."""
        rows = pa.ipc.open_file(pa.py_buffer(storage.read_bytes(self._path(key)))).read_all()
        notes = json.loads(rows.schema.metadata[b"notes"])
        return Shard.from_notes(rows.replace_schema_metadata(), notes)

    def read_notes(self, key: str) -> Shard:
        """A shard without its rows, which are not fetched."""
        with storage.open_file(self._path(key)) as file:
            metadata = pa.ipc.open_file(file).schema.metadata
        shard = Shard.from_notes(pa.table({}), json.loads(metadata[b"notes"]))
        shard.row_count = int(metadata[b"rows"])
        return shard

    def slice(self, key: str, start: int, length: int) -> pd.DataFrame:
        """Some of a shard's rows. Consecutive calls for one shard read it once."""
        rows: pd.DataFrame = _last_read(self, key).slice(start, length).to_pandas()
        return rows

    def __iter__(self) -> Iterator[Shard]:
        return storage.read_ahead(self.read, self.keys)

    def items(self) -> Iterator[tuple[str, Shard]]:
        """Each key with its shard."""
        return zip(self.keys, self, strict=True)

    def each_notes(self) -> Iterator[tuple[str, Shard]]:
        """`items`, without the shards' rows."""
        return zip(self.keys, storage.read_ahead(self.read_notes, self.keys), strict=True)

    def notes(self) -> Shard:
        """The sum of all notes, without rows."""
        total = Shard()
        for _, shard in self.each_notes():
            total.add_notes(shard)
        return total

    def gather(self, schema: pa.Schema) -> Shard:
        """All rows and notes, in memory."""
        total = Shard()
        total.rows = pa.concat_tables(self._tables(total, schema))
        return total

    def merge_into(self, path: str, schema: pa.Schema) -> Shard:
        """Stream all rows into one Parquet file, and return the sum of the notes."""
        total = Shard()
        with storage.writing(path) as partial, parquet.ParquetWriter(partial, schema) as writer:
            for table in self._tables(total, schema):
                writer.write_table(table.combine_chunks())
        return total

    def _tables(self, total: Shard, schema: pa.Schema) -> Iterator[pa.Table]:
        """All rows in tables of a good size, with the notes summed into `total`."""
        pending = [schema.empty_table()]
        size = 0
        for shard in self:
            total.add_notes(shard)
            if len(shard.rows):
                pending.append(shard.rows.cast(schema))
                size += shard.rows.nbytes
            if size > _ROW_GROUP_BYTES:
                yield pa.concat_tables(pending)
                pending = [schema.empty_table()]
                size = 0
        yield pa.concat_tables(pending)

    def _path(self, key: str) -> str:
        return storage.join(self.folder, f"{key}.arrow")


def numbered(tasks: Sequence[Any]) -> dict[str, Any]:
    """Keys for tasks that the run's settings and inputs fix in full."""
    return {f"{number:07d}": task for number, task in enumerate(tasks)}


def split_table(path: str, lengths: Sequence[int]) -> Iterator[pa.Table]:
    """The rows of a Parquet file, in consecutive tables of these lengths."""
    with storage.open_file(path) as file:
        source = parquet.ParquetFile(file)
        batches = source.iter_batches()
        held = source.schema_arrow.empty_table()
        for length in lengths:
            while len(held) < length:
                held = pa.concat_tables([held, pa.table(next(batches))])
            yield held.slice(0, length)
            held = held.slice(length)


@lru_cache(1)
def _last_read(store: ShardStore, key: str) -> pa.Table:
    return store.read(key).rows
