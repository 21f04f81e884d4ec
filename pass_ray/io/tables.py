"""CSV files as spreadsheets save and open them."""

import csv
import io
from collections.abc import Collection

import pandas as pd
import pyarrow as pa
from pyarrow import csv as arrow_csv

from pass_ray.io import storage
from pass_ray.messages import InputError, name_some, require


def read_csv(path: str, required: Collection[str] = ()) -> pd.DataFrame:
    """Every cell as trimmed text, without blank rows.

    If columns are `required`, the first line is a header, in lower case. If not, it is a row.
    """
    try:
        text = storage.read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
    text = text.lstrip(",;\t \r\n") if not text.partition("\n")[0].strip(",;\t \r") else text
    first_line = next(iter(text[:65536].splitlines()), "")
    delimiter = max(",;\t", key=first_line.count)
    header = next(csv.reader([first_line], delimiter=delimiter, skipinitialspace=True), [])
    names = [name.strip().lower() if required else "" for name in header]
    names = [name or f"unnamed {index}" for index, name in enumerate(names)]
    require(
        set(required) <= set(names),
        f"The first line of {path} must name the columns {' and '.join(required)}, "
        f"but it reads: {first_line[:200]}",
    )
    repeated = sorted({name for name in names if names.count(name) > 1})
    require(not repeated, f"{path} has more than one column named {name_some(repeated)}.")
    try:
        table = arrow_csv.read_csv(
            io.BytesIO(text.encode() + b"\n"),
            arrow_csv.ReadOptions(column_names=names),
            arrow_csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=True,
                invalid_row_handler=lambda row: "error" if row.text.strip(",;\t \x1a") else "skip",
            ),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid as error:
        raise InputError(f"{path} has a row that does not fit its header. {error}") from None
    rows: pd.DataFrame = table.slice(1 if required else 0).to_pandas()
    for name in names:
        rows[name] = rows[name].str.strip()
    return rows[(rows != "").any(axis=1)].reset_index(drop=True)


def write_csv(path: str, rows: pd.DataFrame) -> None:
    """Write `rows`, with an apostrophe before any text that a spreadsheet would run."""
    safe = rows.map(_as_text).rename(columns=_as_text)
    storage.write_bytes(path, safe.to_csv(index=False, lineterminator="\n").encode())


def _as_text(cell: object) -> object:
    runs = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{cell}" if runs else cell
