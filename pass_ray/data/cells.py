"""One spelling for the labels, splits, groups and scales in a table's cells."""

import re
import unicodedata
from collections.abc import Callable
from contextlib import suppress

import numpy as np
import pandas as pd

from pass_ray.io.names import keyword, split_name
from pass_ray.messages import InputError, counted, name_some, require

_MISSING = ("", "na", "nan", "n/a", "#n/a")  # As R, pandas and Excel write no number.


def tidy_cells(rows: pd.DataFrame, source: str) -> pd.DataFrame:
    """`rows` with all of the manifest's text columns, and with any `mpp` as a number or NaN.

    Raises InputError, naming `source` and the row, for a cell that is missing or unclear.
    """
    require(len(rows), f"{source} has no rows.")
    rows = rows.assign(
        id=rows.get("id", rows["path"]),
        label=_respell(rows["label"], _composed) if "label" in rows else "",
        split=_respell(rows["split"], split_name) if "split" in rows else "",
        group=_respell(rows["group"], _composed) if "group" in rows else "",
    )
    for column in ("path", "id", "split"):
        blank = rows[column] == ""
        if blank.any() and not (column == "split" and blank.all()):
            cells = [cell for cell in rows[blank].iloc[0] if isinstance(cell, str) and cell]
            raise InputError(
                f"{source} has {counted(blank.sum(), 'row')} with no {column}, such as: "
                f"{', '.join(dict.fromkeys(cells))}. "
                "Fill in or delete them."
            )
    for column in ("label", "group"):
        spellings = pd.Series(rows[column].unique())
        alike = sorted(spellings[spellings.map(_plain).duplicated(keep=False)], key=_plain)
        require(
            not alike,
            f"In {source}, the {column}s {name_some(alike)} differ only in case or in how they "
            "are written. Write each one way.",
        )
    if "mpp" in rows:
        rows["mpp"] = _scales(rows, source)
    return rows


def _scales(rows: pd.DataFrame, source: str) -> pd.Series:
    if pd.api.types.is_float_dtype(rows["mpp"]):  # As a job wrote it.
        return rows["mpp"]
    codes, spellings = rows["mpp"].fillna("").factorize()
    numbers = np.full(len(spellings), np.nan)
    for code, written in enumerate(spellings):
        with suppress(ValueError):
            # No scan has a thousand µm/px, so a comma can only be a decimal one.
            numbers[code] = float(keyword(written).replace(",", "."))
        if written.lower() not in _MISSING and not 0 < numbers[code] < np.inf:
            raise InputError(
                f"In {source}, the row for {rows['path'][codes == code].iloc[0]} has the mpp "
                f"{written}. It must be a number like 0.5, or blank."
            )
    return pd.Series(numbers[codes], rows.index)


def _plain(text: str) -> str:
    """The same for `Tumor` and `tumor.`, and for `12` and the `12.0` that pandas may save."""
    return re.sub(r"^(\d+)\.0+$", r"\1", keyword(text).casefold()) or text


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def _respell(column: pd.Series, spell: Callable[[str], str]) -> pd.Series:
    codes, names = column.factorize()
    return pd.Series(pd.array([spell(name) for name in names], "str").take(codes), column.index)
