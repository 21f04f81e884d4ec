"""Features in Parquet: a file for each task, with a row for each patch and view."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import dataset, parquet

from pass_ray.io import storage

_ROW_COLUMNS = ("id", "label", "split", "group")


class View(NamedTuple):
    """One way of seeing a patch: this many times smaller, with this noise, and denoised or not."""

    downsample: int
    sigma: float = 0.0
    denoised: bool = False


def encode_features(rows: pd.DataFrame, by_view: Mapping[View, np.ndarray]) -> bytes:
    """A Parquet file with a row group for each view, so that one view can be read alone."""
    known = {name: pa.array(rows[name].tolist(), pa.string()) for name in _ROW_COLUMNS}
    tables = []
    for view, features in by_view.items():
        named = view._replace(sigma=float(view.sigma))._asdict()
        columns = {name: np.full(len(rows), value) for name, value in named.items()}
        vectors = pa.FixedSizeListArray.from_arrays(features.ravel(), features.shape[1])
        tables.append(pa.table({**known, **columns, "features": vectors}))
    content = pa.BufferOutputStream()
    with parquet.ParquetWriter(content, tables[0].schema, use_dictionary=False) as writer:
        for table in tables:
            writer.write_table(table)
    return bytes(content.getvalue().to_pybytes())


def read_view(files: Sequence[str], view: View, rows: int) -> np.ndarray:
    """The (rows, D) features of one view, in the order of `files`."""
    system = storage.locate(files[0])[0]
    stored = dataset.dataset([storage.locate(path)[1] for path in files], filesystem=system)
    wanted = parquet.filters_to_expression([(name, "=", at) for name, at in view._asdict().items()])
    features = np.empty((rows, stored.schema.field("features").type.list_size), np.float32)
    start = 0
    for batch in stored.to_batches(["features"], wanted, batch_readahead=2, use_threads=False):
        block = batch["features"].flatten().to_numpy().reshape(len(batch), features.shape[1])
        features[start : start + len(block)] = block
        start += len(block)
    if start != rows:
        raise OSError(f"{storage.parent(files[0])} holds {start} rows of features, not {rows}")
    return features
