"""Joining the shards of a slide's batches into its one file of features."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from pass_ray.data.feature_store import View, write_features
from pass_ray.io import storage
from pass_ray.runs.shards import Shard, ShardStore

_ROW_GROUP_BYTES = 32 << 20


def join_batches(
    batches: ShardStore, views: Sequence[View], schema: pa.Schema, folder: str, name: str
) -> Shard:
    """Write the file `name` in `folder`, unless no row could be read. Its bytes do not depend on
    how the rows were batched. The result has the rows, without their vectors, and one record.
    """
    total = Shard()
    rows = [schema.empty_table()]

    def tables() -> Iterator[pa.Table]:
        for shard in batches:
            total.add_notes(shard)
            if len(shard.rows):
                # A copy, since a selection would keep the vectors' buffer alive.
                rows.append(shard.rows.select(schema.names).take(np.arange(len(shard.rows))))
                yield shard.rows

    groups = (
        (table.select(schema.names), {view: table[repr(view)] for view in views})
        for table in _row_groups(tables(), views)
    )
    checksum = write_features(storage.join(folder, name), groups)
    if checksum is not None:
        total.files[name] = checksum
        seconds = np.median([record["seconds"] for record in total.records], axis=0)
        total.records = [total.records[0] | {"seconds": seconds.tolist()}]
    total.rows = pa.concat_tables(rows)
    return total


def _row_groups(tables: Iterator[pa.Table], views: Sequence[View]) -> Iterator[pa.Table]:
    held = next(tables, None)
    if held is None:
        return
    row_bytes = sum(4 * held[repr(view)].type.list_size for view in views)
    length = max(_ROW_GROUP_BYTES // row_bytes, 1)
    while len(held):
        while len(held) <= length and (table := next(tables, None)) is not None:
            held = pa.concat_tables([held, table])
        yield held.slice(0, length)
        held = held.slice(min(length, len(held)))
