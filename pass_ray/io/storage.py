"""Files on a local disk, s3:// or gs://, all named by plain strings."""

import math
import os
import posixpath
import tempfile
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cache
from pathlib import Path
from typing import BinaryIO, TypeVar, cast
from urllib.parse import urlsplit

from pyarrow import fs

from pass_ray.io.retries import FIRST_WAIT_SECONDS, RemoteFile, retry_seconds, retrying
from pass_ray.messages import require

PathLike = str | os.PathLike[str]
Item = TypeVar("Item")
_READS_AHEAD = 8
PARTIAL_SUFFIX = ".pass-ray-partial"
_COPY_BYTES = 16 << 20  # For each request.

join = posixpath.join
parent = posixpath.dirname
name = posixpath.basename


def is_remote(path: str) -> bool:
    """Whether `path` is in object storage."""
    return "://" in path


def absolute(path: PathLike) -> str:
    """`path` with links and ~ resolved. Raises InputError for a URI that is not supported."""
    text = os.fspath(path)
    if not is_remote(text):
        return Path(text).expanduser().resolve().as_posix()
    _split_uri(text)
    return text.rstrip("/")


def _split_uri(uri: str) -> tuple[str, str, str]:
    scheme, inner = uri.split("://", 1)
    bucket = inner.split("/", 1)[0]
    require(scheme in ("s3", "gs"), f"{scheme}:// is not supported. Use a path, s3:// or gs://.")
    require(
        "@" not in bucket and ":" not in bucket and "?" not in inner,
        f"Give {scheme}://BUCKET/KEY alone. Put keys and the endpoint in the environment.",
    )
    return scheme, bucket, inner


@cache
def _bucket(scheme: str, bucket: str) -> fs.FileSystem:
    """It retries throttled and failed requests, with growing waits, for a limited time."""
    seconds = retry_seconds()
    if scheme == "s3":
        endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
        attempts = math.ceil(math.log2(seconds / FIRST_WAIT_SECONDS)) + 1
        return fs.S3FileSystem(
            region=None if endpoint else fs.resolve_s3_region(bucket),
            endpoint_override=endpoint,
            retry_strategy=fs.AwsDefaultS3RetryStrategy(max_attempts=attempts),
            allow_delayed_open=True,  # A small file then takes one request, and not three.
        )
    emulator = urlsplit(os.environ.get("STORAGE_EMULATOR_HOST", ""))  # Google's own variable.
    return fs.GcsFileSystem(
        anonymous=bool(emulator.netloc),
        scheme=emulator.scheme or None,
        endpoint_override=emulator.netloc or None,
        retry_time_limit=timedelta(seconds=seconds),
    )


def locate(path: str) -> tuple[fs.FileSystem, str]:
    """The file system that holds `path`, and its name there."""
    if not is_remote(path):
        return fs.LocalFileSystem(), path
    scheme, bucket, inner = _split_uri(path)
    return _bucket(scheme, bucket), inner


def info(path: str) -> fs.FileInfo:
    """The type, size and time of `path`. A missing one has the type NotFound."""
    system, inner = locate(path)
    return system.get_file_info(inner)


def exists(path: str) -> bool:
    """Whether there is a file or a folder at `path`."""
    return bool(info(path).type != fs.FileType.NotFound)


def is_folder(path: str) -> bool:
    """In a bucket, a folder is a prefix that some key has."""
    return bool(info(path).type == fs.FileType.Directory)


def list_files(folder: str, recursive: bool = True) -> dict[str, fs.FileInfo]:
    """The files under `folder`, sorted, by their paths from it."""
    system, inner = locate(folder)
    found = system.get_file_info(fs.FileSelector(inner, allow_not_found=True, recursive=recursive))
    start = len(inner.rstrip("/")) + 1
    return dict(sorted((file.path[start:], file) for file in found if file.is_file))


def stamps(paths: Iterable[str]) -> Iterator[tuple[int, int] | None]:
    """Each file's size and modification time, or None if it is missing."""
    listing = cache(lambda folder: list_files(folder, recursive=False))  # One request for 1,000.
    for path in paths:
        if is_remote(path):
            file = listing(parent(path)).get(name(path))
            yield None if file is None else (file.size, file.mtime_ns)
        else:
            try:
                status = os.stat(path)
                yield status.st_size, status.st_mtime_ns
            except (OSError, ValueError):
                yield None


def open_file(path: str) -> BinaryIO:
    """A seekable file to read. Raises FileNotFoundError, or another OSError."""
    if not is_remote(path):
        return open(path, "rb")
    system, inner = locate(path)
    return cast(BinaryIO, RemoteFile(system.open_input_file(inner)))


def read_bytes(path: str) -> bytes:
    """All of a file."""
    with open_file(path) as file:
        return file.read()


@contextmanager
def writing(path: str) -> Iterator[str]:
    """A local file to fill. It then appears at `path` whole, or not at all."""
    folder = tempfile.gettempdir() if is_remote(path) else parent(path)
    os.makedirs(folder, exist_ok=True)
    partial = join(folder, f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    try:
        yield partial
        if is_remote(path):
            copy(partial, path)
        else:
            os.replace(partial, path)
    finally:
        with suppress(FileNotFoundError):
            os.remove(partial)


def write_bytes(path: str, content: bytes) -> None:
    """The file appears whole, or not at all."""
    with writing(path) as partial:
        Path(partial).write_bytes(content)


def write_many(files: Mapping[str, bytes]) -> None:
    """`write_bytes` for each path, with several requests under way at once."""
    if any(map(is_remote, files)):
        list(read_ahead(lambda path: write_bytes(path, files[path]), files))
    else:
        for path, content in files.items():
            write_bytes(path, content)


def copy(source: str, target: str) -> None:
    """One file, between any two disks or buckets."""
    source_system, source = locate(source)
    target_system, target = locate(target)
    systems = {"source_filesystem": source_system, "destination_filesystem": target_system}
    retrying(lambda: fs.copy_files(source, target, chunk_size=_COPY_BYTES, **systems))


def move(source: str, target: str) -> None:
    """Within one disk or one bucket. A file at `target` is replaced."""
    if is_remote(source):
        system, inner = locate(source)
        system.move(inner, locate(target)[1])
    else:
        os.makedirs(parent(target), exist_ok=True)
        os.replace(source, target)


def after_move(path: str, old_folder: str, new_folder: str) -> list[str]:
    """Where `path` may be now that a folder has moved: moved along with it, or where it was."""
    if old_folder == new_folder or is_remote(path) != is_remote(old_folder):
        return [path]
    relative = posixpath.relpath(f"/{path}", f"/{old_folder}")
    scheme, separator, folder = new_folder.rpartition("://")
    moved = posixpath.normpath(join(folder, relative))
    return [path] if moved.startswith(".") else [scheme + separator + moved, path]


def read_ahead(read: Callable[[str], Item], names: Iterable[str]) -> Iterator[Item]:
    """`map`, with several reads under way at once, which hides a network's latency."""
    with ThreadPoolExecutor(_READS_AHEAD) as threads:
        ahead = deque[Future[Item]]()
        for each in names:
            ahead.append(threads.submit(read, each))
            if len(ahead) == _READS_AHEAD:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()


def remove(path: str) -> None:
    """Remove a file, if it is there."""
    system, inner = locate(path)
    with suppress(FileNotFoundError):
        system.delete_file(inner)


def remove_folder(path: str) -> None:
    """Remove a folder and all in it, if it is there."""
    system, inner = locate(path)
    # On Google Storage a missing folder is another error, and an emptied one is "not found".
    with suppress(FileNotFoundError):
        if is_folder(path):
            system.delete_dir(inner)
