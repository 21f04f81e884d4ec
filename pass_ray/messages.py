"""What the user is told: notes along the way, and mistakes with their fix."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from typing import TextIO


class InputError(ValueError):
    """Wrong settings or input. The command prints the message alone and exits with 2."""


class JobError(RuntimeError):
    """The job could not go on. The command prints the message alone and exits with 1."""


def storage_failure(error: OSError) -> JobError:
    """What the user is told when a disk or a bucket fails."""
    return JobError(f"Storage failed: {error}\nMend that, and run the same command to resume.")


def require(condition: object, message: str) -> None:
    """Raise InputError with `message` unless `condition` holds."""
    if not condition:
        raise InputError(message)


def require_extra(extra: str, *modules: str) -> None:
    """Raise InputError, with the command that installs `extra`, if any module is missing."""
    require(
        all(map(find_spec, modules)),
        f"This needs the `{extra}` extra. In pass-ray's folder, run: pip install '.[{extra}]'",
    )


def require_supported_system() -> None:
    """Raise JobError on a system that jobs can't run on. Kernels and models work on any."""
    if sys.platform not in ("linux", "darwin"):
        raise JobError(
            f"pass-ray's jobs run on Linux and macOS, and this is {sys.platform}. "
            "On Windows, install and run it inside WSL 2."
        )


_pinned: list[TextIO] = []


@contextmanager
def messages_to(stream: TextIO) -> Iterator[None]:
    """Keep our messages going to `stream` while `sys.stdout` leads elsewhere."""
    _pinned.append(stream)
    try:
        yield
    finally:
        _pinned.pop()


def user_stream() -> TextIO:
    """Where messages for the user go."""
    return _pinned[0] if _pinned else sys.stdout


def say(text: str) -> None:
    """Print a message for the user."""
    print(printable(text), file=user_stream(), flush=True)


def printable(text: str) -> str:
    """Escape control characters, so that a file name can't steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def name_some(names: Iterable[object], most: int = 5, separator: str = ", ") -> str:
    """The first few names, and how many more there are."""
    every = list(names)
    rest = [f"and {len(every) - most:,} more"] if len(every) > most else []
    return separator.join([*map(str, every[:most]), *rest])


def counted(number: int, noun: str) -> str:
    """As in "1 patch" or "1,200 patches"."""
    plural = "es" if noun.endswith(("s", "ch", "x")) else "s"
    return f"{number:,} {noun}{'' if number == 1 else plural}"


def tally(counts: Mapping[str, int]) -> str:
    """As in "3 ok, 1 failed"."""
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())
