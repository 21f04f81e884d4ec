"""Features in Parquet: a file for each slide, with a row for each patch and view."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import dataset, parquet

from pass_ray.io import storage
from pass_ray.io.names import file_name
from pass_ray.messages import counted, name_some
from pass_ray.runs.inventory import file_checksum

FEATURES_FOLDER = "features"
FEATURES_COLUMN = "features"


class View(NamedTuple):
    """One way of seeing a patch: this many times smaller, with this noise, and denoised or not."""

    downsample: int
    sigma: float = 0.0
    denoised: bool = False

    def __str__(self) -> str:
        return f"downsample {self.downsample}, σ {self.sigma:g}" + ", denoised" * self.denoised


def slide_file(slide: str) -> str:
    """The path from OUT. The prefix is for Parquet's readers, which skip a name like _a."""
    return f"{FEATURES_FOLDER}/slide-{file_name(slide)}.parquet"


def part_file(number: int) -> str:
    """The path from OUT of a file of patches that come from no known slide."""
    return f"{FEATURES_FOLDER}/part-{number:07d}.parquet"


def vector_array(features: np.ndarray) -> pa.FixedSizeListArray:
    return pa.FixedSizeListArray.from_arrays(features.ravel(), features.shape[1])


def vector_matrix(column: pa.ChunkedArray | pa.Array) -> np.ndarray:
    """The (N, D) values of a column that `vector_array` made."""
    whole = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    values = whole.flatten().to_numpy()
    return values.reshape(len(column), column.type.list_size)


def write_features(
    path: str, batches: Iterable[tuple[pa.Table, Mapping[View, pa.ChunkedArray]]]
) -> int | None:
    """Write batches of rows and their vectors. A row group holds one view, to be read alone.

    Returns the file's checksum or, if there was no batch and so no file is written, None.
    """
    tables = (
        _with_view(rows, view, vectors)
        for rows, by_view in batches
        for view, vectors in by_view.items()
    )
    first = next(tables, None)
    if first is None:
        return None
    described = [name for name in first.column_names if name != FEATURES_COLUMN]
    with storage.writing(path) as partial:
        with parquet.ParquetWriter(
            partial, first.schema, use_dictionary=described, write_statistics=described
        ) as writer:
            writer.write_table(first)
            for table in tables:
                writer.write_table(table)
        return file_checksum(partial)  # Before any upload, so that it is not fetched back.


def _with_view(rows: pa.Table, view: View, vectors: pa.ChunkedArray) -> pa.Table:
    for name, value in view._replace(sigma=float(view.sigma))._asdict().items():
        rows = rows.append_column(name, pa.array(np.full(len(rows), value)))
    return rows.append_column(FEATURES_COLUMN, vectors).combine_chunks()


def open_files(files: Sequence[str]) -> dataset.Dataset:
    """`files`, which are all on one disk or in one bucket, as one table."""
    system = storage.locate(files[0])[0]
    return dataset.dataset([storage.locate(path)[1] for path in files], filesystem=system)


def is_view(view: View) -> dataset.Expression:
    return parquet.filters_to_expression([(name, "=", at) for name, at in view._asdict().items()])


def read_view(files: Sequence[str], view: View, ids: Iterable[str]) -> np.ndarray:
    """The features of some patches in one view. Memory holds the result and one row group.

    Args:
        files: Where to look. They may be on several disks and buckets.
        view: Which of each patch's vectors to read.
        ids: The patches, in any order, with or without repeats.

    Returns:
        A (len(ids), D) float32 array, in the order of `ids`.

    Raises:
        OSError: If no file holds that view of one of the patches.
    """
    order, wanted = pd.Index(ids, dtype="str").factorize()
    width = open_files(files[:1]).schema.field(FEATURES_COLUMN).type.list_size
    features = np.empty((len(wanted), width), np.float32)
    found = np.zeros(len(wanted), bool)
    for row_group in _row_groups(files, view):
        if found.all():
            break
        stored = row_group.to_table(columns=["id"], use_threads=False)["id"]
        places = wanted.get_indexer(pd.Index(stored.to_pandas()))
        useful = places >= 0
        useful[useful] = ~found[places[useful]]  # An earlier file outranks a later one.
        if useful.any():
            vectors = row_group.to_table(columns=[FEATURES_COLUMN], use_threads=False)
            features[places[useful]] = vector_matrix(vectors[FEATURES_COLUMN])[useful]
            found[places[useful]] = True
    if not found.all():
        raise OSError(
            f"{storage.parent(files[0])} lacks the features ({view}) of "
            f"{counted((~found).sum(), 'patch')}: {name_some(wanted[~found], 3)}"
        )
    return features if len(order) == len(wanted) else features[order]


def _row_groups(files: Sequence[str], view: View) -> Iterator[dataset.Fragment]:
    for path in files:
        for fragment in open_files([path]).get_fragments():
            yield from fragment.split_by_row_group(is_view(view))
