"""Folders of patches as rows: `class/file`, `split/class/file`, or a KBSMC tree."""

import re
from collections.abc import Sequence

import pandas as pd

from pass_ray.io import storage
from pass_ray.io.images import IMAGE_SUFFIXES
from pass_ray.io.names import TRAIN, VALIDATION, looks_like_split
from pass_ray.io.run import RUN_FILE, read_record
from pass_ray.messages import InputError, counted, name_some, require, say

_KBSMC_SPLITS = {
    folder: split
    for split, folders in {
        TRAIN: "1010711 1010712 1010713 1010715 wsi_00016 tma01 tma02 tma03 tma05 wsi01",
        VALIDATION: "1010716 wsi_00018 tma06 wsi03",
        "test1": "1010714 wsi_00017 tma04 wsi02",
    }.items()
    for folder in folders.split()
}
_KBSMC_FIRST = re.compile(rf"(?:^|/)({'|'.join(_KBSMC_SPLITS)})/[^/]*_([0-3])\.\w+$")
_KBSMC_TEST2 = re.compile(r"(?:^|/)(wsi_\d{3})/[^/]+/[^/]*_([1-4])\.\w+$")
_CLUTTER = re.compile(r"(?:^|/)(?:\.|(?:__MACOSX|@eaDir|\$RECYCLE\.BIN)/)")
_LAYOUTS = "Arrange the images as class/file or split/class/file, or list them in a CSV."


def users_files(folder: str, suffixes: tuple[str, ...]) -> list[str]:
    """Paths from `folder`, without hidden files, system clutter, or the results of our jobs."""
    files = storage.list_files(folder)
    holders = (storage.parent(path) for path in files if path.endswith(f"/{RUN_FILE}"))
    results = tuple(f"{inner}/" for inner in holders if read_record(storage.join(folder, inner)))
    return [
        path
        for path in files
        if path.lower().endswith(suffixes)
        and not path.startswith(results)
        and not _CLUTTER.search(path)
    ]


def scan_folder(folder: str) -> pd.DataFrame:
    """A row for each image, with its path from `folder`."""
    paths = users_files(folder, IMAGE_SUFFIXES)
    require(paths, f"{folder} holds no images ({', '.join(IMAGE_SUFFIXES)}).")
    if any(map(_kbsmc_row, paths)):
        return _kbsmc_rows(paths)
    nested = [path for path in paths if "/" in path]
    if not nested:
        return pd.DataFrame({"path": paths, "label": ""})
    has_splits = any(
        path.count("/") == 2 and looks_like_split(path.split("/")[0]) for path in nested
    )
    depth = 2 if has_splits else 1
    if deeper := [path for path in nested if path.count("/") > depth]:
        raise InputError(f"Can't tell the class of {name_some(deeper, 3)} in {folder}. {_LAYOUTS}")
    if loose := [path for path in paths if path.count("/") < depth]:
        say(f"Ignored {counted(len(loose), 'image')} in no class folder: {name_some(loose, 3)}")
    rows = pd.DataFrame(
        [(path, *path.split("/")[:-1]) for path in nested if path.count("/") == depth],
        columns=["path", "split", "label"] if has_splits else ["path", "label"],
    )
    require(
        not all(map(looks_like_split, rows["label"].unique())),
        f"The folders in {folder} name splits, not classes. {_LAYOUTS}",
    )
    return rows


def _kbsmc_row(path: str) -> tuple[str, str, str, str] | None:
    if match := _KBSMC_FIRST.search(path):
        return path, match[2], _KBSMC_SPLITS[match[1]], match[1]
    if match := _KBSMC_TEST2.search(path):
        return path, str(int(match[2]) - 1), "test2", match[1]  # test2 counts grades from 1.
    return None


def _kbsmc_rows(paths: Sequence[str]) -> pd.DataFrame:
    rows = {path: _kbsmc_row(path) for path in paths if "/" in path}
    strangers = [path for path, row in rows.items() if row is None]
    require(
        not strangers,
        f"This looks like a KBSMC tree, but {name_some(strangers, 3)} does not follow its naming. "
        "Move such files away, or list the patches in a CSV.",
    )
    return pd.DataFrame(list(rows.values()), columns=["path", "label", "split", "group"])
