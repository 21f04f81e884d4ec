"""One progress bar on a terminal, or a line now and then in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress

from pass_ray.messages import say, user_stream

_LOG_SECONDS = 30


@contextmanager
def progress(title: str, total: int) -> Iterator[Callable[[], None]]:
    """Yields a function to call after each of `total` steps."""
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
            yield lambda: bar.advance(task)
        return
    done, said = 0, time.monotonic()

    def advance() -> None:
        nonlocal done, said
        done += 1
        if time.monotonic() - said > _LOG_SECONDS:
            said = time.monotonic()
            say(f"{title}: {done / total:.0%}")

    say(f"{title}...")
    yield advance
