"""One precision for all of a run's workers, which the run keeps when it resumes or is updated."""

from collections.abc import Callable

import ray

from pass_ray.io import storage
from pass_ray.runs.record import read_json, write_json
from pass_ray.runs.run_folder import Run
from pass_ray.runtime.actor_pool import map_tasks
from pass_ray.runtime.resources import room_for_actors
from pass_ray.runtime.session import Session

_FILE = "precision.json"


def kept_precision(run: Run) -> str | None:
    """The precision of the results that `run` already has, if it has any."""
    path = storage.join(run.work, _FILE)
    is_same_network = run.reusable.get("context") == run.inputs.context
    earlier = run.reusable.get("precision") if is_same_network else None
    kept: str | None = read_json(path) if storage.exists(path) else earlier
    if kept:
        run.record["precision"] = kept
    return kept


def settle_precision(choose: Callable[[str], str], run: Run, session: Session, gpu: bool) -> str:
    """The precision to give to every worker's engine. It is also recorded in run.json.

    Args:
        choose: Given "cpu" or "cuda", returns what `Engine.choose` does. It is called only if the
            run has no precision yet, and on hardware like the workers', so it must pickle.
    """
    if kept := kept_precision(run):
        return kept
    is_one_machine = sum(node["Alive"] for node in ray.nodes()) == 1 and room_for_actors(False)
    if is_one_machine and not gpu and not session.options.address:
        precision = choose("cpu")  # This process has loaded torch, and a worker need not.
    else:
        devices = ["cuda" if gpu else "cpu"]
        (precision,) = map_tasks(choose, devices, session, "Preparing the network", gpu)
    write_json(storage.join(run.work, _FILE), precision)
    run.record["precision"] = precision
    return precision
