"""The manifest: one row for each patch, from any form of DATA.

In memory it is a DataFrame whose `id`, `path`, `label`, `split` and `group` are text, "" where
unknown, and whose paths are absolute.
"""

import pandas as pd
import pyarrow as pa

from pass_ray.data.cells import tidy_cells
from pass_ray.data.file_lookup import absolute_paths, find_files
from pass_ray.data.folders import folder_rows, users_files
from pass_ray.data.groups import find_groups
from pass_ray.data.job_rows import job_output, read_job_rows
from pass_ray.data.slide_kinds import PIXEL_SUFFIXES, are_slides
from pass_ray.data.tables import Table, is_label_table, read_table, require_chosen_columns
from pass_ray.io import storage
from pass_ray.io.images import IMAGE_SUFFIXES
from pass_ray.io.names import TRAIN
from pass_ray.io.rows import TEXT_COLUMNS, has_boxes, places
from pass_ray.messages import InputError, counted, name_some, require, say
from pass_ray.settings.data import DataSettings


def load_manifest(
    data: str | pd.DataFrame, settings: DataSettings = DataSettings()
) -> pd.DataFrame:
    """`read_manifest`, which also raises InputError if a group or a file is in two splits."""
    rows = read_manifest(data, settings)
    refuse_leaks(rows)
    pa.default_memory_pool().release_unused()  # The checks' tables, several times the rows' size.
    return rows


def read_manifest(
    data: str | pd.DataFrame, settings: DataSettings = DataSettings(), labelled: bool = True
) -> pd.DataFrame:
    """The manifest of an image, folders, a table or another job's OUT, at an absolute path.

    `data` may also be a DataFrame, whose relative paths start from the working folder. If
    `labelled`, a table needs a column of labels. Raises InputError for slides, and for data whose
    meaning is in doubt.
    """
    if isinstance(data, str):
        require(storage.exists(data), f"{data} does not exist.")
        if out := job_output(data):
            rows = read_job_rows(out)
            if settings.group_pattern:
                rows["group"] = find_groups(rows, settings)
            return _normalise(rows, out, data)
        if storage.is_folder(data):
            return _read_files(data, users_files(data), data, settings, labelled)
        if data.lower().endswith(PIXEL_SUFFIXES):
            return _read_files(storage.parent(data), [storage.name(data)], data, settings, False)
    required = ("path", "label") if labelled else ("path",)
    return _table_manifest(read_table(data, settings, required), settings)


def _read_files(
    folder: str, files: list[str], source: str, settings: DataSettings, labelled: bool
) -> pd.DataFrame:
    paths = [path for path in files if path.lower().endswith(PIXEL_SUFFIXES)]
    _refuse_slides(absolute_paths(pd.Series(paths, dtype="str"), folder), source)
    images = [path for path in paths if path.lower().endswith(IMAGE_SUFFIXES)]
    require(images, f"{source} holds no images ({', '.join(IMAGE_SUFFIXES)}).")
    in_one_folder = len(set(map(storage.parent, images))) == 1
    if labelled and in_one_folder and (table := _table_beside(folder, files, settings)):
        return _table_manifest(table, settings)
    if slides := [path for path in paths if not path.lower().endswith(IMAGE_SUFFIXES)]:
        say(f"Ignored {counted(len(slides), 'slide')} among the patches: {name_some(slides, 3)}")
    if settings.column:
        say(f"--column does not apply to {source}, which is not a table.")
    rows = folder_rows(folder, images, settings.group_pattern)
    return _normalise(rows.assign(group=find_groups(rows, settings)), folder, source)


def _table_beside(folder: str, files: list[str], settings: DataSettings) -> Table | None:
    """The table that labels a lone folder of images, whose own name is then no class."""
    beside = [storage.join(folder, file) for file in files if "/" not in file]
    labelling = [path for path in beside if is_label_table(path, settings)]
    require(
        len(labelling) < 2,
        f"{folder} holds several tables of labels. Give one of them: {name_some(labelling)}",
    )
    return read_table(labelling[0], settings, ("path", "label")) if labelling else None


def _table_manifest(table: Table, settings: DataSettings) -> pd.DataFrame:
    require_chosen_columns(settings, table)
    rows = table.rows.assign(id=table.rows.get("id", table.rows["path"]), path=find_files(table))
    rows = _normalise(rows.assign(group=find_groups(rows, settings)), table.folder, table.name)
    if not has_boxes(rows):
        _refuse_slides(rows["path"], table.name)
    table.say_columns()
    return rows


def _refuse_slides(paths: pd.Series, source: str) -> None:
    require(
        not are_slides(paths),
        f"There are slides in {source}, and this job reads patches. Cut them first with "
        "`pass-ray tile SLIDES TILES`, and then give TILES.",
    )


def _normalise(rows: pd.DataFrame, folder: str, source: str) -> pd.DataFrame:
    rows = tidy_cells(rows, source)
    rows["path"] = absolute_paths(rows["path"], folder)
    rows["split"] = rows["split"].replace("", TRAIN)
    rows = _without_repeats(rows, source)
    repeated = rows["id"][rows["id"].duplicated() & ~places(rows).duplicated()].unique()
    require(not len(repeated), f"{source} gives one id to several rows: {name_some(repeated)}.")
    return rows[TEXT_COLUMNS + [name for name in rows if name not in TEXT_COLUMNS]]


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
    """A sentence for each group and each file that is in two splits."""
    return [
        f"{kind} {key} is in {' and '.join(splits)}"
        for kind, keys in (("Group", rows["group"]), ("File", places(rows)))
        for key, splits in across_splits(keys, rows["split"]).items()
    ]


def refuse_leaks(rows: pd.DataFrame) -> None:
    """Raise InputError if a group or a file is in two splits."""
    if leaks := find_leaks(rows):
        listed = name_some(leaks, separator="\n  ")
        raise InputError(f"The splits leak. Keep each of these in one split:\n  {listed}")
