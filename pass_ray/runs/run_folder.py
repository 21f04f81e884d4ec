"""A job's OUT while the job runs: where it writes, what it can reuse, and how it finishes.

A run writes only in a hidden folder that is named after its settings and inputs. Its results move
into OUT when it finishes. So an earlier run stays whole until then, and no run sees another's work.
"""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

import pandas as pd
import pyarrow as pa

from pass_ray.io import storage
from pass_ray.io.csv_files import write_csv
from pass_ray.messages import InputError, counted, name_some, say
from pass_ray.runs.fingerprints import Inputs
from pass_ray.runs.inventory import Inventory, file_checksum, is_under
from pass_ray.runs.publishing import publish
from pass_ray.runs.record import (
    REJECTED_FILE,
    Record,
    read_record,
)
from pass_ray.runs.shards import Shard, ShardStore, split_table


@dataclass(frozen=True)
class Result:
    """What a job did. `rejected` counts the inputs that it could not use."""

    out: str
    counts: dict[str, Any] = field(default_factory=dict)
    rejected: int = 0


@dataclass
class Run:
    """An OUT that this process has locked."""

    out: str
    work: str
    """The folder for all that this run writes before it finishes."""
    record: Record
    inputs: Inputs
    outputs: Sequence[str]
    """The files and folders, other than those of shards, that are the job's results."""
    earlier: Inventory
    """The files of the run that OUT holds."""
    reusable: Record
    """That run's record, if what it made from unchanged inputs may be kept. Else empty."""
    require_lock: Callable[[], None]
    """Raises JobError if another job has taken OUT over."""
    _results: ShardStore | None = None
    _started: float = field(default_factory=time.monotonic)

    @property
    def finished(self) -> bool:
        """Whether OUT already holds all the results of this run."""
        return bool(self.record["finished"])

    @property
    def staging(self) -> str:
        """The folder that stands for OUT until the run finishes."""
        return storage.join(self.work, "out")

    def path(self, *names: str) -> str:
        """Where to write the result that will have this path from OUT."""
        return storage.join(self.staging, *names)

    def shards(self, stage: str, keys: Sequence[str]) -> ShardStore:
        """The store for a stage whose shards are needed only until the run finishes."""
        return ShardStore(storage.join(self.work, stage), list(keys))

    def result_shards(self, keys: Sequence[str], table: str | None = None) -> ShardStore:
        """The store for the shards that make up the results, whose rows the job merges in `table`.

        It starts with each shard of the earlier run that has one of `keys` and is still whole.
        """
        store = self._results = self.shards("results", keys)
        wanted = set(store.pending())
        recorded = self.reusable.get("shards", {})
        tables: Any = (pa.table({}) for _ in recorded)
        if table and recorded and self.earlier.is_intact(table):
            lengths = [notes["rows"] for notes in recorded.values()]
            tables = split_table(storage.join(self.out, table), lengths)
        for (key, notes), rows in zip(recorded.items(), tables, strict=True):
            shard = Shard.from_notes(rows, {name: notes[name] for name in notes.keys() - {"rows"}})
            whole = len(rows) == notes["rows"] and shard.files.keys() <= self.earlier.present.keys()
            if key in wanted and whole and not shard.retry:
                store.write(key, shard)
        return store

    def restore(self, *outputs: str) -> bool:
        """Stage the earlier run's files under `outputs`, if they are intact and still apply."""
        names = [name for name in self.earlier.files if is_under(name, outputs)]
        same = self.reusable.get("fingerprint") == self.record["fingerprint"]
        if not (same and names and all(map(self.earlier.is_intact, names))):
            return False
        for name in names:
            with storage.writing(self.path(name)) as partial:
                storage.copy(storage.join(self.out, name), partial)
        return True

    def finish(
        self,
        counts: Mapping[str, Any],
        rejected: Mapping[str, str],
        summary: str,
        retry: bool = False,
    ) -> None:
        """Publish the results. With `retry`, the same command will try what failed again."""
        if rejected:
            table = pd.DataFrame(sorted(rejected.items()), columns=["path", "reason"])
            write_csv(self.path(REJECTED_FILE), table)
            named = (f"{path}: {reason}" for path, reason in sorted(rejected.items()))
            summary += f"\nCould not use {counted(len(rejected), 'input')} (see {REJECTED_FILE}):"
            summary += "\n  " + name_some(named, separator="\n  ")
        outputs = [*self.outputs, REJECTED_FILE] if rejected else self.outputs
        results = {
            name: file_checksum(self.path(name))
            for name in storage.list_files(self.staging)
            if is_under(name, outputs) and not name.endswith(storage.PARTIAL_SUFFIX)
        }
        shards = {}
        if self._results:
            for key, shard in self._results.each_notes():
                shards[key] = {"rows": shard.row_count, **shard.notes()}
                results |= shard.files
                retry |= shard.retry
        self.record.update(
            counts={**counts, "rejected": len(rejected)},
            seconds=round(time.monotonic() - self._started, 2),
            summary=summary,
            finished=True,
            retry=retry,
            rejected_stamps=self.inputs.stamps_of(rejected),
            slides=self.inputs.slides(without=rejected),
            shards=shards,
        )
        self.require_lock()
        now = Inventory(self.out, {name: str(file) for name, file in self.earlier.files.items()})
        publish(now, self.staging, results, self.record)

    def fail(self, reason: str, evidence: str) -> NoReturn:
        """Raise InputError, but keep the staged file `evidence`: in OUT, if that has no results."""
        self.record["failed"] = reason
        kept = self.path(evidence)
        if not (read_record(self.out) or {}).get("finished"):
            publish(self.earlier, self.staging, {evidence: file_checksum(kept)}, self.record)
            kept = storage.join(self.out, evidence)
        raise InputError(f"{reason} See {kept}")

    def report(self, look_at: str | None = None) -> Result:
        """End the log with the summary and where the results are."""
        say(self.record["summary"])
        say(f"Results are in {self.out}")
        if look_at:
            say(f"Open {storage.join(self.out, look_at)}")
        return Result(self.out, self.record["counts"], self.record["counts"]["rejected"])
