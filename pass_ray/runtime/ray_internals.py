"""Every use of a name or a variable that Ray does not document.

tests/runtime/test_ray_internals.py fails if Ray changes one. They are why its version is pinned.
"""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import Any

import psutil
import ray
from ray.exceptions import ActorHandleNotFoundError

LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}  # On any system, despite its name.
NO_REPORTING = {"RAY_USAGE_STATS_REPORT_URL": "disabled", "RAY_DATA_USAGE_DISABLED": "1"}
NO_UV_UPLOAD = {"RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}  # Under `uv run`, workers share our venv.
BOOTSTRAP_FILE = "ray_bootstrap_config.yaml"  # In HOME, it stops the cloud metadata requests.
PRELOAD_VARIABLE = "RAY_preload_python_modules"
JOB_VARIABLE = "RAY_JOB_CONFIG_JSON_ENV_VAR"  # Set in a job that `ray job submit` started.
QUICK_TRAIN_START = {
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",  # Each stage of a run waits for the next check.
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
}
QUIET_TUNE = {"RAY_AIR_NEW_OUTPUT": "0"}
_EXIT_TIMEOUT_SECONDS = 30
_REMOTE_EXIT_SECONDS = 1  # A process on another node can't be watched, so it is given this long.


@contextmanager
def loopback_only() -> Iterator[None]:
    """Ray read LOOPBACK_ONLY on import, which a user's program may have done long before."""
    constants: Any = import_module("ray._private.ray_constants")
    before = constants.ENABLE_RAY_CLUSTER
    constants.ENABLE_RAY_CLUSTER = False
    try:
        yield
    finally:
        constants.ENABLE_RAY_CLUSTER = before


def data_parallel_trainer() -> Any:
    """The class under `TorchTrainer`. Ray exports only that one, whose module imports torch."""
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    return DataParallelTrainer


def autoscaler_node_types() -> list[Any]:
    """Each has `resources` and a `max_count`. There are none without an autoscaler."""
    config = ray._private.state.state.get_cluster_config()
    return list(config.node_group_configs) if config else []


def end_actors(tag: str) -> None:
    """Kill this job's actors whose class names hold `tag`, and wait until their processes are gone.

    After Ctrl-C, Ray Data lets go of its actors but leaves them to finish their queued tasks.
    """
    context = ray.get_runtime_context()
    listed = ray._private.state.actors(job_id=ray.JobID.from_hex(context.get_job_id()))
    actors = [actor for actor in listed.values() if tag in actor["ActorClassName"]]
    worker: Any = ray._private.worker.global_worker
    for actor in actors:
        if actor["State"] != "DEAD":
            identity = ray.ActorID.from_hex(actor["ActorID"])
            with suppress(ActorHandleNotFoundError):  # Another actor owns it, and takes it along.
                worker.core_worker.kill_actor(identity, True)
    started = [actor for actor in actors if actor["Pid"]]
    here = [actor for actor in started if actor["Address"]["NodeID"] == context.get_node_id()]
    deadline = time.monotonic() + _EXIT_TIMEOUT_SECONDS
    while any(_is_running(actor["Pid"]) for actor in here) and time.monotonic() < deadline:
        time.sleep(0.02)
    if len(here) < len(started):
        time.sleep(_REMOTE_EXIT_SECONDS)


def _is_running(process: int) -> bool:
    try:
        return process != os.getpid() and psutil.Process(process).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
