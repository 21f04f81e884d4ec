"""Which files in a folder or table are slides, and the id of each."""

from collections import Counter
from pathlib import PurePosixPath

import openslide
import pandas as pd

from pass_ray.data.cells import tidy_cells
from pass_ray.data.file_lookup import absolute_paths, find_files
from pass_ray.data.folders import users_files
from pass_ray.data.groups import find_groups
from pass_ray.data.job_rows import job_output
from pass_ray.data.naming_rules import SLIDE_CLASSES
from pass_ray.data.slide_kinds import PICTURE_SUFFIXES, PIXEL_SUFFIXES, SLIDE_SUFFIXES, are_slides
from pass_ray.data.tables import Table, is_label_table, read_table
from pass_ray.io import storage
from pass_ray.io.names import keyword
from pass_ray.io.rows import has_boxes
from pass_ray.messages import counted, name_some, require, say
from pass_ray.settings.data import DataSettings


def holds_slides(source: str | pd.DataFrame, settings: DataSettings = DataSettings()) -> bool:
    """Whether a file, a folder or a table gives slides rather than patches. It prints nothing."""
    if isinstance(source, str):
        require(storage.exists(source), f"{source} does not exist.")
        if job_output(source):
            return False
        if storage.is_folder(source):
            files = pd.Series(users_files(source, PIXEL_SUFFIXES), dtype="str")
            return are_slides(absolute_paths(files, source))
        if source.lower().endswith(PIXEL_SUFFIXES):
            return are_slides(pd.Series([source]))
    table = read_table(source, settings)
    if has_boxes(table.rows):
        return False
    return are_slides(absolute_paths(find_files(table), table.folder))


def list_slides(
    source: str | pd.DataFrame, settings: DataSettings, label_list: str | None = None
) -> tuple[pd.DataFrame, Table | None]:
    """A row for each slide, with the manifest's text columns, and the table if `source` is one.

    The rows have `given_label`, and may have `mpp` and `exhaustive`. `label_list` is a file that
    may lie among the slides, and that the caller reads.
    """
    table = None
    if isinstance(source, str) and storage.is_folder(source):
        name = folder = source
        rows = pd.DataFrame({"path": _slides_in(source, settings, label_list)})
    elif isinstance(source, str) and source.lower().endswith(PIXEL_SUFFIXES):
        require(storage.exists(source), f"{source} does not exist.")
        name = source
        folder = storage.parent(source)
        rows = pd.DataFrame({"path": [storage.name(source)]})
    else:
        table = read_table(source, settings, extras=("id", "exhaustive"))
        name = table.name
        folder = table.folder
        rows = table.rows.assign(path=find_files(table))
    if "id" not in rows:  # The file's stem, or the whole path as written where stems clash.
        stems = [PurePosixPath(path).stem for path in rows["path"]]
        uses = Counter(map(str.lower, stems))
        rows["id"] = [
            stem if uses[stem.lower()] == 1 else path
            for stem, path in zip(stems, rows["path"], strict=True)
        ]
    rows = tidy_slides(rows.assign(group=find_groups(rows, settings)), name)
    rows["path"] = absolute_paths(rows["path"], folder)
    repeated = rows["id"][rows["id"].duplicated() | rows["path"].duplicated()]
    require(repeated.empty, f"{name} lists {name_some(repeated)} more than once.")
    return rows, table


def tidy_slides(rows: pd.DataFrame, source: str) -> pd.DataFrame:
    """`tidy_cells`, with each slide's class as its `label`, and its own word as `given_label`."""
    given = rows.get("label", pd.Series("", rows.index, "str"))
    classes = dict(SLIDE_CLASSES)
    if "positive" in map(keyword, given):  # A tumour that lacks a marker is not normal.
        del classes["negative"]
    labels = [classes.get(keyword(label), label) for label in given]
    return tidy_cells(rows.assign(label=labels, given_label=given), source)


def _slides_in(folder: str, settings: DataSettings, label_list: str | None) -> list[str]:
    files = users_files(folder)
    slides = [file for file in files if file.lower().endswith(SLIDE_SUFFIXES)]
    slides = slides or [file for file in files if file.lower().endswith(PICTURE_SUFFIXES)]
    require(slides, f"{folder} holds no slides ({', '.join(SLIDE_SUFFIXES + PICTURE_SUFFIXES)}).")
    pictures = {file for file in files if file.lower().endswith(PIXEL_SUFFIXES)} - set(slides)
    if pictures:
        named = name_some(sorted(pictures), 3)
        say(f"Ignored {counted(len(pictures), 'picture')} beside the slides: {named}")
    for path in (storage.join(folder, file) for file in files if "/" not in file):
        if not label_list and is_label_table(path, settings):
            say(f"Ignored {path}. To use it, give it in place of the folder, or as --labels.")
    return _one_file_each(folder, slides)


def _one_file_each(folder: str, paths: list[str]) -> list[str]:
    """A DICOM slide is a series of files, any of which opens it all."""

    def identity(path: str) -> object:
        if not path.lower().endswith(".dcm"):
            return path
        try:
            with openslide.OpenSlide(storage.join(folder, path)) as slide:
                return storage.parent(path), slide.properties["dicom.SeriesInstanceUID"]
        except (openslide.OpenSlideError, KeyError):
            return path  # Rejected later, with the reason.

    return sorted({identity(path): path for path in reversed(paths)}.values())
