"""Run by test_features.py: a Ray of its own with one logical GPU, for which the CPU stands in."""

import os
import sys

import pyarrow as pa
import pytest
import ray

import pass_ray
from pass_ray.pipelines import features_plan, features_tasks
from pass_ray.runs.shards import Shard
from pass_ray.runtime.actor_pool import SplitWork, map_tasks
from pass_ray.runtime.local_ray import private_environment
from pass_ray.runtime.process_state import environment
from pass_ray.runtime.session import Session


def read(task):
    if task < 0:
        raise pass_ray.InputError("a reader's own message")
    return Shard(pa.table({"task": [task]}), records=[{"gpus": ray.get_gpu_ids()}])


def compute(task, shard):
    assert shard.rows["task"].to_pylist() == [task]
    assert (len(shard.records[0]["gpus"]), len(ray.get_gpu_ids())) == (0, 1)
    return task


def check_pools():
    work = SplitWork(read, compute)
    outcomes = []
    with pytest.raises(pass_ray.InputError, match="own message"):
        outcomes.extend(
            map_tasks(work, [0, 1, -1], Session(pass_ray.RunOptions(workers=1)), "A", True)
        )
    assert outcomes == [0, 1]


def describe(patches, folder):
    features_plan._MOST_ROWS = 8
    features_tasks.GPU_DEVICE = "cpu:0"  # The engine treats any name but "cpu" as a GPU's.
    features_tasks.wants_gpu = lambda device: device == "gpu"
    settings = pass_ray.FeatureSettings(
        descriptor="test_resnet",
        weights="random",
        encoder_size=32,
        downsample=(1, 2),
        sigma=(0, 0.2),
    )
    for name, device in (("fused", "cpu"), ("split", "gpu")):
        options = pass_ray.DeviceOptions(device=device, workers=1 if device == "cpu" else None)
        pass_ray.features(patches, os.path.join(folder, name), settings, options)


if __name__ == "__main__":
    with private_environment() as for_init:
        with environment(for_init):
            ray.init("local", num_cpus=2, num_gpus=1, include_dashboard=False)
        try:
            check_pools()
            describe(*sys.argv[1:])
        finally:
            ray.shutdown(wait_for_processes=True)
