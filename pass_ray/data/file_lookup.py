"""From the paths and names in a table to the files that they stand for."""

import posixpath
import unicodedata
from collections import defaultdict

import pandas as pd

from pass_ray.data.folders import users_files
from pass_ray.data.slide_kinds import PIXEL_SUFFIXES, ends_with, is_slide, slide_stem
from pass_ray.data.tables import Table
from pass_ray.io import storage
from pass_ray.messages import name_some, require

_FILES_PROBED = 1000  # If this many are where the table says, its folder is not searched.
ABSOLUTE = "^/|://"


def name_key(name: str) -> str:
    """`name` in the one spelling by which names are matched to files."""
    return unicodedata.normalize("NFC", name).casefold()


def find_files(table: Table) -> pd.Series:
    """Each row's path: as written, or that of the one file of its name under the table's folder.

    A name that finds no file stays as it is, and is rejected when it is read. Raises InputError
    if a name finds several files, or if there are only names and none finds a file.
    """
    written = table.rows["path"]
    has_ending = ends_with(written, PIXEL_SUFFIXES)
    is_name = ~(has_ending & written.str.contains("/", regex=False)) & (written != "")
    names = written[is_name]
    names = names[~names.str.contains(ABSOLUTE)]
    probes = absolute_paths(names.iloc[:: len(names) // _FILES_PROBED + 1], table.folder)
    if all(storage.stamps(probes)) and not any(map(storage.is_folder, probes[~has_ending])):
        return written
    files = defaultdict(list)
    for path in users_files(table.folder, PIXEL_SUFFIXES):
        name = storage.name(path)
        for key in {name, name.rpartition(".")[0], slide_stem(name)}:
            files[name_key(key)].append(path)
    found = [_one_file(name, files.get(name_key(storage.name(name)), []), table) for name in names]
    require(
        any(found) or has_ending.any() or any(storage.stamps(probes)),
        f"No file under {table.folder} is named as in the column {table.used['path']} of "
        f"{table.name}: {name_some(names, 3)}. Put the table in a folder above the files, or "
        "choose another column with --column path=NAME.",
    )
    paths = [path or name for path, name in zip(found, names, strict=True)]
    return written.mask(written.index.isin(names.index), pd.Series(paths, names.index, "str"))


def _one_file(name: str, paths: list[str], table: Table) -> str:
    if name in paths:
        return name
    if folder := storage.parent(posixpath.normpath(name)):
        paths = [path for path in paths if f"/{storage.parent(path)}".endswith(f"/{folder}")]
    if len(paths) > 1:
        paths = [path for path in paths if storage.name(name) in storage.name(path)] or paths
    if len(paths) > 1:  # A slide outranks its thumbnails.
        paths = [path for path in paths if is_slide(storage.join(table.folder, path))] or paths
    require(
        len(paths) < 2,
        f"In {table.name}, {name} could be {name_some(paths, 3, ' or ')}. Write its whole path.",
    )
    return paths[0] if paths else ""


def absolute_paths(paths: pd.Series, folder: str) -> pd.Series:
    """Absolute, tidy paths. Each `mask` copies them all, so it is skipped where it can be."""
    full = folder.rstrip("/") + "/" + paths
    if (absolute := paths.str.contains(ABSOLUTE)).any():
        full = full.mask(absolute, paths)
    if (untidy := full.str.contains(r"/\.\.?/|[^:]//")).any():
        full = full.mask(untidy, full[untidy].map(_tidy_path))
    return full


def _tidy_path(path: str) -> str:
    scheme, separator, rest = path.rpartition("://")
    return scheme + separator + posixpath.normpath(rest)
