"""A job's OUT: its record in run.json, and the rules for starting, resuming and overwriting."""

import json
import os
import platform
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from fnmatch import fnmatchcase
from importlib import metadata
from typing import Any

import pandas as pd

from pass_ray import __version__
from pass_ray.io import storage
from pass_ray.io.lock import exclusive
from pass_ray.io.tables import write_csv
from pass_ray.messages import InputError, counted, name_some, require, say

FORMAT_VERSION = 1
RUN_FILE, MANIFEST_FILE, REJECTED_FILE = "run.json", "manifest.parquet", "rejected.csv"
_WORK_FOLDER = ".pass-ray-work"
_LIBRARIES = "ray numpy numba pillow opencv-python-headless scikit-learn openslide-bin torch timm"


@dataclass(frozen=True)
class Result:
    """What a job did. `rejected` counts the inputs that it could not use."""

    out: str
    counts: dict[str, Any] = field(default_factory=dict)
    rejected: int = 0


def read_json(path: str) -> Any:
    return json.loads(storage.read_bytes(path))


def write_json(path: str, content: object) -> None:
    storage.write_bytes(path, json.dumps(content, indent=2, allow_nan=False).encode() + b"\n")


def read_record(folder: str) -> dict[str, Any] | None:
    """The folder's run.json, or None if no job of ours wrote one."""
    try:
        record = read_json(storage.join(folder, RUN_FILE))
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
    if not isinstance(record, dict) or record.get("product") != "pass-ray":
        return None
    require(
        record["format_version"] <= FORMAT_VERSION,
        f"A newer pass-ray wrote {folder}. Upgrade pass-ray to open it.",
    )
    return record


class Run:
    """An OUT that this process has locked."""

    def __init__(self, out: str, record: dict[str, Any]) -> None:
        self.out, self.record = out, record
        self.work = storage.join(out, _WORK_FOLDER)
        self._started = time.monotonic()

    @property
    def finished(self) -> bool:
        return bool(self.record["finished"])

    def path(self, *names: str) -> str:
        return storage.join(self.out, *names)

    def finish(self, counts: Mapping[str, Any], rejected: Mapping[str, str], summary: str) -> None:
        named = [f"{path}: {reason}" for path, reason in sorted(rejected.items())]
        if rejected:
            table = pd.DataFrame(sorted(rejected.items()), columns=["path", "reason"])
            write_csv(self.path(REJECTED_FILE), table)
            listed = name_some(named, separator="\n  ")
            summary += (
                f"\nCould not use {counted(len(named), 'input')} (see {REJECTED_FILE}):\n  {listed}"
            )
        self.record.update(
            counts={**counts, "rejected": len(rejected)},
            seconds=round(time.monotonic() - self._started, 2),
            summary=summary,
            finished=True,
        )
        write_json(self.path(RUN_FILE), self.record)
        storage.remove_folder(self.work)

    def report(self, look_at: str | None = None) -> Result:
        """End the log with the summary and where the results are."""
        say(self.record["summary"])
        say(f"Results are in {self.out}" + (f"\nOpen {self.path(look_at)}" if look_at else ""))
        return Result(self.out, self.record["counts"], self.record["counts"]["rejected"])


@contextmanager
def open_run(
    out: str, job: str, settings: Any, fingerprint: str, outputs: Sequence[str], overwrite: bool
) -> Iterator[Run]:
    """Lock `out`, and start, resume or recognise the run that `settings` and `fingerprint` define.

    `outputs` are glob patterns for every file that the job may write. Nothing else is ever removed.
    """
    record = {
        "product": "pass-ray",
        "format_version": FORMAT_VERSION,
        "job": job,
        "settings": json.loads(json.dumps(asdict(settings), default=str)),
        "fingerprint": fingerprint,
        "versions": _versions(),
        "outputs": [*outputs, REJECTED_FILE],
        "finished": False,
    }
    with exclusive(out):
        earlier = read_record(out)
        if earlier and not overwrite:
            _require_same(out, earlier, record)
            say("This run has already finished." if earlier["finished"] else "Resuming.")
            if not earlier["finished"]:
                _remove(out, [])
            yield Run(out, earlier)
            return
        replaced = [*earlier["outputs"], RUN_FILE] if earlier else []
        foreign = set(_matching(out, [*record["outputs"], RUN_FILE])) - set(
            _matching(out, replaced)
        )
        require(
            not foreign,
            f"{out} holds files that this job would replace, and that pass-ray did not write: "
            f"{name_some(sorted(foreign), 3)}. Choose another OUT.",
        )
        if earlier:
            # Marked first, so that a kill half way can't leave what looks like a finished run.
            write_json(
                storage.join(out, RUN_FILE), {**earlier, "finished": False, "fingerprint": ""}
            )
            _remove(out, earlier["outputs"])
        run = Run(out, record)
        storage.remove_folder(run.work)
        write_json(run.path(RUN_FILE), record)
        try:
            yield run
        except InputError:
            # The cure changes the settings or inputs, so this run could never resume.
            _remove(out, [*record["outputs"], RUN_FILE])
            storage.remove_folder(run.work)
            raise


def _require_same(out: str, earlier: dict[str, Any], record: dict[str, Any]) -> None:
    cure = "Choose another OUT, or add --overwrite to replace it."
    require(earlier["job"] == record["job"], f"{out} holds a {earlier['job']} run. {cure}")
    changes = [
        f"--{name.replace('_', '-')} was {earlier['settings'][name]}"
        for name, value in record["settings"].items()
        if earlier["settings"].get(name, value) != value
    ]
    require(not changes, f"{out} holds a run with other settings: {', '.join(changes)}. {cure}")
    require(
        earlier["fingerprint"] == record["fingerprint"],
        f"The inputs have changed since the run in {out}. {cure}",
    )


def _matching(out: str, patterns: Sequence[str]) -> list[str]:
    return [
        path
        for path in storage.list_files(out)
        if any(fnmatchcase(path, pattern) for pattern in patterns)
    ]


def _remove(out: str, patterns: Sequence[str]) -> None:
    """Remove the matching files, half-written ones, and the folders that this empties."""
    paths = _matching(out, [*patterns, f"*{storage.PARTIAL_SUFFIX}"])
    for path in paths:
        storage.remove(storage.join(out, path))
    if not storage.is_remote(out):
        for folder in {storage.parent(path) for path in paths} - {""}:
            with suppress(OSError):  # Stops at OUT, which holds the lock.
                os.removedirs(storage.join(out, folder))


def _versions() -> dict[str, str]:
    versions = {"pass-ray": __version__, "python": platform.python_version()}
    for library in _LIBRARIES.split():
        with suppress(metadata.PackageNotFoundError):
            versions[library] = metadata.version(library)
    return versions
