"""Whether a job may start in an OUT, and whether it resumes, repairs, updates or replaces."""

import json
import os
import platform
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from importlib import metadata
from typing import Any

from pass_ray.io import storage
from pass_ray.messages import InputError, counted, name_some, require, say
from pass_ray.runs import format1
from pass_ray.runs.fingerprints import Inputs, digest, refuse_inside
from pass_ray.runs.inventory import Inventory, is_under
from pass_ray.runs.lock import LOCK_FILE, exclusive
from pass_ray.runs.publishing import complete_publishing, refuse_to_replace
from pass_ray.runs.record import (
    FORMAT_VERSION,
    REJECTED_FILE,
    RUN_FILE,
    WORK_FOLDER,
    Record,
    read_record,
    write_json,
)
from pass_ray.runs.run_folder import Run
from pass_ray.version import __version__

_LIBRARIES = (
    *("ray", "numpy", "numba", "pillow", "opencv-python-headless", "scikit-learn"),
    *("openslide-bin", "torch", "timm", "openvino", "nncf"),
)
_FILE_SETTINGS = ("annotations", "labels", "weights")
_FIX = "Choose another OUT, or add --overwrite to replace it."


@contextmanager
def open_run(
    out: str,
    job: str,
    settings: Any,
    inputs: Inputs,
    outputs: Sequence[str],
    overwrite: bool,
    incremental: bool = False,
) -> Iterator[Run]:
    """Lock `out`, and yield the run that `settings` and `inputs` define, finished or not.

    Args:
        outputs: The files and folders that the job writes, other than those of its shards.
        overwrite: Whether a run with other settings or inputs may be replaced.
        incremental: Whether the job's shards are keyed by their own inputs, so that it can bring
            an earlier run up to date by doing only what has changed.

    Raises:
        InputError: OUT holds an input, another run, or a user's file that would be replaced.
            If the job itself raises it, a run that had only just begun is removed again.
    """
    refuse_inside(out, inputs.sources, inputs.files)
    record = _new_record(out, job, settings, inputs)
    identity = (job, _comparable(record["settings"]), __version__, inputs.context)
    name = digest(identity, "" if incremental else inputs.fingerprint)
    work = storage.join(out, WORK_FOLDER, name)
    is_new_folder = not storage.exists(out)
    with exclusive(out) as require_lock:
        complete_publishing(out)
        earlier = _read_earlier(out, inputs)
        inventory = Inventory(out, earlier.get("files", {}))
        reason = _overwrite_reason(out, earlier, record, inputs, incremental) if earlier else ""
        require(overwrite or not reason, f"{reason} {_FIX}")
        same_inputs = earlier.get("fingerprint") == inputs.fingerprint
        complete = earlier.get("finished") and not earlier.get("retry") and not inventory.missing()
        if same_inputs and complete and not overwrite:
            say("This run has already finished.")
            yield Run(out, work, earlier, inputs, outputs, inventory, {}, require_lock)
            return
        # With nothing changed, --overwrite can only be asking for everything to be made again.
        reuse = not _difference(out, earlier, record) and not (overwrite and same_inputs)
        reuse = reuse and earlier["versions"]["pass-ray"] == __version__
        named = [*outputs, REJECTED_FILE]
        in_the_way = [name for name in inventory.present if is_under(name, named)]
        refuse_to_replace(
            inventory,
            [name for name in named if name not in inventory.files]
            + ([] if reuse else [*inventory.files])
            + ([] if earlier else [*in_the_way, RUN_FILE]),
        )
        is_resumed = storage.exists(work)
        if is_resumed:
            say("Resuming.")
        elif reuse and earlier["finished"]:
            say("Doing only what is missing or has changed.")
        if not earlier:
            write_json(storage.join(out, RUN_FILE), record)
        try:
            reusable = earlier if reuse else {}
            yield Run(out, work, record, inputs, outputs, inventory, reusable, require_lock)
        except InputError:
            # The fix changes the settings or the inputs, unless the run got as far as publishing.
            if not (is_resumed or record["finished"] or "failed" in record):
                _undo(out, work, remove_record=not earlier, remove_folder=is_new_folder)
            raise


def _new_record(out: str, job: str, settings: Any, inputs: Inputs) -> Record:
    versions = {"pass-ray": __version__, "python": platform.python_version()}
    for library in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[library] = metadata.version(library)
    return {
        "product": "pass-ray",
        "format_version": FORMAT_VERSION,
        "job": job,
        "settings": json.loads(json.dumps(asdict(settings), default=str)),
        "versions": versions,
        "finished": False,
        "out": out,
        "data": inputs.sources[0] if inputs.sources else None,
        "fingerprint": inputs.fingerprint,
        "context": inputs.context,
        "slides": inputs.slides(),
    }


def _read_earlier(out: str, inputs: Inputs) -> Record:
    """The record in `out`, in today's terms, or an empty one."""
    record = read_record(out) or {}
    if record.get("format_version") == 1:
        if format1.has_same_inputs(out, record, inputs):
            record["fingerprint"] = inputs.fingerprint
        return format1.with_files(out, record)
    return record


def _comparable(settings: Record) -> Record:
    """Files may move, and the fingerprint covers them, so their names stand for their paths."""
    return {
        name: storage.name(value) if name in _FILE_SETTINGS and value else value
        for name, value in settings.items()
    }


def _difference(out: str, earlier: Record, record: Record) -> str:
    """How the earlier run's job or settings differ from this one's, or "" if they do not."""
    if earlier.get("job") != record["job"]:
        return f"{out} holds a {earlier.get('job')} run."
    before = _comparable(earlier["settings"])
    changes = [
        f"--{name.replace('_', '-')} was {earlier['settings'][name]}"
        for name, value in _comparable(record["settings"]).items()
        if before.get(name, value) != value
    ]
    return f"{out} holds a run with other settings: {', '.join(changes)}." if changes else ""


def _overwrite_reason(
    out: str, earlier: Record, record: Record, inputs: Inputs, incremental: bool
) -> str:
    """Why this run needs --overwrite, or "" if it only completes or updates the earlier one."""
    if "failed" in earlier:
        return ""  # It holds no results, and its fix is other settings.
    if difference := _difference(out, earlier, record):
        return difference
    if earlier["fingerprint"] == inputs.fingerprint:
        return ""
    rejected = earlier.get("rejected_stamps")
    if rejected and earlier["fingerprint"] == inputs.fingerprint_with(rejected):
        return ""  # Only inputs that it could not use have changed.
    changed = f"The inputs have changed since the run in {out}."
    if not incremental or earlier.get("slides") is None or earlier["context"] != inputs.context:
        return changed
    data = earlier["data"]
    if record["data"] not in (storage.after_move(data, earlier["out"], out) if data else [None]):
        return changed
    if gone := sorted(set(earlier["slides"]) - set(record["slides"] or ())):
        return (
            f"{changed} It has results for {counted(len(gone), 'other slide')}: {name_some(gone)}."
        )
    return ""


def _undo(out: str, work: str, remove_record: bool, remove_folder: bool) -> None:
    storage.remove_folder(work)
    if remove_record:
        storage.remove(storage.join(out, RUN_FILE))
    if not storage.is_remote(out):
        with suppress(OSError):
            os.rmdir(storage.parent(work))
        if remove_folder:
            with suppress(OSError):
                os.remove(storage.join(out, LOCK_FILE))
                os.rmdir(out)
