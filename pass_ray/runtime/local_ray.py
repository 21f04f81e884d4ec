"""The environment in which a Ray that we start stays on this machine.

By default Ray listens on every interface, asks the cloud metadata services who it is, and posts to
a usage server even when usage statistics are off.
"""

import os
import secrets
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pass_ray.runtime import ray_internals
from pass_ray.runtime.process_state import environment

_PRIVATE = {
    **ray_internals.LOOPBACK_ONLY,
    **ray_internals.NO_REPORTING,
    **ray_internals.NO_UV_UPLOAD,
    "RAY_USAGE_STATS_ENABLED": "0",
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "RAY_ADDRESS": None,
    "RAY_API_SERVER_ADDRESS": None,
}
_SHARED_FROM_HOME = (".cache", ".config", ".local", ".aws", "Library")


@contextmanager
def private_environment() -> Iterator[dict[str, str]]:
    """Keep Ray private while this is open. Yields more variables, for `ray.init` alone."""
    with environment(_PRIVATE), tempfile.TemporaryDirectory(prefix="pass-ray-home-") as home:
        Path(home, ray_internals.BOOTSTRAP_FILE).write_text("{}")
        with suppress(OSError):
            (Path.home() / ".cache").mkdir(exist_ok=True)
        for name in _SHARED_FROM_HOME:
            if (Path.home() / name).exists():
                Path(home, name).symlink_to(Path.home() / name)
        with ray_internals.loopback_only():
            preload = {ray_internals.PRELOAD_VARIABLE: "pass_ray.runtime.preload"}
            yield {"HOME": home, **preload, **_users_token()}


def _users_token() -> dict[str, str]:
    """Keep the token in the real home, where `ray.init` would put it and Ray's tools look."""
    if {"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"} & set(os.environ):
        return {}
    token = Path.home() / ".ray" / "auth_token"
    with suppress(OSError):  # It exists, or the home is read-only and Ray makes its own.
        token.parent.mkdir(mode=0o700, exist_ok=True)
        token.touch(mode=0o600, exist_ok=False)
        token.write_text(secrets.token_hex(32))
    return {"RAY_AUTH_TOKEN_PATH": str(token)} if token.exists() else {}
