"""A program for test_faults.py, since it needs a cluster of its own, with nodes that can die.

Each job loses an actor, a node and its driver while it runs, and is then run again to its end.
"""

import json
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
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
from tests.making import BIN, TINY_TRAINING, ray_workers, results, wait_until, written
from tests.slides import asap, pyramid, square, tissue_of


class Faults:
    def __init__(self, cluster):
        self.cluster, self.node = cluster, cluster.add_node(num_cpus=1)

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
        wait_until(lambda: not ray_workers(worker))


def run(folder, faults):
    rng = np.random.default_rng(0)
    for name in ("tumor_001", "tumor_002", "tumor_003"):
        image = tissue_of(2048, 2048) // 2 + rng.integers(0, 60, (2048, 2048, 1), np.uint8)
        image[:1024] //= 2
        pyramid(folder / f"slides/{name}.tif", image, downsamples=(1, 2))
        asap(folder / f"xml/{name}.xml", ("_0", square(0, 0, 2048, 1024)))
    slides, tiles, outlines = folder / "slides", folder / "tile", ("--annotations", folder / "xml")
    jobs = {
        "tile": (
            [slides],
            [*outlines, "--tile-size", 512, "--stride", 128, "--export", "jpg"],
            "exported",
        ),
        "synth": ([tiles], ["--per-class", 200, "--size", 256], "results"),
        "features": ([tiles], ["--downsample", 1, 8, "--sigma", 0, 0.1], "results"),
        "transfer": (
            [tiles],
            ["--size", 64, "--downsample", 1, 2, "--sigma", 0, "--repeats", 6],
            "studied",
        ),
        "predict": ([folder / "transfer", tiles], [], "results"),
    }
    for job, (inputs, flags, stage) in jobs.items():
        broken, whole = folder / f"{job}-broken", folder / job
        shards = f".pass-ray-work/*/{stage}/*.arrow"
        faults.interrupt(
            [job, *inputs, broken, *flags],
            lambda broken=broken, shards=shards: len(list(broken.glob(shards))),
            "MapWorker",
        )
        for out in (broken, whole):
            assert main(list(map(str, [job, *inputs, out, *flags]))) == 0
        timed = {"report.html": None}  # It holds measured seconds.
        assert results(broken) | timed == results(whole) | timed, job

    learning = [*TINY_TRAINING, "--train-per-class", 20, "--epochs", 14, "--method", "none"]
    for job, flags, trial in [
        ("train", [], "results"),
        ("sweep", ["--seeds", 1], "trials/test_resnet-paper-none-seed0"),
    ]:
        words, out = [job, tiles, folder / job, *learning, *flags], folder / job / trial

        def history(out=folder / job, trial=trial):
            paths = (written(out, f"{trial}/history.json") or [None])[0]
            return json.loads(paths.read_text()) if paths else []

        faults.interrupt(words, lambda: len(history()), "RayTrainWorker")
        early = history()
        assert main(list(map(str, words))) == 0
        assert (history()[: len(early)], len(history())) == (early, 14), job
        assert pd.read_parquet(out / "predictions.parquet")["id"].is_unique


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
