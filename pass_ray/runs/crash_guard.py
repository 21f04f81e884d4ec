"""Bound the retries of what kills its worker, such as a file that crashes its decoder.

Each worker holds a lock on a crash log, which names its task and the file being decoded. An
unlocked log belongs to a worker that crashed, and new workers on that node count those logs.
"""

import hashlib
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from mmap import mmap
from pathlib import Path

from filelock import FileLock, Timeout

from pass_ray.io.images import UnreadableError
from pass_ray.messages import JobError

_MOST_CRASHES_ON_FILE = 3
_MOST_CRASHES_ON_TASK = 5
_KEY_BYTES = 16
_BLANK = bytes(_KEY_BYTES)
_TASK_FIELD = slice(0, _KEY_BYTES)
_FILE_FIELD = slice(_KEY_BYTES, 2 * _KEY_BYTES)


class _CrashLog:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(mode=0o700, exist_ok=True)
        self.crashes = _count_crashes(folder)
        path = folder / f"{uuid.uuid4().hex}.log"
        self._lock = FileLock(path.with_suffix(".lock"), thread_local=False)
        self._lock.acquire()
        with open(path, "w+b", buffering=0) as file:
            file.write(2 * _BLANK)
            self._fields = mmap(file.fileno(), 0)  # What is written there outlives the process.

    @contextmanager
    def naming(self, field: slice, key: bytes) -> Iterator[None]:
        self._fields[field] = key
        try:
            yield
        finally:
            self._fields[field] = _BLANK


_log: _CrashLog | None = None


def _count_crashes(folder: Path) -> Counter[bytes]:
    """A crash counts against the file being read or, if there was none, against the task."""
    crashes: Counter[bytes] = Counter()
    for path in folder.glob("*.log"):
        with (
            suppress(Timeout, FileNotFoundError),
            FileLock(path.with_suffix(".lock"), blocking=False),
        ):
            fields = path.read_bytes()
            was_decoding = fields[_FILE_FIELD] != _BLANK
            crashes[fields[_FILE_FIELD if was_decoding else _TASK_FIELD]] += 1
    return crashes


def _key(content: bytes) -> bytes:
    return hashlib.blake2b(content, digest_size=_KEY_BYTES).digest()


@contextmanager
def working_on(task: bytes, folder: Path) -> Iterator[None]:
    """Log a task. Raises JobError if it has killed too many workers.

    `folder` is on this node's disk, and is shared by one pool's workers.
    """
    global _log
    _log = _log or _CrashLog(folder)
    if _log.crashes[key := _key(task)] >= _MOST_CRASHES_ON_TASK:
        raise JobError(
            f"Workers died {_MOST_CRASHES_ON_TASK} times on the same task, probably for want of "
            "memory. Run the same command with fewer --workers to resume."
        )
    with _log.naming(_TASK_FIELD, key):
        yield


@contextmanager
def decoding(path: str) -> Iterator[None]:
    """In a worker, log a file. Raises UnreadableError if it has killed too many workers."""
    if _log is None:
        yield
        return
    if _log.crashes[key := _key(path.encode())] >= _MOST_CRASHES_ON_FILE:
        raise UnreadableError(f"it crashed the decoder {_MOST_CRASHES_ON_FILE} times")
    with _log.naming(_FILE_FIELD, key):
        yield
