"""Whether this process came from `ray job submit`, and what its paths then mean."""

import json
import os
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from pass_ray.io import storage
from pass_ray.settings.features import DescriptorSettings
from pass_ray.settings.train import LearningSettings

Settings = TypeVar("Settings", bound=LearningSettings | DescriptorSettings)
_JOB_VARIABLE = "RAY_JOB_CONFIG_JSON_ENV_VAR"


def is_submitted() -> bool:
    return _JOB_VARIABLE in os.environ


def output_path(path: storage.PathLike) -> str:
    """An absolute path that outlives the job.

    In a submitted job, a relative path starts from $PASS_RAY_RESULTS. If that is unset, and the job
    runs in the temporary upload that `--working-dir` makes, it starts from ~/pass-ray-results.
    """
    full, here = storage.absolute(path), Path.cwd().resolve()
    job = json.loads(os.environ.get(_JOB_VARIABLE, "{}"))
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


def with_weights_located(settings: Settings) -> tuple[Settings, str]:
    """`settings` with any weights file made absolute, and that file's part of the fingerprint."""
    weights = settings.weights
    if weights in ("pretrained", "random"):
        return settings, ""
    weights = input_path(weights)
    return replace(settings, weights=weights), f" {next(storage.stamps([weights]))}"
