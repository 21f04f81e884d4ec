"""One job at a time in an OUT."""

import json
import os
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

from filelock import FileLock, Timeout

from pass_ray.io import storage
from pass_ray.messages import InputError, JobError, require

LOCK_FILE = ".lock"
LEASE_SECONDS = 60.0
_SETTLING_SECONDS = 0.5  # Of two jobs that claim a lease within this time, the later one wins.


def exclusive(folder: str) -> AbstractContextManager[Callable[[], None]]:
    """Hold a file lock on a disk, which a kill frees at once, or a lease on object storage.

    Yields a function that raises JobError if the lease has since passed to another job.
    """
    return _leased(folder) if storage.is_remote(folder) else _locked(folder)


def _busy(folder: str) -> str:
    return f"Another job is writing to {folder}. Wait for it, or choose another OUT."


@contextmanager
def _locked(folder: str) -> Iterator[Callable[[], None]]:
    lock = FileLock(storage.join(folder, LOCK_FILE), blocking=False)
    try:
        os.makedirs(folder, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise InputError(_busy(folder)) from None
    except OSError as error:
        raise InputError(f"Can't write to the folder {folder}: {error.strerror}.") from None
    try:
        yield lambda: None
    finally:
        lock.release()


class _Lease:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._path = storage.join(folder, LOCK_FILE)
        self._owner = uuid.uuid4().hex

    def acquire(self) -> None:
        self._require_free()
        self._write()
        time.sleep(_SETTLING_SECONDS)
        self._require_free()

    def renew(self) -> None:
        """Extend the lease, unless it is no longer ours. A lease that is lost stays lost."""
        lease = self._read()
        if lease.get("owner") != self._owner:
            raise JobError(
                f"This job stalled for over {LEASE_SECONDS:.0f} s, and another took over "
                f"{self._folder}. This one has stopped, and changed no results."
            )
        self._write()
        if lease["expires"] < time.time():  # Another job may be claiming it at this moment.
            time.sleep(_SETTLING_SECONDS)
            self.renew()

    def release(self) -> None:
        if self._read().get("owner") == self._owner:
            storage.remove(self._path)

    def _require_free(self) -> None:
        lease = self._read()
        left = lease.get("expires", 0) - time.time()
        require(
            left <= 0 or lease["owner"] == self._owner,
            f"{_busy(self._folder)} If it was killed, its lease ends in {left:.0f} s.",
        )

    def _read(self) -> dict[str, Any]:
        try:
            return dict(json.loads(storage.read_bytes(self._path)))
        except FileNotFoundError:
            return {}

    def _write(self) -> None:
        lease = {"owner": self._owner, "expires": time.time() + LEASE_SECONDS}
        storage.write_bytes(self._path, json.dumps(lease).encode())


@contextmanager
def _leased(folder: str) -> Iterator[Callable[[], None]]:
    lease = _Lease(folder)
    released = threading.Event()

    def renew_until_released() -> None:
        # The job learns of an outage from its own writes, and of a successor from its probe file.
        with suppress(JobError):
            while not released.wait(LEASE_SECONDS / 6):
                with suppress(OSError):
                    lease.renew()

    lease.acquire()
    renewer = threading.Thread(target=renew_until_released, daemon=True)
    renewer.start()
    try:
        yield lease.renew
    finally:
        released.set()
        renewer.join()
        with suppress(OSError):
            lease.release()
