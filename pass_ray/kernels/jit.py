"""Compile kernels with numba once per machine.

numba keys its cache by source path, so each `ray job submit --working-dir` upload would compile
again. Ours is keyed by the text of all the kernels, which also catches edits to imported helpers.
"""

import hashlib
import os
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from filelock import FileLock
from numba.core.caching import UserWideCacheLocator
from numba.core.compiler_lock import global_compiler_lock
from platformdirs import user_cache_path

Function = TypeVar("Function", bound=Callable[..., Any])


@cache
def _cache_folder() -> Path:
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    root = Path(os.environ.get("NUMBA_CACHE_DIR") or user_cache_path("pass-ray"))
    return root / f"kernels-{hashlib.sha256(sources).hexdigest()[:16]}"


class ContentLocator(UserWideCacheLocator):
    """Points numba at the folder that is named after the kernels' text."""

    def get_cache_path(self) -> str:
        return str(_cache_folder())

    def get_source_stamp(self) -> str:
        return _cache_folder().name


def _compile_in_turn(compile_or_load: Callable[[Any], Any], name: str, signature: Any) -> Any:
    """Let one process compile while the others on the machine wait, and then load its work."""
    if any(_cache_folder().glob(f"*.{name}-*.nbc")):
        return compile_or_load(signature)
    with global_compiler_lock, FileLock(_cache_folder() / "lock", is_singleton=True):
        return compile_or_load(signature)


def kernel(function: Function) -> Function:
    """Compile `function` on first use: serial, without the GIL, and cached on disk."""
    compiled: Any = numba.njit(nogil=True, error_model="numpy")(function)
    config: Any = numba.config
    others = config.CACHE_LOCATOR_CLASSES
    config.CACHE_LOCATOR_CLASSES = f"{__name__}.{ContentLocator.__name__}"
    try:
        compiled.enable_caching()
    except RuntimeError:
        pass  # No writable cache folder: this process compiles for itself.
    else:
        compiled.compile = partial(_compile_in_turn, compiled.compile, function.__name__)
    finally:
        config.CACHE_LOCATOR_CLASSES = others
    return cast(Function, compiled)
