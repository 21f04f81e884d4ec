"""Move a run's results from its staging folder into OUT, in place of the earlier run's.

The moves are planned and written down first, so that a job killed among them can be completed.
"""

import os
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from pass_ray.io import storage
from pass_ray.messages import name_some, require
from pass_ray.runs.inventory import FileRecord, Inventory
from pass_ray.runs.record import RUN_FILE, WORK_FOLDER, Record, read_json, write_json

_PLAN_FILE = f"{WORK_FOLDER}/publishing.json"
_REQUESTS_AT_ONCE = 16


def refuse_to_replace(inventory: Inventory, names: Iterable[str]) -> None:
    """Raise InputError if writing any of `names` would destroy something of the user's."""
    own = inventory.users_own(names)
    require(
        not own,
        f"{inventory.out} holds files that this job would replace, and that pass-ray did not "
        f"write or that have been edited since: {name_some(own, 3)}. "
        "Move them away, or choose another OUT.",
    )


def publish(inventory: Inventory, staging: str, results: Mapping[str, int], record: Record) -> None:
    """Make OUT hold `results` and `record`, and none of the earlier run's other files.

    `results` gives each file's checksum. A file that the earlier run wrote alike is left in place.
    """
    unchanged = {
        name
        for name, found in inventory.files.items()
        if results.get(name) == found.checksum and name in inventory.present
    }
    moves = {name: checksum for name, checksum in results.items() if name not in unchanged}
    refuse_to_replace(inventory, moves)
    outdated = [name for name in inventory.files if name not in results]
    plan = {
        "staging": staging.removeprefix(f"{inventory.out}/"),
        "moves": moves,
        "removals": list(filter(inventory.is_intact, outdated)),
        "record": {**record, "files": {name: str(inventory.files[name]) for name in unchanged}},
    }
    write_json(storage.join(inventory.out, _PLAN_FILE), plan)
    complete_publishing(inventory.out)


def complete_publishing(out: str) -> None:
    """Carry out the plan in `out`, if there is one, from wherever it was left."""
    if not storage.exists(storage.join(out, _PLAN_FILE)):
        return
    plan = read_json(storage.join(out, _PLAN_FILE))
    record = plan["record"]
    staging = storage.join(out, plan["staging"])
    write_json(storage.join(out, RUN_FILE), {**record, "finished": False})
    waiting = plan["moves"].keys() & storage.list_files(staging).keys()
    _for_each(
        out,
        waiting,
        lambda name: storage.move(storage.join(staging, name), storage.join(out, name)),
    )
    _for_each(out, plan["removals"], lambda name: storage.remove(storage.join(out, name)))
    if not storage.is_remote(out):
        for folder in {storage.parent(name) for name in plan["removals"]} - {""}:
            with suppress(OSError):  # Stops at the first folder that is not empty.
                os.removedirs(storage.join(out, folder))
    present = storage.list_files(out)
    for name, checksum in plan["moves"].items():
        # One that is gone is still recorded, so that the next run makes it again.
        size, time = (present[name].size, present[name].mtime_ns) if name in present else (-1, -1)
        record["files"][name] = str(FileRecord(size, time, checksum))
    record["files"] = dict(sorted(record["files"].items()))
    write_json(storage.join(out, RUN_FILE), record)
    storage.remove(storage.join(out, _PLAN_FILE))
    storage.remove_folder(storage.join(out, WORK_FOLDER))


def _for_each(out: str, names: Iterable[str], act: Callable[[str], None]) -> None:
    if storage.is_remote(out):
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as threads:
            list(threads.map(act, names))
    else:
        for name in names:
            act(name)
