"""Features in Parquet: a file for each task, with a row group for each view."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from pass_ray.io import storage

FEATURE_FILES = "part-" + "[0-9]" * 7 + ".parquet"
_ROW_COLUMNS = ("id", "label", "split", "group")


def write_features(
    folder: str,
    task: int,
    rows: pd.DataFrame,
    by_view: Mapping[tuple[int, float, bool], np.ndarray],
) -> None:
    known = {name: pa.array(rows[name].tolist(), pa.string()) for name in _ROW_COLUMNS}
    tables = []
    for (downsample, sigma, denoised), features in by_view.items():
        view = {"downsample": downsample, "sigma": float(sigma), "denoised": denoised}
        vectors = pa.FixedSizeListArray.from_arrays(features.ravel(), features.shape[1])
        columns = {name: np.full(len(rows), value) for name, value in view.items()}
        tables.append(pa.table({**known, **columns, "features": vectors}))
    path = storage.join(folder, f"part-{task:07d}.parquet")
    with (
        storage.writing(path) as partial,
        parquet.ParquetWriter(partial, tables[0].schema, use_dictionary=False) as writer,
    ):
        for table in tables:
            writer.write_table(table)


def read_view(folder: str, view: int, rows: int) -> np.ndarray:
    """(rows, D) features of the view with this number, in task order."""
    features, start = np.empty((0, 0), np.float32), 0
    for name in storage.list_files(folder):
        if name.endswith(".parquet"):
            with storage.open_file(storage.join(folder, name)) as file:
                vectors = (
                    parquet.ParquetFile(file).read_row_group(view, ["features"])[0].combine_chunks()
                )
            block = vectors.flatten().to_numpy().reshape(len(vectors), -1)
            if not start:
                features = np.empty((rows, block.shape[1]), np.float32)
            features[start : start + len(block)] = block
            start += len(block)
    if start != rows:
        raise OSError(f"{folder} holds {start} rows of features, not {rows}")
    return features
