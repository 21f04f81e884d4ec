"""Fingerprints, which change when a job's inputs do."""

import hashlib
from typing import Any

import pandas as pd

from pass_ray.io import storage
from pass_ray.io.rows import places, row_batches

_ROWS_AT_ONCE = 50_000


def fingerprint(rows: pd.DataFrame) -> str:
    """Changes when a row changes, or the size or time of a file that the rows point at."""
    digest = hashlib.sha256()
    described = [name for name in ("id", "label", "split", "group", "mpp") if name in rows]
    for some in row_batches(rows, _ROWS_AT_ONCE):
        for column in (*(some[name] for name in described), places(some)):
            digest.update("\0".join(column.astype("str").fillna("").tolist()).encode())
    for stamp in storage.stamps(rows["path"].drop_duplicates()):
        digest.update(repr(stamp).encode())
    return digest.hexdigest()


def cohort_fingerprint(entries: list[Any]) -> str:
    """Changes when what is known of a slide changes, or its file, or its annotations."""
    table = pd.DataFrame([{**vars(entry), "outlines": None} for entry in entries])
    annotations = list(storage.stamps(table["annotation"].dropna()))
    return fingerprint(table) + repr((annotations, table["exhaustive"].tolist()))
