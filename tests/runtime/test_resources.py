"""Placement and the choice of device, on described clusters rather than running ones."""

import uuid

import pytest
import ray
import torch

from pass_ray import InputError, TrainOptions
from pass_ray.runtime import resources as capacity
from pass_ray.runtime.gpu_probe import cuda_failure
from pass_ray.runtime.placement import Capacity, Nodes, Placement, plan

HEAD = Nodes(0, 0)
EIGHT_GPUS = [Nodes(96, 8)]
SCALES_TO_GPUS = [HEAD, Nodes(4, 1, 3), Nodes(16, 0, 10)]


@pytest.mark.parametrize(
    ("free", "workers", "batch", "side", "trainings", "expected"),
    [
        (8, None, 32, 512, None, 4),
        (8, None, 32, 224, None, 2),
        (8, None, 32, 64, None, 1),
        (8, None, 256, 512, None, 8),
        (3, None, 256, 512, None, 3),
        (0, None, 256, 512, None, 1),
        (8, None, 256, 512, 20, 1),
        (0, 8, 16, 64, None, 8),
    ],
)
def test_training_takes_the_free_gpus_that_its_batch_keeps_busy(
    free, workers, batch, side, trainings, expected
):
    cluster = Capacity(EIGHT_GPUS, EIGHT_GPUS, free, 1e12)
    placement = plan(cluster, True, workers, batch, (side, side), trainings)
    assert placement == Placement(expected, True, 8, 8 // expected)


@pytest.mark.parametrize(
    ("up", "possible", "memory", "workers", "trainings", "expected"),
    [
        ([Nodes(16, 0)], None, 64e9, None, None, Placement(1, False, 16, 1)),
        ([Nodes(16, 0)], None, 64e9, 3, None, Placement(3, False, 5, 1)),
        ([Nodes(16, 0)], None, 64e9, None, 40, Placement(1, False, 1, 16)),
        ([Nodes(16, 0)], None, 4e9, None, 40, Placement(1, False, 8, 2)),
        ([Nodes(8, 0), Nodes(2, 0)], None, 64e9, 2, None, Placement(2, False, 4, 1)),
        ([HEAD], [HEAD, Nodes(16, 0, 10)], 0, None, 40, Placement(1, False, 16, 10)),
    ],
)
def test_cpus_are_divided_among_workers_and_trials(
    up, possible, memory, workers, trainings, expected
):
    cluster = Capacity(up, possible or up, 0, memory)
    assert plan(cluster, False, workers, 32, (64, 64), trainings) == expected


@pytest.mark.parametrize(
    ("gpu", "workers", "batch", "fix"),
    [(True, 9, 32, "GPU each.*have 8"), (False, 97, 512, "CPU each"), (True, 8, 15, "size of 16")],
)
def test_what_can_never_be_placed_is_refused(gpu, workers, batch, fix):
    with pytest.raises(InputError, match=fix):
        plan(Capacity(EIGHT_GPUS, EIGHT_GPUS, 8, 1e12), gpu, workers, batch, (64, 64))


@pytest.fixture
def describe(monkeypatch):
    """Stand in for Ray's view of one node, and return the list of probes made."""

    def cluster(node, possible, cause=None):
        resources = {"CPU": node.cpus, "GPU": node.gpus}
        nodes = [{"Alive": True, "NodeID": uuid.uuid4().hex, "Resources": resources}]
        probes = []
        monkeypatch.setattr(ray, "nodes", lambda: nodes)
        monkeypatch.setattr(ray, "available_resources", lambda: resources)
        monkeypatch.setattr(ray, "cluster_resources", lambda: resources)
        monkeypatch.setattr(capacity, "nodes_possible", lambda: possible)
        monkeypatch.setattr(capacity, "probe_gpu", lambda: probes.append(node) or cause)
        return probes

    return cluster


def test_auto_leaves_a_gpu_that_torch_cannot_use(describe, capsys):
    probes = describe(Nodes(8, 1), [Nodes(8, 1)], "the driver is too old")
    capacity.refuse_early(TrainOptions(), 32, (64, 64))
    assert capacity.place(TrainOptions(), 32, (64, 64)) == Placement(1, False, 8, 1)
    assert not capacity.wants_gpu("cpu")
    assert len(probes) == capsys.readouterr().out.count("too old. Using CPUs.") == 1
    with pytest.raises(InputError, match="the driver is too old"):
        capacity.wants_gpu("gpu")


def test_auto_takes_a_gpu_that_works_or_is_yet_to_be_launched(describe):
    probes = describe(EIGHT_GPUS[0], EIGHT_GPUS)
    assert capacity.place(TrainOptions(), 32, (512, 512)) == Placement(4, True, 8, 2)
    assert len(probes) == 1
    probes = describe(HEAD, SCALES_TO_GPUS)
    assert capacity.place(TrainOptions(), 32, (512, 512)) == Placement(1, True, 4, 3)
    assert not probes


def test_a_cluster_without_gpus_refuses_only_gpu(describe):
    describe(Nodes(2, 0), [Nodes(2, 0)])
    assert not capacity.wants_gpu("auto")
    with pytest.raises(InputError, match="has no GPU"):
        capacity.wants_gpu("gpu")


def test_the_probe_gives_a_cause_unless_cuda_works(monkeypatch):
    assert bool(cuda_failure()) != torch.cuda.is_available()
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: False)
    assert "Apple GPU" in cuda_failure()
