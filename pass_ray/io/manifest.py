"""The manifest: one row for each patch, from any form of DATA.

In memory it is a DataFrame whose `id`, `path`, `label`, `split` and `group` are text, "" where
unknown, and whose paths are absolute.
"""

import posixpath
import unicodedata
from collections.abc import Callable

import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from pass_ray.io import storage
from pass_ray.io.folders import scan_folder
from pass_ray.io.images import IMAGE_SUFFIXES
from pass_ray.io.job_rows import job_output, read_job_rows
from pass_ray.io.names import TRAIN, split_name
from pass_ray.io.rows import TEXT_COLUMNS, places
from pass_ray.io.tables import read_csv
from pass_ray.messages import InputError, counted, name_some, require, say
from pass_ray.settings.data import DataSettings

_GROUP_COLUMNS = ["group", "patient", "patient_id", "slide", "slide_id"]  # The first one wins.


def load_manifest(
    data: str | pd.DataFrame, settings: DataSettings = DataSettings()
) -> pd.DataFrame:
    """Read `data`, and refuse it if a group or a file is in two splits."""
    rows = read_manifest(data, settings)
    refuse_leaks(rows)
    pa.default_memory_pool().release_unused()  # The checks' tables, several times the rows' size.
    return rows


def read_manifest(
    data: str | pd.DataFrame, settings: DataSettings = DataSettings(), labelled: bool = True
) -> pd.DataFrame:
    """Read folders, a CSV or Parquet file, or another job's OUT, at an absolute path."""
    if isinstance(data, pd.DataFrame):
        return _normalise(data, storage.absolute("."), "The DataFrame")
    require(storage.exists(data), f"{data} does not exist.")
    if data.lower().endswith(IMAGE_SUFFIXES) and not storage.is_folder(data):
        return _normalise(pd.DataFrame({"path": [storage.name(data)]}), storage.parent(data), data)
    if out := job_output(data):
        return _normalise(read_job_rows(out), out, data)
    if storage.is_folder(data):
        return _normalise(scan_folder(data), data, data)
    return _normalise(
        read_table(data, ("path", "label") if labelled else ("path",)), storage.parent(data), data
    )


def read_table(path: str, required: tuple[str, ...]) -> pd.DataFrame:
    """A Parquet or CSV file. Region maps, which no job reads back, are left on disk."""
    if not path.lower().endswith((".parquet", ".pq")):
        require(
            path.lower().endswith((".csv", ".tsv", ".txt")),
            f"{path} is not a folder, .csv or .parquet. Save a spreadsheet as 'CSV UTF-8'.",
        )
        rows = read_csv(path, required)
        require(
            not {"source_ids", "box_size"} & set(rows),
            f"{path} is a copy of a job's manifest. Give that job's OUT, or a Parquet file.",
        )
        return rows.drop(columns="sources", errors="ignore")
    try:
        with storage.open_file(path) as file:
            source = parquet.ParquetFile(file)
            table = source.read([name for name in source.schema_arrow.names if name != "regions"])
    except pa.ArrowInvalid as error:
        raise InputError(f"{path} is not a readable Parquet file: {error}") from None
    table = table.rename_columns([name.strip().lower() for name in table.column_names])
    require(
        set(required) <= set(table.column_names), f"{path} needs {' and '.join(required)} columns."
    )
    for index, name in enumerate(table.column_names):
        if name in TEXT_COLUMNS + _GROUP_COLUMNS:
            table = table.set_column(index, name, table[name].cast(pa.string()).fill_null(""))
    frame: pd.DataFrame = table.to_pandas(ignore_metadata=True)
    return frame


def tidy_columns(rows: pd.DataFrame, folder: str, source: str) -> pd.DataFrame:
    """Fill in the text columns, and bring paths, labels and splits to one spelling."""
    require(len(rows), f"{source} has no rows.")
    group = next((name for name in _GROUP_COLUMNS if name in rows), None)
    written = rows["path"].str.replace("\\", "/", regex=False)
    rows = rows.assign(
        id=rows.get("id", written),
        path=written,
        label=_respell(rows["label"], _composed) if "label" in rows else "",
        split=_respell(rows["split"], split_name) if "split" in rows else "",
        group=_respell(rows[group], _composed) if group else "",
    )
    for column in ("path", "id", "split"):
        blank = rows[column] == ""
        if blank.any() and not (column == "split" and blank.all()):
            first = rows[blank].iloc[0]
            raise InputError(
                f"{source} has {counted(blank.sum(), 'row')} with no {column}, such as: "
                f"{', '.join(filter(None, first[['path', 'label', 'split', 'group']]))}. "
                "Fill in or delete them."
            )
    for column in ("label", "group"):
        spellings = pd.Series(rows[column].unique())
        alike = sorted(spellings[spellings.str.casefold().duplicated(keep=False)], key=str.casefold)
        require(not alike, f"In {source}, the {column}s {name_some(alike)} differ only in case.")
    return rows.assign(path=_resolve(written, folder))


def _normalise(rows: pd.DataFrame, folder: str, source: str) -> pd.DataFrame:
    rows = tidy_columns(rows, folder, source)
    rows["split"] = rows["split"].replace("", TRAIN)
    if "mpp" in rows:
        mpp = pd.to_numeric(rows["mpp"], errors="coerce")
        wrong = rows["mpp"][rows["mpp"].notna() & (rows["mpp"] != "") & ~(mpp > 0)]
        require(
            wrong.empty, f"In {source}, mpp must be a number like 0.5, not {name_some(wrong, 1)}."
        )
        rows["mpp"] = mpp
    rows = _without_repeats(rows, source)
    repeated = rows["id"][rows["id"].duplicated() & ~places(rows).duplicated()].unique()
    require(not len(repeated), f"{source} gives one id to several rows: {name_some(repeated)}.")
    return rows[TEXT_COLUMNS + [name for name in rows if name not in TEXT_COLUMNS]]


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def _respell(column: pd.Series, spell: Callable[[str], str]) -> pd.Series:
    codes, names = column.factorize()
    return pd.Series(pd.array([spell(name) for name in names], "str").take(codes), column.index)


def _resolve(paths: pd.Series, folder: str) -> pd.Series:
    """Absolute, tidy paths. Each `mask` copies them all, so it is skipped where it can be."""
    full = folder.rstrip("/") + "/" + paths
    if (absolute := paths.str.contains("^/|://")).any():
        full = full.mask(absolute, paths)
    if (untidy := full.str.contains(r"/\.\.?/|[^:]//")).any():
        full = full.mask(untidy, _respell(full[untidy], _tidy_path))
    return full


def _tidy_path(path: str) -> str:
    scheme, separator, rest = path.rpartition("://")
    return scheme + separator + posixpath.normpath(rest)


def _without_repeats(rows: pd.DataFrame, source: str) -> pd.DataFrame:
    """One row for a patch listed twice in a split. Across splits it is a leak, found later."""
    keys = pd.DataFrame({"place": places(rows), "split": rows["split"], "label": rows["label"]})
    repeats = keys.duplicated(["place", "split"])
    if not repeats.any():
        return rows
    disputed = keys["place"][repeats & ~keys.duplicated()]
    require(disputed.empty, f"{source} gives two labels to {name_some(disputed, 3)}.")
    say(f"Ignored {counted(repeats.sum(), 'repeated row')} in {source}.")
    return rows[~repeats].reset_index(drop=True)


def across_splits(keys: pd.Series, splits: pd.Series) -> dict[str, list[str]]:
    """The splits of each key that is in more than one."""
    pairs = pd.DataFrame({"key": keys, "split": splits})[keys != ""].drop_duplicates()
    shared = pairs[pairs["key"].duplicated(keep=False)]
    return {str(key): sorted(found) for key, found in shared.groupby("key")["split"]}


def find_leaks(rows: pd.DataFrame) -> list[str]:
    return [
        f"{kind} {key} is in {' and '.join(splits)}"
        for kind, keys in (("Group", rows["group"]), ("File", places(rows)))
        for key, splits in across_splits(keys, rows["split"]).items()
    ]


def refuse_leaks(rows: pd.DataFrame) -> None:
    if leaks := find_leaks(rows):
        listed = name_some(leaks, separator="\n  ")
        raise InputError(f"The splits leak. Keep each of these in one split:\n  {listed}")
