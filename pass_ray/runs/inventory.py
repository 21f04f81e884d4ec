"""The files that a run wrote, and whether each is still as the run left it."""

import os
from collections.abc import Iterable, Mapping
from functools import cache, cached_property
from typing import NamedTuple

from isal import isal_zlib
from pyarrow import fs

from pass_ray.io import storage

_READ_BYTES = 8 << 20


class FileRecord(NamedTuple):
    """The checksum recognises a file whose time has changed, as it does in a copied folder."""

    size: int
    mtime_ns: int
    checksum: int

    def __str__(self) -> str:
        return " ".join(map(str, self))

    @classmethod
    def parse(cls, text: str) -> "FileRecord":
        """From the text that `str` gives."""
        return cls(*map(int, text.split()))


def checksum(content: bytes) -> int:
    """CRC-32, which costs far less than writing the file."""
    return isal_zlib.crc32(content)


def file_checksum(path: str) -> int:
    """`checksum` of a file, read in pieces."""
    total = 0
    with storage.open_file(path) as file:
        while block := file.read(_READ_BYTES):
            total = isal_zlib.crc32(block, total)
    return total


def is_under(name: str, outputs: Iterable[str]) -> bool:
    """Whether `name` is one of `outputs`, or lies in a folder that is."""
    return any(name == output or name.startswith(f"{output}/") for output in outputs)


class Inventory:
    """Compares the `files` of run.json with what `out` holds when it is first asked."""

    def __init__(self, out: str, files: Mapping[str, str]) -> None:
        self.out = out
        self.files = {name: FileRecord.parse(text) for name, text in files.items()}
        self._is_real_folder = cache(lambda folder: os.path.realpath(folder) == folder)

    @cached_property
    def present(self) -> dict[str, fs.FileInfo]:
        """Every file in OUT, recorded or not."""
        return storage.list_files(self.out)

    def missing(self) -> list[str]:
        """The recorded files that are gone."""
        return [name for name in self.files if name not in self.present]

    def is_linked(self, name: str) -> bool:
        """Whether `name` leads through a symbolic link, and so to a file that is not this run's."""
        if storage.is_remote(self.out):
            return False
        path = os.path.normpath(storage.join(self.out, name))
        return os.path.islink(path) or not self._is_real_folder(os.path.dirname(path))

    def is_intact(self, name: str) -> bool:
        """Whether the run wrote `name`, and it is there and unchanged."""
        recorded = self.files.get(name)
        found = self.present.get(name)
        if not recorded or not found or found.size != recorded.size or self.is_linked(name):
            return False
        if found.mtime_ns == recorded.mtime_ns:
            return True
        return file_checksum(storage.join(self.out, name)) == recorded.checksum

    def users_own(self, names: Iterable[str]) -> list[str]:
        """Those of `names` at which the user has put a file or a link, or edited ours."""
        return [
            name
            for name in names
            if (name in self.present and not self.is_intact(name)) or self.is_linked(name)
        ]
