"""Each finished task leaves one part file. Parts are what a killed job resumes from."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from pass_ray.io import storage

_ROW_GROUP_BYTES = 32 << 20


@dataclass
class Part:
    """The rows that one task made, the inputs that it could not use, and its notes."""

    rows: pa.Table = field(default_factory=lambda: pa.table({}))
    rejected: dict[str, str] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)
    records: list[dict[str, Any]] = field(default_factory=list)

    def add_notes(self, other: "Part") -> None:
        self.rejected.update(other.rejected)
        self.counts.update(other.counts)
        self.records += other.records


@dataclass(frozen=True)
class Parts:
    """The part files in `folder`, by task number."""

    folder: str

    def done(self) -> set[int]:
        names = storage.list_files(self.folder, recursive=False)
        return {int(name.removesuffix(".arrow")) for name in names if name.endswith(".arrow")}

    def write(self, number: int, part: Part) -> None:
        notes = json.dumps([part.rejected, part.counts, part.records])
        rows = part.rows.replace_schema_metadata({"notes": notes})
        with (
            storage.writing(self._path(number)) as partial,
            pa.ipc.new_file(partial, rows.schema) as writer,
        ):
            writer.write_table(rows)

    def read(self, number: int) -> Part:
        rows = pa.ipc.open_file(storage.read_bytes(self._path(number))).read_all()
        rejected, counts, records = json.loads(rows.schema.metadata[b"notes"])
        return Part(rows.replace_schema_metadata(), rejected, Counter(counts), records)

    def slice(self, number: int, start: int, length: int) -> pd.DataFrame:
        rows: pd.DataFrame = _last_read(self, number).slice(start, length).to_pandas()
        return rows

    def notes(self) -> Part:
        total = Part()
        for part in self:
            total.add_notes(part)
        return total

    def __iter__(self) -> Iterator[Part]:
        return map(self.read, sorted(self.done()))

    def _tables(self, total: Part, schema: pa.Schema) -> Iterator[pa.Table]:
        """All rows in task order, in tables of a good size, with the notes summed into `total`."""
        pending, size = [schema.empty_table()], 0
        for part in self:
            total.add_notes(part)
            if len(part.rows):
                pending.append(part.rows)
                size += part.rows.nbytes
            if size > _ROW_GROUP_BYTES:
                yield pa.concat_tables(pending)
                pending, size = [schema.empty_table()], 0
        yield pa.concat_tables(pending)

    def gather(self, schema: pa.Schema) -> Part:
        total = Part()
        total.rows = pa.concat_tables(self._tables(total, schema))
        return total

    def merge_into(self, path: str, schema: pa.Schema) -> Part:
        """Stream all rows into one Parquet file, and return the summed notes."""
        total = Part()
        with storage.writing(path) as partial, parquet.ParquetWriter(partial, schema) as writer:
            for table in self._tables(total, schema):
                writer.write_table(table)
        return total

    def _path(self, number: int) -> str:
        return storage.join(self.folder, f"{number:07d}.arrow")


@lru_cache(1)
def _last_read(parts: Parts, number: int) -> pa.Table:
    return parts.read(number).rows
