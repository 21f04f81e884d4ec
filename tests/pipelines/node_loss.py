"""A program for test_faults.py, since it needs a cluster of its own, with nodes that can die.

A job on each of Ray Data, Train and Tune loses a worker, a node and its driver while it runs, and
is then run again to its end. test_reruns.py resumes the other jobs.
"""

import json
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pandas as pd
import psutil
import ray
from ray.cluster_utils import Cluster

from pass_ray.cli import main
from pass_ray.runtime.actor_pool import map_tasks
from pass_ray.runtime.local_ray import private_environment
from pass_ray.runtime.process_state import environment
from pass_ray.runtime.resources import GPU_POOL, POOL_LABEL
from pass_ray.runtime.session import Session
from tests.making import (
    BIN,
    TINY_TRAINING,
    ray_workers,
    results,
    wait_until,
    write_learnable,
    written,
)

EPOCHS = 60


class Faults:
    def __init__(self, cluster):
        self.cluster = cluster
        self.node = cluster.add_node(num_cpus=1)

    def interrupt(self, words, progress, worker):
        """Kill a worker, then the node, then the driver, each after some more `progress()`."""
        job = subprocess.Popen(
            [BIN / "pass-ray", *map(str, words), "--address", self.cluster.address]
        )

        def advance():
            before = progress()
            wait_until(lambda: progress() > before or job.poll() is not None)
            assert job.poll() is None, f"{words[0]} ended too soon to be interrupted"

        try:
            advance()
            with suppress(psutil.NoSuchProcess):
                wait_until(lambda: ray_workers(worker))[0].kill()
            self.cluster.remove_node(self.node, allow_graceful=True)
            self.node = self.cluster.add_node(num_cpus=1)
            advance()
        finally:
            job.kill()
            job.wait()
        wait_until(lambda: ray.available_resources().get("CPU") == 1 and not ray_workers(worker))


def run(folder, faults):
    patches = write_learnable(folder / "patches", {"a": 20, "b": 20})
    broken, whole = folder / "broken", folder / "whole"
    flags = ["--per-class", 90, "--size", 1024, "--method", "rec", "--format", "jpg"]
    faults.interrupt(
        ["synth", patches, broken, *flags],
        lambda: len(list(broken.glob(".pass-ray-work/*/results/*.arrow"))),
        "MapWorker",
    )
    for out in (broken, whole):
        assert main(list(map(str, ["synth", patches, out, *flags]))) == 0
    assert results(broken) == results(whole)

    learning = [*TINY_TRAINING, "--epochs", EPOCHS, "--method", "none"]
    for job, flags, trial, worker in [
        ("train", [], "", "RayTrainWorker"),
        ("sweep", ["--seeds", 1], "trials/test_resnet-paper-none-seed0/", "ray::test_resnet"),
    ]:
        out = folder / job
        words = [job, patches, out, *learning, *flags]

        def history(out=out, trial=trial):
            paths = written(out, f"{trial}history.json")
            return json.loads(paths[0].read_text()) if paths else []

        faults.interrupt(words, lambda: len(history()), worker)
        early = history()
        assert main(list(map(str, words))) == 0
        assert (history()[: len(early)], len(history())) == (early, EPOCHS), job
        assert pd.read_parquet(out / trial / "predictions.parquet")["id"].is_unique


def pools_grow_and_keep_off_gpu_nodes(cluster):
    gpu = cluster.add_node(num_cpus=2, labels={POOL_LABEL: GPU_POOL})

    def where(_):
        time.sleep(0.1)
        return ray.get_runtime_context().get_node_id()

    used, late = set(), None
    for node in map_tasks(where, range(2000), Session(), "Working"):
        used.add(node)
        late = late or cluster.add_node(num_cpus=1)
        if node == late.node_id:
            break
    assert (len(used), late.node_id in used, gpu.node_id in used) == (2, True, False)
    for node in (gpu, late):
        cluster.remove_node(node)


if __name__ == "__main__":
    with private_environment() as for_init:
        quick = {"health_check_period_ms": 500, "health_check_failure_threshold": 6}
        with environment(for_init):
            cluster = Cluster(
                True,
                head_node_args={"num_cpus": 0, "include_dashboard": False, "_system_config": quick},
            )
            try:
                ray.init(cluster.address, log_to_driver=False)
                faults = Faults(cluster)
                run(Path(sys.argv[1]), faults)
                pools_grow_and_keep_off_gpu_nodes(cluster)
            finally:
                ray.shutdown()
                cluster.shutdown()
