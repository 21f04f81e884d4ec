"""A --labels list: what it says of each slide."""

from collections import defaultdict
from typing import Any

import pandas as pd

from pass_ray.data.file_lookup import name_key
from pass_ray.data.groups import find_groups
from pass_ray.data.naming_rules import tcga_barcodes
from pass_ray.data.slide_kinds import slide_stem
from pass_ray.data.tables import Table, read_table
from pass_ray.io import storage
from pass_ray.messages import counted, name_some, require, say
from pass_ray.settings.data import DataSettings
from pass_ray.tiling.discovery import tidy_slides

Row = dict[Any, Any]
_FACTS = ("label", "given_label", "split", "group", "mpp", "exhaustive")


def read_label_list(path: str, settings: DataSettings) -> Table:
    """Raises InputError unless the file has names and labels."""
    require(storage.exists(path), f"--labels {path} does not exist.")
    return read_table(path, settings, ("path", "label"), ("exhaustive",), is_label_list=True)


def with_labels(slides: pd.DataFrame, table: Table, settings: DataSettings) -> pd.DataFrame:
    """`slides` with all that the list says of them. Slides and rows left over are named.

    A row names a slide by its file, its id, a TCGA barcode or its patient, and the most exact row
    counts. Raises InputError if rows disagree, or a name could be either of two slides.
    """
    listed = table.rows.copy()
    if "group" in listed:
        listed["group"] = find_groups(listed, settings)
    by_name: dict[str, list[Row]] = defaultdict(list)
    for row in tidy_slides(listed, table.name).to_dict("records"):
        by_name[_file_key(row["path"])].append(row)
    by_stem = defaultdict(list)
    for path in slides["path"]:
        by_stem[_file_key(path)].append(path)

    records = slides.to_dict("records")
    used: set[str] = set()
    missed = []
    for slide in records:
        rows = _rows_for(slide, by_stem[_file_key(slide["path"])], by_name, table.name)
        if not rows:
            missed.append(slide["id"])
            continue
        used.update(row["path"] for row in rows)
        for fact in ("label", "split", "group"):
            require(
                len({row[fact] for row in rows}) == 1,
                f"{table.name} gives two {fact}s to {rows[-1]['path']}.",
            )
        facts = {fact: rows[0].get(fact) for fact in _FACTS}
        slide.update({fact: value for fact, value in facts.items() if value and pd.notna(value)})
    require(
        used,
        f"{table.name} names none of the slides in {table.used['path']}, which holds "
        f"{name_some(listed['path'], 3)}. Choose another column with --column path=NAME.",
    )
    if missed:
        say(f"{table.name} has no row for {counted(len(missed), 'slide')}: {name_some(missed)}")
    if spare := [name for name in listed["path"] if name not in used]:
        named = name_some(spare, 3)
        say(f"Ignored {counted(len(spare), 'row')} of {table.name} with no slide: {named}")
    return pd.DataFrame(records)


def _file_key(path: str) -> str:
    return name_key(slide_stem(storage.name(path)))


def _rows_for(
    slide: Row, paths: list[str], by_name: dict[str, list[Row]], source: str
) -> list[Row]:
    """`paths` are those of all the slides with this one's stem."""
    stem = _file_key(slide["path"])
    rows = by_name.get(stem, [])
    if len(paths) > 1:
        rows = [row for row in rows if _is_end_of(row["path"], slide["path"])]
        for row in rows:
            require(
                sum(_is_end_of(row["path"], path) for path in paths) == 1,
                f"In {source}, {row['path']} could be {name_some(paths, 3, ' or ')}. "
                "Write its folder too.",
            )
    if rows:
        return rows
    keys = map(name_key, (slide["id"], *tcga_barcodes(stem), slide["group"]))
    return next((by_name[key] for key in keys if key in by_name and key != stem), [])


def _is_end_of(name: str, path: str) -> bool:
    ending = name_key(f"/{name.lstrip('./')}")
    return name_key(path).endswith(ending) or name_key(slide_stem(path)).endswith(ending)
