"""The names that people give to a table's columns, and the role of each."""

import re
import shlex
import unicodedata
from collections.abc import Collection, Mapping, Sequence

import pandas as pd

from pass_ray.io.names import holds_split_names
from pass_ray.messages import InputError, name_some, require
from pass_ray.settings.data import ROLES

# A name outranks those in later strings. Names in one string are rivals.
COLUMN_NAMES = {
    "path": (
        "path",
        "file_path image_path img_path patch_path tile_path slide_path wsi_path",
        "filename file image img image_name image_file slide_file",
    ),
    "label": ("label", "labels class class_name class_label diagnosis category target"),
    "split": ("split", "set subset partition data_split"),
    "group": (
        "group",
        "patient",
        "patient_id",
        "group_id case case_id subject subject_id participant participant_id "
        "submitter_id case_submitter_id patient_barcode bcr_patient_barcode",
    ),
    "slide": ("slide", "slide_id", "slide_name slide_submitter_id wsi wsi_id wsi_name"),
    "mpp": ("mpp", "microns_per_pixel um_per_pixel um_per_px µm/px um/px"),
    # What names the files of a table that has no path.
    "name": ("id", "image_id patch_id tile_id patch tile sample sample_id name barcode"),
}


def column_key(name: str) -> str:
    """`name` without its case, spacing or punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


_RANKS = {
    role: [set(map(column_key, names.split())) for names in ranks]
    for role, ranks in COLUMN_NAMES.items()
}
_KNOWN = {key for ranks in _RANKS.values() for rank in ranks for key in rank}


def header_score(cells: Sequence[str], chosen: Mapping[str, str]) -> int:
    """How many of `cells` are names of columns, be they usual or `chosen` by --column."""
    keys = set(map(column_key, cells)) - {""}
    given = keys & set(map(column_key, chosen.values()))
    score = len(given | (keys & _KNOWN))
    if score == 1 and not given and looks_like_file(cells[0]):
        return 0  # A row such as `s01.svs,case`.
    return score


def looks_like_file(cell: str) -> bool:
    """Whether a cell has a digit or an ending, as a file's name does and a column's seldom does."""
    return bool(re.search(r"\d|\.\w", cell)) and not cell.startswith("Unnamed: ")


def choose_columns(rows: pd.DataFrame, chosen: Mapping[str, str], source: str) -> dict[str, str]:
    """The column of `rows` for each role that has one.

    `chosen` gives --column's name for a role, which is passed over if `rows` lacks it. Raises
    InputError, naming `source`, where two columns that differ are rivals for a role.
    """
    keys = {str(name): column_key(str(name)) for name in rows}
    roles: dict[str, str] = {}
    for role, name in chosen.items():
        alike = [column for column, key in keys.items() if name and key == column_key(name)]
        if alike:
            roles[role] = name if name in alike else alike[0]
    free = {name: key for name, key in keys.items() if name not in roles.values()}
    for role in ROLES:
        settled = role in roles or chosen.get(role) == ""
        if not settled and (column := _best(rows, free, role, source)):
            roles[role] = column
    if "path" not in roles:
        # A slide that has many rows is where its patches came from, and is not their file.
        slide = roles.get("slide")
        by_slide = slide and rows[slide].is_unique
        if column := slide if by_slide else _best(rows, free, "name", source) or slide:
            roles["path"] = column
    if "slide" in roles and roles["slide"] == roles.get("path"):
        del roles["slide"]
    return {role: roles[role] for role in ROLES if role in roles}


def _best(rows: pd.DataFrame, keys: Mapping[str, str], role: str, source: str) -> str | None:
    for rank in _RANKS[role]:
        if rivals := [name for name, key in keys.items() if key in rank]:
            role = "path" if role == "name" else role
            require(
                all(rows[name].equals(rows[rivals[0]]) for name in rivals[1:]),
                f"In {source}, the columns {' and '.join(rivals)} could each be the {role}. "
                f"Choose one, as in --column {_pair(role, rivals[0])}",
            )
            return rivals[0]
    return None


def require_clear_split(
    rows: pd.DataFrame, split: str | None, unused: Collection[str], source: str
) -> None:
    """Refuse a table whose test rows could be taken for training rows, or the reverse.

    `split` is the column in use. One that is called "split" leaves no doubt.
    """
    if split and column_key(split) == "split":
        return
    if split and not holds_split_names(rows[split]) and (rows[split] != "").any():
        values = name_some(rows[split].unique(), 3)
        raise InputError(
            f"In {source}, the column {split} holds {values}, not train and test. Give "
            f"--column {_pair('split', split)} if those are splits, or --column split= if not.",
        )
    for name in unused:
        require(
            not holds_split_names(rows[name]) or (split and rows[name].equals(rows[split])),
            f"In {source}, the unused column {name} holds names of splits. Give "
            f"--column {_pair('split', name)} to use it, or --column "
            f"{_pair('split', split or '')} to leave it out.",
        )


def _pair(role: str, name: str) -> str:
    return shlex.quote(f"{role}={name}")
