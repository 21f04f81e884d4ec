"""Attach to the job's cluster, or start a private Ray for as long as any job needs it."""

import importlib
import logging
import os
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
import ray

from pass_ray.messages import InputError
from pass_ray.runs.run_folder import Run
from pass_ray.runtime.job_paths import is_submitted
from pass_ray.runtime.local_ray import private_environment
from pass_ray.runtime.process_state import Shared, environment
from pass_ray.runtime.shared_storage import Probes, probing
from pass_ray.settings import RunOptions

_RAY_LOGGERS = ("ray", "ray.data", "ray.train", "ray.tune")
_ray = Shared[str | None]()
_quiet = Shared[None]()


@dataclass(frozen=True)
class Session:
    """A job's time on Ray."""

    options: RunOptions = field(default_factory=RunOptions)
    probes: Probes = field(default_factory=Probes)
    """What each worker checks before it does anything."""
    dashboard: str | None = None


@contextmanager
def connect(
    options: RunOptions, run: Run | None = None, inputs: Any = (), dashboard: bool = False
) -> Iterator[Session]:
    """Keep Ray up while this is open. `inputs` are the paths that the workers will read.

    A Ray that the caller has started is used as it is, and left running.
    """
    with ExitStack() as stack:
        url = stack.enter_context(_ray.use(lambda: _running_ray(options, dashboard)))
        if not options.verbose:
            stack.enter_context(_quiet.use(_errors_only))
        if options.reader != "auto":
            from pass_ray.io.slide import use_reader

            stack.callback(use_reader, use_reader(options.reader))
        yield Session(options, stack.enter_context(probing(run, pd.Series(inputs).array)), url)


@contextmanager
def _running_ray(options: RunOptions, dashboard: bool) -> Iterator[str | None]:
    """Yields the dashboard's address, if it has started one."""
    if ray.is_initialized():
        importlib.import_module("ray.data")
        yield None
        return
    address = options.address or (os.environ["RAY_ADDRESS"] if is_submitted() else None)
    # Ray's processes die with the thread that starts them, so that thread is one of their own.
    # Off the main thread, Ray also leaves the signal handlers alone.
    with ExitStack() as stack:
        for_init = {} if address else stack.enter_context(private_environment())
        owner = stack.enter_context(ThreadPoolExecutor(1))
        stack.callback(_shut_down, owner)
        # Ray's start is mostly waiting, which hides this slow import.
        importer = threading.Thread(target=importlib.import_module, args=("ray.data",))
        importer.start()
        stack.callback(importer.join)
        context = owner.submit(_start, address, for_init, options.verbose, dashboard).result()
        importer.join()
        yield context.dashboard_url or None


def _start(address: str | None, variables: dict[str, str], verbose: bool, dashboard: bool) -> Any:
    output: dict[str, Any] = {"log_to_driver": verbose, "configure_logging": verbose}
    with ExitStack() as stack:
        if not verbose:
            stack.enter_context(_quiet.use(_errors_only))
        if not address:
            with environment(variables):
                return ray.init("local", include_dashboard=dashboard, **output)
        try:
            return ray.init(address, **output)
        except ConnectionError as error:
            raise InputError(f"No Ray cluster answers at {address}: {error}") from None


def _shut_down(owner: ThreadPoolExecutor) -> None:
    """Wait for Ray's processes to end. A second Ctrl-C must not leave half of them behind."""
    ending = owner.submit(ray.shutdown, wait_for_processes=True)
    while not ending.done():
        with suppress(KeyboardInterrupt):
            ending.exception()
    ending.result()


@contextmanager
def _errors_only() -> Iterator[None]:
    """Hide Ray's notes on its own work. Its session folder keeps its logs either way."""
    handlers = [
        handler
        for name in _RAY_LOGGERS
        for handler in logging.getLogger(name).handlers
        if isinstance(handler, logging.StreamHandler)
        and not isinstance(handler, logging.FileHandler)
    ]

    def is_error(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.ERROR

    for handler in handlers:
        handler.addFilter(is_error)
    try:
        yield
    finally:
        for handler in handlers:
            handler.removeFilter(is_error)
