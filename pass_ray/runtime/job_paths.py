"""Whether this process came from `ray job submit`, and what its paths then mean."""

import json
import os
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import pandas as pd

from pass_ray.io import storage
from pass_ray.messages import require_supported_system
from pass_ray.runtime.ray_internals import JOB_VARIABLE
from pass_ray.settings.data import DataSettings

Data: TypeAlias = storage.PathLike | pd.DataFrame
Settings = TypeVar("Settings", bound=DataSettings)


def is_submitted() -> bool:
    """Whether `ray job submit` started this process."""
    return JOB_VARIABLE in os.environ


def output_path(path: storage.PathLike) -> str:
    """An absolute path that outlives the job.

    In a submitted job, a relative path starts from $PASS_RAY_RESULTS. If that is unset, and the job
    runs in the temporary upload that `--working-dir` makes, it starts from ~/pass-ray-results.
    """
    full = storage.absolute(path)
    here = Path.cwd().resolve()
    job = json.loads(os.environ.get(JOB_VARIABLE, "{}"))
    uploaded = bool(job.get("runtime_env", {}).get("working_dir"))
    root = os.environ.get("PASS_RAY_RESULTS") or ("~/pass-ray-results" if uploaded else None)
    if not (job and root) or storage.is_remote(full):
        return full
    if Path(path).expanduser().is_absolute() and not (uploaded and Path(full).is_relative_to(here)):
        return full
    steps = [step for step in Path(os.path.relpath(full, here)).parts if step != ".."]
    return storage.join(storage.absolute(root), *steps)


def input_path(path: storage.PathLike) -> str:
    """An absolute path. An earlier job's OUT is found where `output_path` put it."""
    full = storage.absolute(path)
    kept = output_path(path)
    return kept if kept != full and not storage.exists(full) and storage.exists(kept) else full


def input_data(data: Data) -> str | pd.DataFrame:
    """DATA with its path made absolute. Raises JobError on a system that jobs can't run on."""
    require_supported_system()
    return data if isinstance(data, pd.DataFrame) else input_path(data)


def paths_of(*data: str | pd.DataFrame) -> list[str]:
    """Those of `data` that are paths."""
    return [each for each in data if isinstance(each, str)]


def with_files_located(settings: Settings) -> Settings:
    """`settings` with an absolute path for each file or folder that it names."""
    given = {name: getattr(settings, name, None) for name in ("annotations", "labels")}
    given["weights"] = weights_file(settings)
    paths: dict[str, Any] = {name: input_path(path) for name, path in given.items() if path}
    return replace(settings, **paths)


def weights_file(settings: DataSettings) -> str | None:
    """The path in --weights, if that names a file."""
    weights = getattr(settings, "weights", None)
    return None if weights in ("pretrained", "random") else weights
