"""What a job reads, and fingerprints that change when it does, but not when it is moved."""

import hashlib
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict
from functools import cache
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from pass_ray.io import storage
from pass_ray.io.rows import row_batches
from pass_ray.messages import InputError

_ROWS_AT_ONCE = 50_000
_DESCRIBED = ("id", "label", "split", "group", "mpp", "x", "y", "extent", "box_size", "details")


def digest(*values: object) -> str:
    """A short name that differs for any other `values`."""
    return hashlib.sha256(repr(values).encode()).hexdigest()[:24]


def file_stamps(paths: Iterable[str]) -> np.ndarray:
    """A number for each file that changes with its size, its time, or the right to read it."""
    paths = paths if isinstance(paths, Collection) else list(paths)
    stamps = np.zeros(len(paths), np.int64)
    for index, (path, stamp) in enumerate(zip(paths, storage.stamps(paths), strict=True)):
        if stamp is None or not (storage.is_remote(path) or os.access(path, os.R_OK)):
            continue
        versions = [stamp]
        if path.lower().endswith(".mrxs"):  # Its pixels are in a folder of the same name.
            versions += [
                (f.size, f.mtime_ns) for f in storage.list_files(path[: -len(".mrxs")]).values()
            ]
        stamps[index] = int(digest(versions)[:15], 16)  # 60 bits, which fit a signed 64.
    return stamps


class Inputs:
    """A job's rows, the paths that the user named, and anything else that its results depend on.

    `rows` have an `id` and a `path`, and an index without repeats. `context` describes the rest,
    such as a model or a weights file.
    """

    def __init__(
        self, sources: Iterable[str | None], rows: pd.DataFrame, context: str = ""
    ) -> None:
        self.sources = [source for source in sources if source]
        self.rows = rows
        self.context = context
        self.is_cohort = False  # Whether the rows are slides that the job tiles.
        self._file_of_row, self.files = rows["path"].factorize()
        self._stamps = file_stamps(self.files)
        self.fingerprint = self._fingerprint(rows, self._stamps)

    @classmethod
    def of_slides(
        cls, sources: Iterable[str | None], entries: Sequence[Any], context: str = ""
    ) -> "Inputs":
        """For a cohort's entries. Each slide's annotation file counts as part of that slide."""
        annotations = [entry.annotation or "" for entry in entries]
        files = list(filter(None, annotations))
        stamps = dict(zip(files, file_stamps(files), strict=True))
        details = [
            digest({**asdict(entry), "path": "", "annotation": int(stamps.get(annotation, 0))})
            for entry, annotation in zip(entries, annotations, strict=True)
        ]
        names = ("id", "path", "label", "split", "group")
        rows = pd.DataFrame({name: [getattr(entry, name) for entry in entries] for name in names})
        rows = rows.assign(slide=rows["id"], details=details)
        inputs = cls([*sources, *annotations], rows, context)
        inputs.is_cohort = True
        return inputs

    def slides(self, without: Collection[str] = ()) -> list[str] | None:
        """The slides that the rows are or come from, but for those at these paths. None if none."""
        if "slide" not in self.rows:
            return None
        kept = self.rows["slide"][~self.rows["path"].isin(list(without))]
        return [str(slide) for slide in kept.dropna().unique()]

    def key(self, rows: pd.DataFrame) -> str:
        """The fingerprint of some of the rows, which names the task that works on them."""
        return self._fingerprint(rows, self._stamps)

    def stamps_of(self, places: Iterable[str]) -> dict[str, int]:
        """The stamp of each file that `places` name, whole or by a box in it."""
        paths = {path for place in places for path in (place, place.rpartition("#")[0])}
        found = self.files.get_indexer(pd.Index(list(paths)))
        return {self.files[at]: int(self._stamps[at]) for at in sorted(found[found >= 0])}

    def fingerprint_with(self, stamps: Mapping[str, int]) -> str:
        """What the fingerprint would be if these files still had these stamps."""
        earlier = self._stamps.copy()
        found = self.files.get_indexer(pd.Index(list(stamps)))
        for at, stamp in zip(found, stamps.values(), strict=True):
            if at >= 0:
                earlier[at] = stamp
        return self._fingerprint(self.rows, earlier)

    def _fingerprint(self, rows: pd.DataFrame, stamps: np.ndarray) -> str:
        hashed = hashlib.sha256(self.context.encode())
        for some in row_batches(rows, _ROWS_AT_ONCE):
            for name in _DESCRIBED:
                if name in some and pd.api.types.is_numeric_dtype(some[name]):
                    hashed.update(some[name].to_numpy(np.float64, na_value=-1).tobytes())
                elif name in some:
                    hashed.update("\0".join(some[name].astype("str").fillna("").tolist()).encode())
            hashed.update(stamps[self._file_of_row[self.rows.index.get_indexer(some.index)]].data)
        return hashed.hexdigest()[:24]


def refuse_inside(out: str, sources: Sequence[str], files: Iterable[str]) -> None:
    """Raise InputError if `out` is an input or holds one, by whatever path."""
    if not storage.exists(out):
        return

    @cache
    def is_inside(path: str) -> bool:
        """Compares folders by identity, since a disk may ignore case or be mounted twice."""
        parent = os.path.dirname(path)
        if os.path.exists(path) and os.path.samefile(path, out):
            return True
        return parent != path and is_inside(parent)

    real_folder = cache(os.path.realpath)
    named = set(sources)
    for path in chain(sources, files):
        if storage.is_remote(out) or storage.is_remote(path):
            held = f"{path}/".startswith(f"{out}/")
        elif path in named or os.path.islink(path):
            held = is_inside(os.path.realpath(path))
        else:
            held = is_inside(real_folder(os.path.dirname(path)))
        if held:
            raise InputError(f"OUT is or holds the input {path}. Choose another folder for OUT.")
