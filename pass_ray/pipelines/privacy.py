"""The environment in which a Ray that we start stays on this machine.

By default Ray listens on every interface, asks the cloud metadata services who it is, and posts to
a usage server even when usage statistics are off.
"""

import os
import secrets
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

_PRIVATE = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On any system: bind to and advertise loopback.
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "RAY_DATA_USAGE_DISABLED": "1",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "RAY_ADDRESS": None,
    "RAY_API_SERVER_ADDRESS": None,
}
_SHARED_FROM_HOME = (".cache", ".config", ".local", ".aws", "Library")


@contextmanager
def environment(changes: Mapping[str, str | None]) -> Iterator[None]:
    """Set variables for a while. None unsets one."""

    def apply(values: Mapping[str, str | None]) -> None:
        for name, value in values.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value

    before = {name: os.environ.get(name) for name in changes}
    apply(changes)
    try:
        yield
    finally:
        apply(before)


@contextmanager
def private_environment() -> Iterator[dict[str, str]]:
    """Keep Ray private while this is open. Yields more variables, for `ray.init` alone."""
    with environment(_PRIVATE), tempfile.TemporaryDirectory(prefix="pass-ray-home-") as home:
        # Only this file, in the home of Ray's own processes, stops the metadata requests.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        with suppress(OSError):
            (Path.home() / ".cache").mkdir(exist_ok=True)
        for name in _SHARED_FROM_HOME:
            if (Path.home() / name).exists():
                Path(home, name).symlink_to(Path.home() / name)
        from ray._private import ray_constants

        # Ray read the variable on import, which a user's program may have done long before.
        before, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False
        try:
            yield {
                "HOME": home,
                "RAY_preload_python_modules": "pass_ray.pipelines.preload",
                **_users_token(),
            }
        finally:
            ray_constants.ENABLE_RAY_CLUSTER = before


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
