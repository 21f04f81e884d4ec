"""Folders of patches as rows: `class/file`, `split/class/file`, or a KBSMC tree."""

import re
from collections.abc import Sequence

import pandas as pd

from pass_ray.data.groups import capture_groups
from pass_ray.data.naming_rules import kbsmc_row
from pass_ray.io import storage
from pass_ray.io.names import looks_like_split
from pass_ray.messages import counted, name_some, require, say
from pass_ray.runs.record import RUN_FILE, read_record

_CLUTTER = re.compile(r"(?:^|/)(?:\.|~\$|(?:__MACOSX|@eaDir|\$RECYCLE\.BIN)/)")
_LAYOUTS = (
    "Arrange the images as class/file or split/class/file, or list them in a table and give that. "
    "If a folder is the slide or the patient, capture it with --group-pattern."
)


def users_files(folder: str, suffixes: tuple[str, ...] = ("",)) -> list[str]:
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


def folder_rows(folder: str, paths: list[str], group_pattern: str | None) -> pd.DataFrame:
    """A row for each image in `paths`, which start from `folder`, labelled by its folders.

    With `group_pattern`, there may be folders for the group too, above or below the class's.
    Raises InputError if it is not clear which folder is the class.
    """
    if any(map(kbsmc_row, paths)):
        return _kbsmc_rows(paths)
    nested = [path for path in paths if "/" in path]
    if not nested:
        return pd.DataFrame({"path": paths, "label": ""})
    has_splits = any(
        path.count("/") >= 2 and looks_like_split(path.split("/")[0]) for path in nested
    )
    first_level = int(has_splits)
    if loose := [path for path in paths if path.count("/") <= first_level]:
        say(f"Ignored {counted(len(loose), 'image')} in no class folder: {name_some(loose, 3)}")
    nested = [path for path in nested if path.count("/") > first_level]
    deeper = [path for path in nested if path.count("/") > first_level + 1]
    levels = [first_level]
    if deeper:
        levels = _levels_without_group(deeper, first_level, group_pattern) if group_pattern else []
    require(
        len(levels) == 1 and (levels == [first_level] or len(deeper) == len(nested)),
        f"Can't tell the class of {name_some(deeper, 3)} in {folder}. {_LAYOUTS}",
    )
    rows = pd.DataFrame({"path": nested, "label": [path.split("/")[levels[0]] for path in nested]})
    if has_splits:
        rows["split"] = [path.partition("/")[0] for path in nested]
    require(
        not all(map(looks_like_split, rows["label"].unique())),
        f"The folders in {folder} name splits, not classes. {_LAYOUTS}",
    )
    return rows


def _levels_without_group(paths: list[str], first_level: int, pattern: str) -> list[int]:
    """The depths at which the folders are not named after their files' groups."""
    groups = capture_groups(pd.Series(paths), pattern)
    return sorted(
        {
            level
            for folder, group in set(zip(map(storage.parent, paths), groups, strict=True))
            for level, name in enumerate(folder.split("/"))
            if level >= first_level and group not in name
        }
    )


def _kbsmc_rows(paths: Sequence[str]) -> pd.DataFrame:
    rows = {path: kbsmc_row(path) for path in paths if "/" in path}
    others = [path for path, row in rows.items() if row is None]
    require(
        not others,
        f"This looks like a KBSMC tree, but {name_some(others, 3)} does not follow its naming. "
        "Move such files away, or list the patches in a CSV.",
    )
    return pd.DataFrame(list(rows.values()), columns=["path", "label", "split", "group"])
