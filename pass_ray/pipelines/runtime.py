"""Attach to the job's cluster, or start a private Ray for the job's length."""

import importlib
import os
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from typing import Any

import pandas as pd
import ray

from pass_ray.io.run import Run
from pass_ray.messages import InputError, JobError, say, speaking_to
from pass_ray.pipelines.privacy import environment, private_environment
from pass_ray.pipelines.sharing import witnesses
from pass_ray.pipelines.submission import is_submitted
from pass_ray.settings import RunOptions


@dataclass(frozen=True)
class Session:
    """A job's time on Ray. Each worker checks that it sees `shared` before it does anything."""

    workers: int | None
    shared: list[str]
    dashboard: str | None


@contextmanager
def connect(
    options: RunOptions, run: Run | None = None, inputs: Any = (), dashboard: bool = False
) -> Iterator[Session]:
    """Keep Ray up while this is open. `inputs` are the paths that the workers will read.

    A Ray that the caller has started is used as it is, and left running.
    """
    with ExitStack() as stack:
        if not options.verbose:
            stack.enter_context(_chatter_to_log())
        url = None if ray.is_initialized() else _start(stack, options, dashboard)
        yield Session(options.workers, witnesses(run, pd.Series(inputs).array), url)


def _start(stack: ExitStack, options: RunOptions, dashboard: bool) -> str | None:
    address = options.address or (os.environ["RAY_ADDRESS"] if is_submitted() else None)
    for_init = {} if address else stack.enter_context(private_environment())
    stack.callback(_shut_down)
    # Ray's start is mostly waiting, which hides this slow import.
    importer = threading.Thread(target=importlib.import_module, args=("ray.data",))
    importer.start()
    stack.callback(importer.join)
    if address:
        try:
            context = ray.init(address, log_to_driver=options.verbose)
        except ConnectionError as error:
            raise InputError(f"No Ray cluster answers at {address}: {error}") from None
    else:
        with environment(for_init):
            context = ray.init("local", include_dashboard=dashboard, log_to_driver=options.verbose)
    importer.join()
    return context.dashboard_url or None


def _shut_down() -> None:
    """Wait for Ray's processes to end. A second Ctrl-C must not leave half of them behind."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            before = signal.signal(signal.SIGINT, signal.SIG_IGN)
            stack.callback(signal.signal, signal.SIGINT, before)
        ray.shutdown(wait_for_processes=True)


@contextmanager
def _chatter_to_log() -> Iterator[None]:
    """Send all output but ours to a file, which is kept only if something unforeseen fails.

    Ray's complete logs stay in its own session folder either way.
    """
    sys.stderr.flush()
    terminal = os.dup(2)
    with tempfile.NamedTemporaryFile(
        "w", 1, prefix="pass-ray-", suffix=".log", delete=False
    ) as log:
        os.dup2(log.fileno(), 2)
        keep = False
        try:
            hidden = open(2, "w", 1, closefd=False)  # noqa: SIM115  Loggers may hold on to it.
            with speaking_to(sys.stdout), redirect_stdout(hidden), redirect_stderr(hidden):
                yield
        except Exception as error:
            if keep := not isinstance(error, (InputError, JobError, OSError)):
                say(f"Ray's messages are in {log.name}")
            raise
        finally:
            os.dup2(terminal, 2)
            os.close(terminal)
            if not keep:
                os.remove(log.name)
