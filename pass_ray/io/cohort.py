"""What is known of each slide: its label, split, group and outlines."""

import re
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

import pandas as pd

from pass_ray.io import storage
from pass_ray.io.annotations import ANNOTATION_SUFFIXES, KNOWN_NAMES, Outlines, read_outlines
from pass_ray.io.folders import users_files
from pass_ray.io.manifest import refuse_leaks
from pass_ray.io.names import NORMAL, TRAIN, TUMOR
from pass_ray.io.slide_files import SLIDE_SUFFIXES, list_slides
from pass_ray.io.tables import read_csv
from pass_ray.messages import counted, name_some, require, say
from pass_ray.settings.slides import SlideSettings

_CAMELYON16 = re.compile(r"(normal|tumor|test)_\d{3}", re.IGNORECASE)
_CAMELYON17 = re.compile(r"(patient_\d{3})_node_\d")
_PARTLY_ANNOTATED = {
    "test_114",
    *(
        f"tumor_{n:03d}"
        for n in (10, 15, 18, 20, 25, 29, 33, 34, 44, 46, 51, 54, 55, 56, 67, 79, 85, 92, 95, 110)
    ),
}


@dataclass(frozen=True)
class SlideEntry:
    """With `exhaustive` outlines, all other tissue is known to be normal."""

    id: str
    path: str
    label: str
    split: str
    group: str
    mpp: float | None
    annotation: str | None
    outlines: Outlines | None
    exhaustive: bool


def read_cohort(source: str, settings: SlideSettings) -> list[SlideEntry]:
    """The slides in a file, a folder or a table."""
    rows = list_slides(source)
    names = [PurePosixPath(path).stem for path in rows["path"]]
    if settings.labels:
        known = _slide_labels(settings.labels)
        rows["label"] = [
            known.get(name.lower(), label) for name, label in zip(names, rows["label"], strict=True)
        ]
        require(
            known.keys() & set(map(str.lower, names)),
            f"{settings.labels} names none of the slides in its first column.",
        )
    files = _annotation_files(rows, settings.annotations) if settings.annotations else {}
    entries = [_entry(row, files.get(row["id"]), settings) for row in rows.to_dict("records")]
    if settings.annotations:
        _require_outlines(entries)
    table = pd.DataFrame([{**vars(entry), "outlines": None} for entry in entries])
    refuse_leaks(table)
    return entries


def _slide_labels(path: str) -> dict[str, str]:
    """Labels by lower-case stem, from a CSV's first two columns, as in Camelyon16's lists."""
    require(storage.exists(path), f"--labels {path} does not exist.")
    rows = read_csv(path)  # A header, if there is one, names no slide.
    require(rows.shape[1] > 1, f"{path} needs two columns: the slide's name and its label.")
    suffix = re.compile(f"({'|'.join(map(re.escape, SLIDE_SUFFIXES))})$")
    labels: dict[str, str] = {}
    for name, label in rows.iloc[:, :2].itertuples(index=False):
        first = labels.setdefault(suffix.sub("", storage.name(name).lower()), label)
        require(first == label, f"{path} gives two labels to {name}.")
    return labels


def _annotation_files(rows: pd.DataFrame, folder: str) -> dict[str, str]:
    """Each slide's file: the one with its stem or name, in like folders if that is not enough."""
    require(storage.is_folder(folder), f"--annotations {folder} is not a folder.")
    by_name: dict[str, list[tuple[str, PurePosixPath]]] = {}
    for name, path in zip(rows["id"], map(PurePosixPath, rows["path"]), strict=True):
        for key in {path.stem.lower(), path.name.lower()}:
            by_name.setdefault(key, []).append((name, path))
    files: dict[str, str] = {}
    for file in map(PurePosixPath, users_files(folder, ANNOTATION_SUFFIXES)):
        slides = by_name.get(file.stem.lower(), [])
        require(slides, f"The annotation file {file} matches no slide. Rename it, or move it away.")
        if len(slides) > 1:
            slides = [slide for slide in slides if slide[1].parent.name == file.parent.name]
        require(
            len(slides) == 1,
            f"{file} could be for several slides. Put it in a folder named as its slide's is.",
        )
        require(slides[0][0] not in files, f"The slide {slides[0][0]} has two annotation files.")
        files[slides[0][0]] = storage.join(folder, str(file))
    return files


def _entry(row: dict[Any, Any], annotation: str | None, settings: SlideSettings) -> SlideEntry:
    stem = PurePosixPath(row["path"]).stem.lower()
    sixteen, seventeen = _CAMELYON16.fullmatch(stem), _CAMELYON17.fullmatch(stem)
    kind = sixteen[1] if sixteen else ""
    require(
        not (kind == "test" and row["split"] == TRAIN),
        f"{row['id']} is a Camelyon16 test slide, so it can't be in train.",
    )
    label = KNOWN_NAMES.get(row["label"].lower(), row["label"])
    stated = str(row.get("exhaustive", "")).lower()
    require(
        stated in ("", "yes", "no", "true", "false", "1", "0"),
        f"`exhaustive` must be yes or no, not {stated!r}.",
    )
    by_default = bool(settings.exhaustive or sixteen or seventeen) and stem not in _PARTLY_ANNOTATED
    mpp = pd.to_numeric(row.get("mpp", ""), errors="coerce")
    require(
        mpp > 0 or str(row.get("mpp", "")) in ("", "nan"),
        f"{row['id']}'s mpp must be a number like 0.5.",
    )
    class_map = {
        name.lower(): to for name, _, to in (pair.rpartition("=") for pair in settings.class_map)
    }
    return SlideEntry(
        id=row["id"],
        path=row["path"],
        label=label or (kind if kind == NORMAL or (kind == TUMOR and settings.annotations) else ""),
        split=row["split"] or ("test" if kind == "test" else TRAIN),
        group=row["group"] or (seventeen[1] if seventeen else row["id"]),
        mpp=float(mpp) if mpp > 0 else None,
        annotation=annotation,
        outlines=read_outlines(annotation, class_map) if annotation else None,
        exhaustive=stated in ("yes", "true", "1") if stated else by_default,
    )


def _require_outlines(entries: list[SlideEntry]) -> None:
    bare = [e.id for e in entries if e.label == TUMOR and not (e.outlines and e.outlines.areas)]
    require(not bare, f"These tumour slides have no outlines in --annotations: {name_some(bare)}.")
    if unknown := [entry.id for entry in entries if not entry.outlines and not entry.label]:
        say(f"{counted(len(unknown), 'slide')} will be unlabelled: {name_some(unknown)}")
