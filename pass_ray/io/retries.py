"""Retries for object storage, beyond those that pyarrow makes itself.

The AWS SDK writes an error's text into the buffer meant for the data. If a read is shorter than
that text, it reports a failure of its own, and does not retry even a throttled request.
"""

import io
import os
import time
from collections.abc import Callable
from typing import Any, TypeVar

Value = TypeVar("Value")
FIRST_WAIT_SECONDS = 0.05  # Each wait is twice the last, as the AWS SDK's are.
_SHORT_READ_FAILURE = "Failed to flush response stream"


def retry_seconds() -> float:
    """For how long a request is retried."""
    return max(float(os.environ.get("PASS_RAY_RETRY_SECONDS", "100")), 2 * FIRST_WAIT_SECONDS)


def retrying(read: Callable[[], Value]) -> Value:
    """`read()`, tried again with growing waits if it was a short read that the server refused."""
    wait = FIRST_WAIT_SECONDS
    while True:
        try:
            return read()
        except OSError as error:
            if _SHORT_READ_FAILURE not in str(error) or 2 * wait > retry_seconds():
                raise
        time.sleep(wait)
        wait *= 2


class RemoteFile(io.RawIOBase):
    """A pyarrow file whose reads are retried. `read_at` may be called from any thread."""

    def __init__(self, file: Any) -> None:
        self._file = file
        self._position = 0
        self.length: int = file.size()

    def read_at(self, offset: int, length: int) -> bytes:
        """One request. Fewer bytes than `length` if the file ends sooner."""
        length = min(length, self.length - offset)
        return retrying(lambda: self._file.read_at(length, offset)) if length > 0 else b""

    def read(self, size: int | None = -1) -> bytes:
        content = self.read_at(self._position, self.length if size is None or size < 0 else size)
        self._position += len(content)
        return content

    def readall(self) -> bytes:
        return self.read()

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        content = self.read(len(view))
        view[: len(content)] = content
        return len(content)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        starts = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self.length}
        self._position = starts[whence] + offset
        return self._position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def close(self) -> None:
        self._file.close()
        super().close()
