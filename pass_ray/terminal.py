"""The command's hold on its own process. A job that is called from Python does none of this."""

import os
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout

from pass_ray.messages import InputError, JobError, messages_to, require_supported_system, say


@contextmanager
def owning_process(verbose: bool) -> Iterator[None]:
    """Stop on SIGTERM as on Ctrl-C and, unless `verbose`, show no output but ours."""
    require_supported_system()
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            before = signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
            stack.callback(signal.signal, signal.SIGTERM, before or signal.SIG_DFL)
            if not verbose:
                stack.enter_context(_other_output_to_log())
        yield


@contextmanager
def _other_output_to_log() -> Iterator[None]:
    """The log is kept only if something unforeseen fails."""
    sys.stderr.flush()
    terminal = os.dup(2)
    with tempfile.NamedTemporaryFile(
        "w", 1, prefix="pass-ray-", suffix=".log", delete=False
    ) as log:
        os.dup2(log.fileno(), 2)
        keep = False
        try:
            hidden = open(2, "w", 1, closefd=False)  # noqa: SIM115  Loggers may hold on to it.
            with messages_to(sys.stdout), redirect_stdout(hidden), redirect_stderr(hidden):
                yield
        except Exception as error:
            if keep := not isinstance(error, (InputError, JobError, OSError)):
                say(f"Ray's messages are in {log.name}")
            raise
        finally:
            os.dup2(terminal, 2)
            os.close(terminal)
            log.close()
            if not keep:
                os.remove(log.name)
