"""predictions.parquet: a row for each patch, with a probability for each of the model's classes."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from pass_ray.io import storage

PREDICTIONS_FILE = "predictions.parquet"
PREDICTION_SCHEMA = pa.schema(
    [
        *((name, pa.string()) for name in ("id", "split", "group", "label", "predicted")),
        ("probabilities", pa.list_(pa.float32())),
    ]
)
FOLD_SCHEMA = PREDICTION_SCHEMA.append(pa.field("fold", pa.int32()))


def prediction_table(
    rows: pd.DataFrame,
    probabilities: np.ndarray,
    classes: Sequence[str],
    schema: pa.Schema = PREDICTION_SCHEMA,
) -> pa.Table:
    """Any further columns of `schema` come from `rows`."""
    made = {
        "predicted": pa.array(classes).take(probabilities.argmax(1)),
        "probabilities": list_column(probabilities),
    }
    columns = [made[name] if name in made else pa.array(rows[name]) for name in schema.names]
    return pa.table(columns, schema.names).cast(schema)


def write_predictions(path: str, table: pa.Table) -> None:
    with storage.writing(path) as partial:
        parquet.write_table(table, partial)


def read_predictions(path: str, columns: Sequence[str], where: Any = None) -> pa.Table:
    with storage.open_file(path) as file:
        return parquet.read_table(file, columns=[*columns, "probabilities"], filters=where)


def prediction_batches(path: str, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
    """Some columns of every row, in bounded memory."""
    with storage.open_file(path) as file:
        yield from parquet.ParquetFile(file).iter_batches(columns=list(columns))


def probabilities_of(table: pa.Table) -> np.ndarray:
    return matrix_of(table["probabilities"])


def list_column(matrix: np.ndarray) -> pa.Array:
    """A list of float32 for each row."""
    offsets = np.arange(len(matrix) + 1, dtype=np.int32) * np.int32(matrix.shape[1])
    return pa.ListArray.from_arrays(offsets, matrix.astype(np.float32).ravel())


def matrix_of(column: pa.ChunkedArray) -> np.ndarray:
    """The inverse of `list_column`."""
    values = column.combine_chunks().flatten().to_numpy()
    return values.reshape(len(column), -1 if len(column) else 0)
