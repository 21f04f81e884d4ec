"""Each row's group: the patient or the slide that must stay within one split."""

import re

import pandas as pd

from pass_ray.data.naming_rules import PATIENT_HINT, patient_in
from pass_ray.io import storage
from pass_ray.io.rows import is_stitched
from pass_ray.messages import counted, name_some, require
from pass_ray.settings.data import DataSettings


def find_groups(rows: pd.DataFrame, settings: DataSettings) -> pd.Series:
    """The group of each of `rows`, or "". Their paths are as DATA gives them.

    --group-pattern comes first. Next come the `group` column, a patient whose id is in the slide's
    name or the path, and the `slide` column. A stitched row has no group.
    """
    stitched = is_stitched(rows)
    blank = pd.Series("", rows.index, "str")
    if settings.group_pattern:
        captured = capture_groups(rows["path"][~stitched], settings.group_pattern)
        return captured.reindex(rows.index, fill_value="")
    groups = rows.get("group", blank)
    slides = rows.get("slide", blank).fillna("")
    if "group" not in settings.chosen_columns:
        groups = _filled(_patients(groups), groups)
        for names in (slides, rows["path"]):
            if (groups == "").any():
                groups = _filled(groups, _patients(names))
    groups = _filled(groups, slides)
    return groups.mask(stitched, "") if stitched.any() else groups


def capture_groups(paths: pd.Series, pattern: str) -> pd.Series:
    """The first capture of `pattern` in each path. Raises InputError if any has none."""
    compiled = re.compile(pattern)

    def capture(path: str) -> str:
        # The second search lets ^ stand for the start of the file's name.
        match = compiled.search(path) or compiled.search(storage.name(path))
        return next(filter(None, match.groups()), "") if match else ""

    groups = pd.Series(list(map(capture, paths)), paths.index, "str")
    missed = paths[groups == ""].unique()
    require(
        not len(missed),
        f"--group-pattern {pattern} finds no group in {counted(len(missed), 'path')}: "
        f"{name_some(missed, 3)}",
    )
    return groups


def _patients(names: pd.Series) -> pd.Series:
    hinted = names[names.str.contains(PATIENT_HINT)]
    codes, distinct = hinted.factorize()
    patients = pd.array(list(map(patient_in, distinct)), "str").take(codes)
    return pd.Series(patients, hinted.index).reindex(names.index, fill_value="")


def _filled(first: pd.Series, second: pd.Series) -> pd.Series:
    blank = first == ""
    return second if blank.all() else first.mask(blank, second)
