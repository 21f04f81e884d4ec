"""What the columns of a manifest mean."""

import pandas as pd

TEXT_COLUMNS = ["id", "path", "label", "split", "group"]


def places(rows: pd.DataFrame) -> pd.Series:
    """Where each row's pixels are: its path, followed by `#x,y,extent` for a box in a slide."""
    if "box_size" not in rows:
        return rows["path"]
    boxes = rows[rows["box_size"].notna()]
    x, y, extent = (boxes[name].astype("int64").astype("str") for name in ("x", "y", "extent"))
    return (
        (boxes["path"] + "#" + x + "," + y + "," + extent).reindex(rows.index).fillna(rows["path"])
    )


def row_batches(rows: pd.DataFrame, size: int) -> list[pd.DataFrame]:
    """`rows` in order, in batches of at most `size`."""
    return [rows.iloc[start : start + size] for start in range(0, len(rows), size)]


def is_stitched(rows: pd.DataFrame) -> pd.Series:
    return rows["sources"].notna() if "sources" in rows else pd.Series(False, rows.index)
