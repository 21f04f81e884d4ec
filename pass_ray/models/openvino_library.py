"""OpenVINO and NNCF, without the usage reports that each sends from the moment it is imported."""

import importlib
import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

_TELEMETRY = "openvino_telemetry"


def is_installed() -> bool:
    return importlib.util.find_spec("openvino") is not None


def import_quietly(name: str) -> Any:
    """Import openvino or nncf. Each uses a stub of its own if it can't import the telemetry."""
    with without_telemetry():
        return importlib.import_module(name)


@contextmanager
def without_telemetry() -> Iterator[None]:
    """Hide the telemetry package. If the caller's own program has loaded it, mute it instead."""
    if sender := sys.modules.get(f"{_TELEMETRY}.utils.sender"):
        with mock.patch.object(sender.TelemetrySender, "send"):
            yield
        return
    is_hidden = _TELEMETRY in sys.modules
    sys.modules[_TELEMETRY] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        if not is_hidden:
            sys.modules.pop(_TELEMETRY, None)
