"""Local copies of remote files that must be mapped or opened by name, fetched once a node."""

import hashlib
import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from pass_ray.io import storage

_OWN_FILE = re.compile(r"\.?[0-9a-f]{32}(\.[^.]*)?")  # A copy, or one that was left half made.
_IN_USE_SECONDS = 10  # Time for whoever asked for a file to open it.


def local_copy(path: str) -> str:
    """`path` itself if local, or else its copy in the cache. Raises FileNotFoundError."""
    if not storage.is_remote(path):
        return path
    remote = storage.info(path)
    if not remote.is_file:
        raise FileNotFoundError(path)
    name = f"{path}\0{remote.size}\0{remote.mtime_ns}"
    return kept_file(name, Path(path).suffix, remote.size, partial(storage.copy, path))


def kept_file(name: str, suffix: str, size: int, write: Callable[[str], None]) -> str:
    """The cached file for `name`, of about `size` bytes. `write` fills it once a node.

    The cache drops its least recently used files past its limit.
    """
    # A folder of our own, since PASS_RAY_CACHE may name one that holds other things.
    folder = Path(os.environ.get("PASS_RAY_CACHE") or user_cache_path("pass-ray"), "pass-ray-files")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    key = hashlib.sha256(name.encode()).hexdigest()[:32]
    kept = folder / f"{key}{suffix}"
    with FileLock(folder / f".{key[:2]}.lock"):
        if not kept.exists():
            _make_room(folder, size)
            with storage.writing(str(kept)) as unfinished:
                write(unfinished)
        os.utime(kept, ns=(time.time_ns(),) * 2)  # The clock of `touch` is coarse, and would tie.
    return str(kept)


def cache_limit() -> float:
    """The most bytes that the cache keeps on this node."""
    return float(os.environ.get("PASS_RAY_CACHE_GB", "20")) * 1e9


def _make_room(folder: Path, needed: int) -> None:
    limit = cache_limit()
    listed = storage.list_files(str(folder), recursive=False)
    files = [file for name, file in listed.items() if _OWN_FILE.fullmatch(name)]
    used = sum(file.size for file in files)
    for file in sorted(files, key=lambda file: file.mtime_ns):
        if used + needed <= limit or time.time() - file.mtime_ns / 1e9 < _IN_USE_SECONDS:
            return
        with suppress(FileNotFoundError):
            os.remove(file.path)  # Whoever has it open keeps reading it.
        used -= file.size
