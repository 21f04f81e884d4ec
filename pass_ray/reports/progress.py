"""One progress bar on a terminal, or a line now and then in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.control import Control
from rich.markup import escape
from rich.progress import Progress
from rich.segment import ControlType

from pass_ray.messages import say, user_stream

_LOG_SECONDS = 30


@contextmanager
def progress(title: str, total: int) -> Iterator[Callable[..., None]]:
    """Yields a function to call after each of `total` steps. It takes a `status` to show."""
    console = Console(file=user_stream())
    if console.is_terminal:
        with Progress(
            console=console,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
            refresh_per_second=4,
        ) as bar:
            task = bar.add_task(title, total=total)
            yield lambda status="": bar.update(
                task, advance=1, description=escape(f"{title} {status}")
            )
        return
    done = 0
    said = time.monotonic()

    def advance(status: str = "") -> None:
        nonlocal done, said
        done += 1
        if time.monotonic() - said > _LOG_SECONDS:
            said = time.monotonic()
            say(f"{title}: {done / total:.0%} {status}".rstrip())

    say(f"{title}...")
    yield advance


def say_above_bar(text: str) -> None:
    """`say`, on a line of its own while a progress bar shows."""
    Console(file=user_stream()).control(
        Control.move_to_column(0), Control((ControlType.ERASE_IN_LINE, 2))
    )
    say(text)
