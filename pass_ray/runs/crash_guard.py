"""Bound the retries of what kills its worker, such as a file that crashes its decoder.

Each worker keeps a locked note of what it is doing. A note that nobody holds is a dead worker's
last words, and its successors on that node read them.
"""

import hashlib
import os
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from pass_ray.io.images import UnreadableError
from pass_ray.messages import JobError

_DEATHS_BY_FILE, _DEATHS_BY_TASK = 3, 5
_WIDTH = 16
_BLANK = bytes(_WIDTH)


class _Journal:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(mode=0o700, exist_ok=True)
        self.folder, name = folder, uuid.uuid4().hex
        self._lock = FileLock(folder / f"{name}.lock", thread_local=False)
        self._lock.acquire()
        self.note = os.open(folder / f"{name}.note", os.O_CREAT | os.O_WRONLY, 0o600)
        os.pwrite(self.note, 2 * _BLANK, 0)
        self.deaths: Counter[bytes] = Counter()

    def read_last_words(self) -> None:
        """A death counts against the file being read or, if there was none, against the task."""
        self.deaths.clear()
        for note in self.folder.glob("*.note"):
            with (
                suppress(Timeout, FileNotFoundError),
                FileLock(note.with_suffix(".lock"), blocking=False),
            ):
                words = note.read_bytes()
                self.deaths[words[:_WIDTH] if words[_WIDTH:] == _BLANK else words[_WIDTH:]] += 1


_journal: _Journal | None = None


def _key(content: bytes) -> bytes:
    return hashlib.blake2b(content, digest_size=_WIDTH).digest()


@contextmanager
def _noting(journal: _Journal, key: bytes, offset: int) -> Iterator[None]:
    os.pwrite(journal.note, key, offset)
    try:
        yield
    finally:
        os.pwrite(journal.note, _BLANK, offset)


@contextmanager
def working_on(task: bytes, folder: Path) -> Iterator[None]:
    """`folder` is on this node's disk, and is shared by one pool's workers."""
    global _journal
    if _journal is None:
        _journal = _Journal(folder)
        _journal.read_last_words()
    if _journal.deaths[key := _key(task)] >= _DEATHS_BY_TASK:
        raise JobError(
            f"Workers died {_DEATHS_BY_TASK} times on the same task, probably for want of memory. "
            "Run the same command with fewer --workers to resume."
        )
    with _noting(_journal, key, 0):
        yield


@contextmanager
def decoding(path: str) -> Iterator[None]:
    """Does nothing outside a worker."""
    if _journal is None:
        yield
        return
    if _journal.deaths[key := _key(path.encode())] >= _DEATHS_BY_FILE:
        raise UnreadableError(f"it crashed the decoder {_DEATHS_BY_FILE} times")
    with _noting(_journal, key, _WIDTH):
        yield
