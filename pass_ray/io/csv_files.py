"""CSV files that are safe to open in a spreadsheet."""

import pandas as pd

from pass_ray.io import storage


def write_csv(path: str, rows: pd.DataFrame) -> None:
    """Write `rows`, with an apostrophe before any text that a spreadsheet would run."""
    safe = rows.map(_escaped).rename(columns=_escaped)
    storage.write_bytes(path, safe.to_csv(index=False, lineterminator="\n").encode())


def _escaped(cell: object) -> object:
    runs = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{cell}" if runs else cell
