"""One job at a time in an OUT."""

import json
import os
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from filelock import FileLock, Timeout

from pass_ray.io import storage
from pass_ray.messages import InputError, require

LOCK_FILE = ".lock"
LEASE_SECONDS = 60.0


def exclusive(folder: str) -> AbstractContextManager[None]:
    """A file lock on a disk, which a kill frees at once, or a lease on object storage."""
    return _lease(folder) if storage.is_remote(folder) else _file_lock(folder)


def _busy(folder: str) -> str:
    return f"Another job is writing to {folder}. Wait for it, or choose another OUT."


@contextmanager
def _file_lock(folder: str) -> Iterator[None]:
    lock = FileLock(storage.join(folder, LOCK_FILE), blocking=False)
    try:
        os.makedirs(folder, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise InputError(_busy(folder)) from None
    except OSError as error:
        raise InputError(f"Can't write to the folder {folder}: {error.strerror}.") from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def _lease(folder: str) -> Iterator[None]:
    path, owner, released = storage.join(folder, LOCK_FILE), uuid.uuid4().hex, threading.Event()

    def require_free() -> None:
        if storage.exists(path):
            lease = json.loads(storage.read_bytes(path))
            left = lease["expires"] - time.time()
            require(
                lease["owner"] == owner or left <= 0,
                f"{_busy(folder)} If it was killed, its lease ends in {left:.0f} s.",
            )

    def renew() -> None:
        lease = {"owner": owner, "expires": time.time() + LEASE_SECONDS}
        storage.write_bytes(path, json.dumps(lease).encode())

    def keep() -> None:
        while not released.wait(LEASE_SECONDS / 6):
            with suppress(OSError):  # The job's own writes report an outage.
                renew()

    require_free()
    renew()
    time.sleep(0.5)  # Of two jobs that start together, the later writer wins.
    require_free()
    keeper = threading.Thread(target=keep, daemon=True)
    keeper.start()
    try:
        yield
    finally:
        released.set()
        keeper.join()
        with suppress(OSError):
            storage.remove(path)
