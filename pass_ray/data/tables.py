"""Users' tables: of patches, of slides and of labels, all read alike."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import partial

import pandas as pd
import pyarrow as pa

from pass_ray.data.columns import (
    COLUMN_NAMES,
    choose_columns,
    column_key,
    header_score,
    looks_like_file,
    require_clear_split,
)
from pass_ray.data.table_formats import PARQUET_SUFFIXES, read_columns
from pass_ray.io import storage
from pass_ray.messages import InputError, name_some, require, say
from pass_ray.settings.data import ROLES, DataSettings

# What a job's manifest says of boxes and stitched patches. A Parquet copy keeps its meaning.
_JOB_COLUMNS = (
    *("x", "y", "extent", "box_size", "tissue", "tumor", "centred", "slide_label"),
    "sources",
)
_UNNAMED = re.compile(r"|Unnamed: \d+|__index_level_\d+__")  # As pandas saves an index.
_MOST_NAMED = 30


@dataclass(frozen=True)
class Table:
    """A user's table. In `rows`, each column with a role has that role's name, and is text."""

    rows: pd.DataFrame
    name: str
    folder: str
    """Where its relative paths start."""
    header: list[str]
    used: dict[str, str]
    """The header's name for each role."""
    unused: list[str]

    def say_columns(self) -> None:
        """Print which columns were used, and which were not."""
        used = [
            name if column_key(name) == column_key(role) else f"{name} as the {role}"
            for role, name in self.used.items()
        ]
        unused = f" Not used: {name_some(self.unused, _MOST_NAMED)}." if self.unused else ""
        say(f"Columns used from {self.name}: {', '.join(used)}.{unused}")


def read_table(
    source: str | pd.DataFrame,
    settings: DataSettings,
    required: tuple[str, ...] = ("path",),
    extras: tuple[str, ...] = ("id",),
    is_label_list: bool = False,
) -> Table:
    """Read a CSV, Parquet or Excel file, or a DataFrame, and find the role of each column.

    `extras` are columns with no other names that the caller uses. A label list may lack a header,
    or have its own words for name and label. Raises InputError if a `required` role has no
    column, or if the columns leave a role in doubt.
    """
    chosen = settings.chosen_columns
    if isinstance(source, pd.DataFrame):
        name = "the DataFrame"
        folder = storage.absolute(".")
        indexed = all(level and level not in source for level in source.index.names)
        rows = source.reset_index(drop=not indexed)
        left_out: list[str] = []
    else:
        require(storage.exists(source), f"{source} does not exist.")
        name = source
        folder = storage.parent(source)
        rows, left_out = read_columns(source, partial(header_score, chosen=chosen))
    has_header = not pd.api.types.is_integer_dtype(rows.columns)
    rows, unnamed = _with_names(rows, name)
    if settings.group_pattern:
        chosen = {**chosen, "group": ""}
    roles = choose_columns(rows, chosen, name)
    if is_label_list:
        roles = _by_position(rows, roles, unnamed if has_header else [], has_header)
    _require_roles(rows, roles, required, has_header, name)
    require(len(rows), f"{name} has no rows.")

    lower = {column.lower(): column for column in rows.columns if column not in roles.values()}
    if {"source_ids", "box_size"} & set(lower):
        require(
            not isinstance(source, str) or source.lower().endswith(PARQUET_SUFFIXES),
            f"{name} is a copy of a job's manifest. Give that job's OUT, or a Parquet file.",
        )
        as_written = [*_JOB_COLUMNS, "source_ids"]
    else:
        as_written = []
    roles |= {extra: lower[extra] for extra in extras if extra in lower}
    kept = {key: lower[key] for key in as_written if key in lower}
    unused = [column for column in rows.columns if column not in (roles | kept).values()]
    if "split" not in chosen:
        require_clear_split(rows, roles.get("split"), unused, name)

    columns = {role: _as_text(rows[column], name) for role, column in roles.items()}
    if columns["path"].str.contains("\\", regex=False).any():
        columns["path"] = columns["path"].str.replace("\\", "/", regex=False)
    columns |= {key: rows[column].infer_objects() for key, column in kept.items()}
    columns |= {
        column.lower(): rows[column]
        for column in unused
        if column.lower() not in (*ROLES, *unnamed, "sources")
    }
    table = pd.DataFrame(columns, copy=False)
    return Table(table, name, folder, list(rows.columns), roles | kept, unused + left_out)


def is_label_table(path: str, settings: DataSettings) -> bool:
    """Whether a file is a readable table whose header has a column for labels."""
    chosen = settings.chosen_columns
    try:
        rows, _ = read_columns(path, partial(header_score, chosen=chosen))
    except InputError:
        return False
    names = [*" ".join(COLUMN_NAMES["label"]).split(), chosen.get("label") or "label"]
    return any(column_key(str(name)) in map(column_key, names) for name in rows.columns)


def require_chosen_columns(settings: DataSettings, *tables: Table) -> None:
    """Refuse a --column whose name is in none of `tables`."""
    header = [column for table in tables for column in table.header]
    for role, name in settings.chosen_columns.items():
        require(
            not name or column_key(name) in map(column_key, header),
            f"--column {role}={name} names no column. There are: {name_some(header, _MOST_NAMED)}.",
        )


def _with_names(rows: pd.DataFrame, source: str) -> tuple[pd.DataFrame, list[str]]:
    """`rows` with "column 3" and so on where a name is missing, and the list of those."""
    given = [name.strip() if isinstance(name, str) else "" for name in rows.columns]
    numbered = {n: f"column {n + 1}" for n, name in enumerate(given) if _UNNAMED.fullmatch(name)}
    names = [numbered.get(n, name) for n, name in enumerate(given)]
    repeated = [name for name, count in Counter(map(str.lower, names)).items() if count > 1]
    require(not repeated, f"{source} has more than one column named {name_some(repeated)}.")
    rows = rows.set_axis(names, axis=1)
    empty = [name for name in numbered.values() if (rows[name] == "").all()]
    return rows.drop(columns=empty), list(numbered.values())


def _by_position(
    rows: pd.DataFrame, roles: dict[str, str], skipped: list[str], has_header: bool
) -> dict[str, str]:
    """In a label list, the name comes first and then the label, unless the header says more."""
    columns = [name for name in rows.columns if name not in skipped]
    roles = {role: name for role, name in roles.items() if role != "slide"}
    if "path" not in roles:
        # Camelyon17's list has its slides under "patient".
        free = [name for name in columns if name not in roles.values()]
        if name := roles.pop("group", None) or next(iter(free), None):
            roles["path"] = name
    free = [name for name in columns if name not in roles.values()]
    if "label" not in roles and free and (len(columns) == 2 or not has_header):
        first = rows.iloc[0]
        is_slide = looks_like_file(str(first[roles["path"]]))
        label_recurs = (rows[free[0]] == first[free[0]]).sum() > 1
        if len(columns) == 2 or is_slide or label_recurs:  # Else it is a header of unknown names.
            roles["label"] = free[0]
    return roles


def _require_roles(
    rows: pd.DataFrame,
    roles: dict[str, str],
    required: tuple[str, ...],
    has_header: bool,
    source: str,
) -> None:
    if missing := [role for role in required if role not in roles]:
        cells = rows.columns if has_header or rows.empty else rows.iloc[0]
        fix = " ".join(f"{role}=NAME" for role in missing)
        raise InputError(
            f"{source} has no column for the {' or the '.join(missing)}. Its "
            f"{'header' if has_header else 'first line'} reads: {name_some(cells, _MOST_NAMED)}. "
            f"Rename a column, or give --column {fix}."
        )


def _as_text(column: pd.Series, source: str) -> pd.Series:
    """With "" for a missing value, and 1 rather than 1.0 for a whole number."""
    if column.dtype == object:
        column = column.astype("str")
    elif column.dtype != "str":
        try:
            text = pa.array(column.convert_dtypes()).cast(pa.string())
        except pa.ArrowException:
            raise InputError(f"In {source}, the column {column.name} is not text.") from None
        column = text.to_pandas().set_axis(column.index)
    return column.fillna("") if column.hasnans else column
