"""Another job's OUT as DATA."""

import pandas as pd
from pyarrow import parquet

from pass_ray.io import storage
from pass_ray.io.run import MANIFEST_FILE, read_record
from pass_ray.messages import require


def job_output(data: str) -> str | None:
    """The OUT that `data` names, itself or by its manifest. None if it is a user's own data."""
    name, parent = storage.name(data), storage.parent(data)
    if name in (MANIFEST_FILE, "images") and read_record(parent):
        require(name == MANIFEST_FILE, f"Give {parent} itself. Its manifest names the sources.")
        return parent
    return data if storage.is_folder(data) and read_record(data) else None


def read_job_rows(out: str) -> pd.DataFrame:
    """The manifest in `out`, without the region maps, which no job reads back."""
    record, path = read_record(out), storage.join(out, MANIFEST_FILE)
    assert record
    require(record["finished"], f"The job in {out} has not finished. Run it again first.")
    require(storage.exists(path), f"A {record['job']} job writes no patches to read.")
    with storage.open_file(path) as file:
        source = parquet.ParquetFile(file)
        table = source.read([name for name in source.schema_arrow.names if name != "regions"])
    rows: pd.DataFrame = table.to_pandas(ignore_metadata=True)
    return rows
