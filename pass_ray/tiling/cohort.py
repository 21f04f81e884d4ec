"""What is known of each slide: its label, split, group and annotation file."""

from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

import pandas as pd

from pass_ray.data.manifest import refuse_leaks
from pass_ray.data.naming_rules import METASTASIS_SIZES, camelyon16_kind, is_fully_annotated
from pass_ray.data.tables import require_chosen_columns
from pass_ray.io import storage
from pass_ray.io.names import NORMAL, TRAIN, TUMOR, keyword
from pass_ray.io.rows import TEXT_COLUMNS
from pass_ray.messages import counted, name_some, require, say
from pass_ray.settings.slides import CohortSettings
from pass_ray.tiling.annotation_files import match_annotations
from pass_ray.tiling.annotations import IGNORE, Outlines, read_outlines
from pass_ray.tiling.discovery import list_slides
from pass_ray.tiling.label_lists import read_label_list, with_labels

_YES_OR_NO = {"yes": True, "true": True, "1": True, "no": False, "false": False, "0": False}
_CLASS_SPELLINGS = {TUMOR: TUMOR, "tumour": TUMOR, NORMAL: NORMAL, IGNORE: IGNORE}
_BYTES_READ_EARLY = 2_000_000  # Of annotation files, before the job starts: under a second.


@dataclass(frozen=True)
class SlideEntry:
    """One slide, in plain values. Its outlines are read where its tiles are labelled."""

    id: str
    path: str
    label: str
    """The slide's class, or ""."""
    split: str
    group: str
    mpp: float | None
    annotation: str | None
    """The path of its annotation file."""
    exhaustive: bool
    """Whether tissue outside its outlines is known to be normal."""
    given_label: str = ""
    """The label as a table has it."""
    class_map: tuple[tuple[str, str], ...] = ()
    """The class of each annotation group that --class-map names, in lower case."""
    labels_tiles: bool = True
    """Whether its tiles take its class, if it has no annotation file."""


def read_cohort(source: str | pd.DataFrame, settings: CohortSettings) -> list[SlideEntry]:
    """The slides in a file, a folder, a table or a DataFrame. A path must be absolute.

    Raises InputError for tables or annotation files that do not fit the slides, for a group in two
    splits, and for faults in as many annotation files as can be read in a moment.
    """
    entries = list_cohort(source, settings)
    refuse_leaks(cohort_rows(entries))
    bare = [entry.id for entry in entries if lacks_outlines(entry, settings)]
    require(not bare, f"These tumour slides have no outlines in --annotations: {name_some(bare)}.")
    annotated = [entry for entry in entries if entry.annotation]
    sizes = [storage.info(entry.annotation or "").size for entry in annotated]
    budget = _BYTES_READ_EARLY
    for entry, size in zip(annotated, sizes, strict=True):
        if size <= budget:
            budget -= size
            entry_outlines(entry)
    return entries


def list_cohort(source: str | pd.DataFrame, settings: CohortSettings) -> list[SlideEntry]:
    """`read_cohort`, without looking for leaks or at outlines."""
    rows, table = list_slides(source, settings, settings.labels)
    label_list = read_label_list(settings.labels, settings) if settings.labels else None
    tables = [each for each in (table, label_list) if each]
    require(tables or not settings.column, "--column needs a table of slides, or --labels.")
    require_chosen_columns(settings, *tables)
    for each in tables:
        each.say_columns()
    if label_list:
        rows = with_labels(rows, label_list, settings)
    files = match_annotations(rows, settings.annotations) if settings.annotations else {}
    entries = [_entry(row, files.get(row["id"]), settings) for row in rows.to_dict("records")]
    unknown = [e.id for e in entries if not e.annotation and not (e.label and e.labels_tiles)]
    if settings.annotations and unknown:
        say(
            f"The tiles of {counted(len(unknown), 'slide')} will be unlabelled, for want of an "
            f"annotation file: {name_some(unknown)}"
        )
    return entries


def cohort_rows(entries: list[SlideEntry]) -> pd.DataFrame:
    """The manifest's text columns, with a row for each slide."""
    return pd.DataFrame(
        [[getattr(entry, name) for name in TEXT_COLUMNS] for entry in entries], columns=TEXT_COLUMNS
    )


def lacks_outlines(entry: SlideEntry, settings: CohortSettings) -> bool:
    """Whether this slide would be called tumour throughout, among slides that are outlined."""
    is_all_tumor = entry.label == TUMOR and entry.labels_tiles and not entry.annotation
    return bool(settings.annotations and is_all_tumor)


def entry_outlines(entry: SlideEntry) -> Outlines | None:
    """Read a slide's outlines. Raises InputError if they are faulty, or a tumour has none."""
    if not entry.annotation:
        return None
    outlines = read_outlines(entry.annotation, dict(entry.class_map))
    require(
        entry.label != TUMOR or outlines.areas or outlines.open_lines,
        f"{entry.id} is a tumour slide, but there are no outlines in {entry.annotation}.",
    )
    return outlines


def _entry(row: dict[Any, Any], annotation: str | None, settings: CohortSettings) -> SlideEntry:
    stem = PurePosixPath(row["path"]).stem
    kind = camelyon16_kind(stem)
    require(
        not (kind == "test" and row["split"] == TRAIN),
        f"{row['id']} is a Camelyon16 test slide, so it can't be in train.",
    )
    label_by_name = kind if kind == NORMAL or (kind == TUMOR and settings.annotations) else ""
    stated = keyword(row["exhaustive"]) if pd.notna(row.get("exhaustive")) else ""
    require(
        not stated or stated in _YES_OR_NO,
        f"In the row for {row['id']}, `exhaustive` must be yes or no, not {stated!r}.",
    )
    pairs = (pair.rpartition("=") for pair in settings.class_map)
    # Camelyon17 gives the size of every slide's metastasis, but outlines only some.
    outlines_optional = keyword(row["given_label"]) in METASTASIS_SIZES
    return SlideEntry(
        id=row["id"],
        path=row["path"],
        label=row["label"] or label_by_name,
        split=row["split"] or ("test" if kind == "test" else TRAIN),
        group=row["group"] or row["id"],
        mpp=float(row["mpp"]) if pd.notna(row.get("mpp")) else None,
        annotation=annotation,
        exhaustive=_YES_OR_NO.get(stated, settings.exhaustive or is_fully_annotated(stem)),
        given_label=row["given_label"],
        class_map=tuple(
            (group.lower(), _CLASS_SPELLINGS.get(name.lower(), name)) for group, _, name in pairs
        ),
        labels_tiles=not (settings.annotations and outlines_optional),
    )
