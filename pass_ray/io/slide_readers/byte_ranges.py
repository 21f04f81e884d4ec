"""Parts of a file, on a disk or in object storage."""

import io
import threading
import weakref
from collections import OrderedDict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, cast

from pass_ray.io import storage

Span = tuple[int, int]  # An offset and a length.
_HEADER_BUFFER = 4096  # A header is read a few bytes at a time.
_HELD_BYTES = 128 << 20
_LARGEST_REQUEST = 4 << 20
_LARGEST_GAP = 64  # Writers pad between tiles.
_REQUESTS_AT_ONCE = 16


class ByteRanges:
    """Reads parts of a file, from any thread. `file` is for parsers, and closes with this."""

    def __init__(self, path: str) -> None:
        self.is_remote = storage.is_remote(path)
        self._raw = cast(Any, storage.open_file(path))
        self.file: Any = self._raw
        if self.is_remote:
            self.file = io.BufferedReader(self._raw, _HEADER_BUFFER)
        self._held: OrderedDict[Span, bytes] = OrderedDict()
        self._held_bytes = 0
        self._lock = threading.Lock()
        weakref.finalize(self, self.file.close)

    def read(self, offset: int, length: int) -> bytes:
        """Fewer bytes than `length` if the file ends sooner."""
        if self.is_remote:
            return self._held.get((offset, length)) or self._request(offset, length)
        with self._lock:
            self.file.seek(offset)
            return self.file.read(length)

    def prefetch(self, spans: Iterable[Span]) -> None:
        """Fetch spans of a remote file for `read`: neighbours in one request, and many at once."""
        with self._lock:
            wanted = set(spans)
            for span in wanted & self._held.keys():
                self._held.move_to_end(span)
            runs = _runs(sorted(wanted - self._held.keys()))
        if not runs:
            return
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
            for run, content in zip(runs, pool.map(self._request_run, runs), strict=True):
                for offset, length in run:
                    self._hold((offset, length), content[offset - run[0][0] :][:length])

    def _request_run(self, run: list[Span]) -> memoryview:
        start = run[0][0]
        return memoryview(self._request(start, max(map(sum, run)) - start))

    def _request(self, offset: int, length: int) -> bytes:
        return self._raw.read_at(offset, length)

    def _hold(self, span: Span, content: memoryview) -> None:
        with self._lock:
            if span not in self._held:
                self._held[span] = bytes(content)
                self._held_bytes += len(content)
            while self._held_bytes > _HELD_BYTES:
                self._held_bytes -= len(self._held.popitem(last=False)[1])


def _runs(spans: list[Span]) -> list[list[Span]]:
    """Sorted spans, in groups that lie end to end."""
    runs: list[list[Span]] = []
    for offset, length in spans:
        is_next = runs and offset - sum(runs[-1][-1]) <= _LARGEST_GAP
        if is_next and offset - runs[-1][0][0] < _LARGEST_REQUEST:
            runs[-1].append((offset, length))
        else:
            runs.append([(offset, length)])
    return runs
