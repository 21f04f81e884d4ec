"""The columns of a CSV, Parquet or Excel file, under the names that the file gives them."""

import csv
import io
from collections.abc import Callable, Sequence

import pandas as pd
import pyarrow as pa
from pyarrow import csv as arrow_csv
from pyarrow import parquet
from python_calamine import CalamineError

from pass_ray.io import storage
from pass_ray.messages import InputError, counted, name_some, require

CSV_SUFFIXES = (".csv", ".tsv", ".txt")
PARQUET_SUFFIXES = (".parquet", ".pq")
TABLE_SUFFIXES = (*CSV_SUFFIXES, *PARQUET_SUFFIXES, ".xlsx")
HeaderScore = Callable[[Sequence[str]], int]
_HEADER_ROWS = 20  # The header is looked for this far down.
_HEADER_CHARACTERS = 1 << 20
_BLANKS = ",;\t \r\n\x1a"  # The last is DOS's end of file.


def read_columns(path: str, score: HeaderScore) -> tuple[pd.DataFrame, list[str]]:
    """A table's rows, and a phrase for each part of the file that they leave out.

    The header is the first of the rows with the highest `score`. If no row scores, there is no
    header, and the columns are numbered from 0. The cells of a CSV file or a workbook are trimmed
    text, without blank rows. Raises InputError for a file that is not such a table.
    """
    require(
        path.lower().endswith(TABLE_SUFFIXES),
        f"{path} is not a folder or a table. Save a table as .csv, .xlsx or .parquet.",
    )
    if path.lower().endswith(PARQUET_SUFFIXES):
        return _read_parquet(path), []
    read = _read_csv if path.lower().endswith(CSV_SUFFIXES) else _read_workbook
    cells, left_out = read(path, score)
    for column in cells:
        cells[column] = cells[column].str.strip()
    filled = (cells != "").any(axis=1)
    if not filled.all():
        cells = cells[filled]
    if len(cells) and score(header := cells.iloc[0].tolist()):
        cells = cells.iloc[1:].set_axis(header, axis=1)
    return cells.reset_index(drop=True), left_out


def _find_header(rows: list[list[str]], score: HeaderScore) -> tuple[int, list[str]]:
    """The header's index, or else the first row's, and a phrase for any title above it."""
    filled = [index for index, row in enumerate(rows) if "".join(row).strip(_BLANKS)]

    def likeness(index: int) -> tuple[int, bool]:
        is_title = sum(bool(cell.strip()) for cell in rows[index]) == 1
        return score(rows[index]), not is_title

    start = max(filled, key=likeness, default=0)
    above = sum(index < start for index in filled)
    return start, [f"{counted(above, 'line')} above the table"] if above else []


def _delimiter(line: str) -> str:
    return max(",;\t", key=line.count)


def _read_csv(path: str, score: HeaderScore) -> tuple[pd.DataFrame, list[str]]:
    try:
        text = storage.read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
    require(text.strip(_BLANKS), f"{path} is empty. Its first line must name the columns.")
    lines = text[:_HEADER_CHARACTERS].splitlines(keepends=True)[:_HEADER_ROWS]
    try:
        first_rows = [next(csv.reader([line], delimiter=_delimiter(line))) for line in lines]
    except csv.Error as error:
        raise InputError(f"{path} is not a CSV file: {error}.") from None
    start, left_out = _find_header(first_rows, score)
    names = [str(index) for index in range(len(first_rows[start]))]
    bad_rows: list[arrow_csv.InvalidRow] = []

    def on_bad_row(row: arrow_csv.InvalidRow) -> str:
        if not row.text.strip(_BLANKS):
            return "skip"
        bad_rows.append(row)
        return "error"

    try:
        table = arrow_csv.read_csv(
            io.BytesIO(text[sum(map(len, lines[:start])) :].encode() + b"\n"),
            arrow_csv.ReadOptions(column_names=names),
            arrow_csv.ParseOptions(
                delimiter=_delimiter(lines[start]),
                newlines_in_values=True,
                invalid_row_handler=on_bad_row,
            ),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid as error:
        require(bad_rows, f"{path} is not a CSV file: {error}")
        row = bad_rows[0]
        number = text.count("\n", 0, text.find(f"\n{row.text}") + 1) + 1
        raise InputError(
            f"Line {number:,} of {path} does not fit its header. It has "
            f"{counted(row.actual_columns, 'cell')}, not {len(names)}: {row.text[:200]}"
        ) from None
    return table.to_pandas().set_axis(range(len(names)), axis=1), left_out


def _read_workbook(path: str, score: HeaderScore) -> tuple[pd.DataFrame, list[str]]:
    content = io.BytesIO(storage.read_bytes(path))
    try:
        sheets = pd.read_excel(
            content, sheet_name=None, header=None, dtype=str, na_filter=False, engine="calamine"
        )
    except CalamineError as error:
        raise InputError(f"{path} is not a readable workbook: {error}") from None
    filled = [name for name, sheet in sheets.items() if not sheet.empty]
    require(filled, f"{path} has no rows.")
    cells = sheets[filled[0]].fillna("")
    start, left_out = _find_header(cells.head(_HEADER_ROWS).to_numpy().tolist(), score)
    if others := filled[1:]:
        left_out.append(f"every sheet after the first ({name_some(others)})")
    return cells.iloc[start:], left_out


def _read_parquet(path: str) -> pd.DataFrame:
    """Region maps, which no job reads back, are left on disk."""
    try:
        with storage.open_file(path) as file:
            source = parquet.ParquetFile(file)
            table = source.read([name for name in source.schema_arrow.names if name != "regions"])
    except pa.ArrowInvalid as error:
        raise InputError(f"{path} is not a readable Parquet file: {error}") from None
    # As floats, long ids with gaps among them would lose their last digits.
    rows: pd.DataFrame = table.to_pandas(ignore_metadata=True, integer_object_nulls=True)
    return rows
