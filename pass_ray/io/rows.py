"""What the columns of a manifest mean."""

import numpy as np
import pandas as pd

TEXT_COLUMNS = ["id", "path", "label", "split", "group"]


def places(rows: pd.DataFrame) -> pd.Series:
    """Where each row's pixels are: its path, followed by `#x,y,extent` for a box in a slide."""
    boxes = rows[is_box(rows)]
    if boxes.empty:
        return rows["path"]
    x, y, extent = (boxes[name].astype("int64").astype("str") for name in ("x", "y", "extent"))
    return (
        (boxes["path"] + "#" + x + "," + y + "," + extent).reindex(rows.index).fillna(rows["path"])
    )


def row_batches(rows: pd.DataFrame, size: int) -> list[pd.DataFrame]:
    """`rows` in order, in batches of at most `size`."""
    return [rows.iloc[start : start + size] for start in range(0, len(rows), size)]


def is_stitched(rows: pd.DataFrame) -> pd.Series:
    """Which rows are stitched patches."""
    return rows["sources"].notna() if "sources" in rows else pd.Series(False, rows.index)


def is_box(rows: pd.DataFrame) -> pd.Series:
    """Which rows are boxes in a slide, rather than image files."""
    return rows["box_size"].notna() if "box_size" in rows else pd.Series(False, rows.index)


def is_centred(rows: pd.DataFrame) -> pd.Series:
    """Which rows are tiles that were placed on a lesion. They are for training, not scoring."""
    return rows["centred"].eq(True) if "centred" in rows else pd.Series(False, rows.index)


def has_boxes(rows: pd.DataFrame) -> bool:
    """Whether any row is a box in a slide."""
    return bool(is_box(rows).any())


def capped(strata: pd.Series, most: int | None, rng: np.random.Generator) -> np.ndarray:
    """A mask of at most `most` rows, drawn at random, for each value of `strata`. None is all."""
    if most is None:
        return np.ones(len(strata), bool)
    draws = pd.Series(rng.random(len(strata)))
    return (draws.groupby(strata.to_numpy()).rank() <= most).to_numpy()
