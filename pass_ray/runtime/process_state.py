"""A job leaves its caller's process as it found it, however many jobs run in it at once."""

import faulthandler
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Generic, TypeVar

Value = TypeVar("Value")
# Those that Ray, torch, OpenCV and scikit-learn set. The caller's threads may set others.
_LIBRARY_VARIABLES = (
    *("RAY_", "TUNE_", "PYTHONBREAKPOINT", "TORCHINDUCTOR_", "TRITON_", "CUFILE_", "KMP_"),
    *("LD_LIBRARY_PATH", "QT_QPA_"),
)
_SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR1") if hasattr(signal, name)
]


class Shared(Generic[Value]):
    """A context that the first of its users opens and the last closes, in whatever threads."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._users = 0
        self._stack = ExitStack()
        self._value: Value

    @contextmanager
    def use(self, opener: Callable[[], AbstractContextManager[Value]]) -> Iterator[Value]:
        """Yield the value of `opener()`, which is called only if no user has it open."""
        with self._lock:
            if not self._users:
                self._value = self._stack.enter_context(opener())
            self._users += 1
        try:
            yield self._value
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._stack.close()


_settings: dict[str, list[tuple[object, str | None]]] = {}  # By variable: the original comes first.
_settings_lock = threading.Lock()
_hooks = Shared[None]()


def _set_variable(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value


@contextmanager
def environment(changes: Mapping[str, str | None]) -> Iterator[None]:
    """Set variables for a while. None unsets one. Uses may overlap, and end in any order."""
    user = object()
    with _settings_lock:
        for name, value in changes.items():
            _settings.setdefault(name, [(None, os.environ.get(name))]).append((user, value))
            _set_variable(name, value)
    try:
        yield
    finally:
        with _settings_lock:
            for name in changes:
                left = [setting for setting in _settings.pop(name) if setting[0] is not user]
                _set_variable(name, left[-1][1])
                if len(left) > 1:
                    _settings[name] = left


@contextmanager
def restoring_process() -> Iterator[None]:
    """Put back the signal handlers, hooks and variables that libraries change. Also a decorator."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    handlers = {number: signal.getsignal(number) for number in _SIGNALS if in_main_thread}
    try:
        with _hooks.use(_restoring_hooks):
            yield
    finally:
        for number, handler in handlers.items():
            if handler is not None:  # None is a handler that Python did not install.
                signal.signal(number, handler)


@contextmanager
def _restoring_hooks() -> Iterator[None]:
    hooks = sys.excepthook, threading.excepthook
    had_faulthandler = faulthandler.is_enabled()
    variables = dict(os.environ)
    try:
        yield
    finally:
        sys.excepthook, threading.excepthook = hooks
        if not had_faulthandler:
            faulthandler.disable()
        for name in variables.keys() | os.environ.keys():
            if name.startswith(_LIBRARY_VARIABLES):
                _set_variable(name, variables.get(name))
