"""Another job's OUT as DATA: found again after a move, and refused if what it read has changed."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import pandas as pd
from pyarrow import parquet

from pass_ray.data.file_lookup import ABSOLUTE
from pass_ray.io import storage
from pass_ray.io.images import UnreadableError
from pass_ray.io.rows import is_box
from pass_ray.messages import name_some, require
from pass_ray.runs import format1
from pass_ray.runs.record import MANIFEST_FILE, RUN_FILE, Record, read_record

_SAMPLES = 16
_SAMPLE_BYTES = 4096
_WHOLE_BYTES = 64 << 20  # A file up to this size, as tables and annotations are, is hashed whole.


def job_output(data: str) -> str | None:
    """The OUT that `data` names, itself or by its manifest. None if it is a user's own data."""
    name = storage.name(data)
    parent = storage.parent(data)
    if name in (MANIFEST_FILE, "images") and read_record(parent):
        require(name == MANIFEST_FILE, f"Give {parent} itself. Its manifest names the sources.")
        return parent
    return data if storage.is_folder(data) and read_record(data) else None


def read_job_rows(out: str) -> pd.DataFrame:
    """The manifest in `out`, without the region maps, which no job reads back."""
    record = read_record(out)
    assert record
    path = storage.join(out, MANIFEST_FILE)
    require(record["finished"], f"The job in {out} has not finished. Run it again first.")
    require(
        storage.exists(path),
        f"{out} has no {MANIFEST_FILE}. A {record['job']} job "
        + ("makes it again if rerun." if MANIFEST_FILE in record.get("files", ()) else "has none."),
    )
    with storage.open_file(path) as file:
        source = parquet.ParquetFile(file)
        table = source.read([name for name in source.schema_arrow.names if name != "regions"])
    rows: pd.DataFrame = table.to_pandas(ignore_metadata=True)
    moved = _moved_images(rows, record.get("out", out), out) | locate_sources(out, record)
    return rows.assign(path=rows["path"].map(moved).fillna(rows["path"])) if moved else rows


def _moved_images(rows: pd.DataFrame, old_out: str, out: str) -> dict[str, str]:
    """The new paths of image files outside OUT, in each folder that has moved along with it."""
    if old_out == out:
        return {}
    paths = rows["path"][~is_box(rows)]
    moved: dict[str, str] = {}
    paths = paths[paths.str.contains(ABSOLUTE)]
    for folder, same in paths.groupby(paths.map(storage.parent)):
        now = storage.after_move(str(folder), old_out, out)[0]
        if storage.exists(storage.join(now, storage.name(same.iloc[0]))):
            moved |= {path: storage.join(now, storage.name(path)) for path in same}
    return moved


def locate_sources(out: str, record: Record) -> dict[str, str]:
    """The new path of each of a job's inputs that has moved. Raises InputError if any changed."""
    if record["format_version"] == 1:
        holds_boxes = record["job"] == "tile" and not record["settings"]["export"]
        moved, changed = _check_format1(out) if holds_boxes else ({}, [])
    else:
        moved, changed = _check(out, record)
    require(
        not changed,
        f"{name_some(changed, 3)} changed after {out} was made, so its tiles are out of date. "
        f"Run that `pass-ray {record['job']}` command again. It redoes only what has changed.",
    )
    return moved


def describe_file(path: str) -> dict[str, Any] | None:
    """What a later job needs to tell whether this file has changed. None if it is missing."""
    try:
        found = storage.info(path)
        return {"size": found.size, "mtime_ns": found.mtime_ns, "digest": _sampled_digest(path)}
    except (FileNotFoundError, IsADirectoryError, PermissionError):
        return None


def describe_sources(paths: Iterable[str | None]) -> dict[str, Any]:
    """For the `sources` of run.json: each file's description, and the files in each folder."""
    return {
        path: {"files": _visible_files(path)} if storage.is_folder(path) else describe_file(path)
        for path in paths
        if path
    }


def _visible_files(folder: str) -> list[str]:
    names = storage.list_files(folder)
    outlines = (".xml", ".geojson", ".json")
    runs = tuple(name.removesuffix(RUN_FILE) for name in names if name.endswith(f"/{RUN_FILE}"))
    return [
        name
        for name in names
        if name.lower().endswith(outlines) and "/." not in f"/{name}" and not name.startswith(runs)
    ]


def _sampled_digest(path: str) -> str:
    """Slides are too large to hash whole, and any other scan differs all through."""
    hashed = hashlib.sha256()
    with storage.open_file(path) as file:
        size = file.seek(0, 2)
        whole = size <= _SAMPLES * _SAMPLE_BYTES or (size <= _WHOLE_BYTES and _is_text(path))
        for start in [0] if whole else np.linspace(0, size - _SAMPLE_BYTES, _SAMPLES, dtype=int):
            file.seek(int(start))
            hashed.update(file.read(size if whole else _SAMPLE_BYTES))
    return hashed.hexdigest()[:24]


def _is_text(path: str) -> bool:
    return path.lower().endswith((".xml", ".geojson", ".json", ".csv", ".tsv", ".txt"))


def _check(out: str, record: Record) -> tuple[dict[str, str], list[str]]:
    """Where each source that has moved is now, and the sources that have changed."""
    sources = dict(record.get("sources", {}))
    for shard in record["shards"].values():
        for slide in shard.get("records", []):
            sources |= slide.get("sources", {})
    moved = {}
    changed = []
    for path, before in sources.items():
        now = next(filter(storage.exists, storage.after_move(path, record["out"], out)), None)
        if now is None or before is None:
            continue  # A job that needs it rejects it by name.
        if now != path:
            moved[path] = now
        if not _is_unchanged(now, before):
            changed.append(now)
    return moved, changed


def _is_unchanged(path: str, before: dict[str, Any]) -> bool:
    if "files" in before:
        return bool(_visible_files(path) == before["files"])
    found = storage.info(path)
    if found.size != before["size"]:
        return False
    return bool(found.mtime_ns == before["mtime_ns"] or _sampled_digest(path) == before["digest"])


def _check_format1(out: str) -> tuple[dict[str, str], list[str]]:
    """Format 1 holds neither its own path nor digests, but it has each slide's width and height."""
    from pass_ray.io.slide import Slide

    moved = {}
    changed = []
    if not storage.exists(storage.join(out, "slides.csv")):
        return {}, []
    ended = storage.info(storage.join(out, RUN_FILE)).mtime_ns
    for slide in format1.read_slides_table(out).query("status == 'ok'").to_dict("records"):
        path = slide["path"]
        if not storage.exists(path):
            moved[path] = _near(out, path)
            path = moved[path]
        found = storage.info(path)
        if found.is_file and (found.mtime_ns > ended or path != slide["path"]):
            with suppress(UnreadableError):
                opened = Slide(path)
                sizes = (tuple(opened.bounds[2:]), tuple(opened.sizes[0]))
                if (int(slide["width"]), int(slide["height"])) not in sizes:
                    changed.append(path)
    return moved, changed


def _near(out: str, path: str) -> str:
    """The longest ending of `path` that exists in one of the three folders above `out`."""
    steps = PurePosixPath(path).parts[1:]
    folders = [storage.parent(out)]
    for _ in range(2):
        folders.append(storage.parent(folders[-1]))
    endings = (steps[start:] for start in range(len(steps)))
    candidates = (storage.join(folder, *ending) for ending in endings for folder in folders)
    return next(filter(storage.exists, candidates), path)
