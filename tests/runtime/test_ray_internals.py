"""Each undocumented name and variable is still Ray's, is used in one module, and is in the docs."""

import inspect
import os
import re
import threading
from functools import cache
from pathlib import Path

import psutil
import pytest
import ray

from pass_ray.runtime import ray_internals
from tests.making import ROOT, ray_workers, wait_until

SOURCE = Path(ray_internals.__file__).read_text()
VARIABLES = sorted(set(re.findall(r'"((?:RAY|TUNE)_\w+)"', SOURCE)))
DOCUMENTED_BY_RAY = {
    *("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS", "RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"),
    "RAY_USAGE_STATS_ENABLED",
}
PRIVATE_NAME = re.compile(r"\bray(?:\.\w+)*\.(?:_[a-z]\w*|v2)\b|from ray\S* import .*\b_[a-z]")


@cache
def rays_python():
    folder = Path(ray.__file__).parent
    files = [path for path in folder.rglob("*.py") if not {"rllib", "serve"} & set(path.parts)]
    return b"".join(path.read_bytes() for path in files)


@pytest.mark.parametrize("name", [*VARIABLES, ray_internals.BOOTSTRAP_FILE])
def test_ray_still_reads_it_and_the_docs_list_it(name):
    if name == ray_internals.PRELOAD_VARIABLE:  # A setting of Ray's core, which adds the prefix.
        core = Path(ray._raylet.__file__).read_bytes()
        assert name.removeprefix("RAY_").encode() in core
    else:
        assert name.encode() in rays_python()
    assert name in (ROOT / "docs/clusters.md").read_text()


def test_no_other_module_uses_a_private_name_or_variable():
    others = [path for path in (ROOT / "pass_ray").rglob("*.py") if path.stem != "ray_internals"]
    assert others
    for path in others:
        text = path.read_text()
        assert not PRIVATE_NAME.findall(text), path
        assert set(re.findall(r'"(RAY_\w+)"', text)) <= DOCUMENTED_BY_RAY, path


def test_loopback_only_sets_the_flag_that_ray_reads():
    from ray._private import ray_constants, services

    assert "ray_constants.ENABLE_RAY_CLUSTER" in inspect.getsource(services)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", True)
        with ray_internals.loopback_only():
            assert ray_constants.ENABLE_RAY_CLUSTER is False
        assert ray_constants.ENABLE_RAY_CLUSTER is True


def test_the_trainer_is_the_base_of_rays_torch_trainer():
    from ray.train.torch import TorchTrainer

    assert TorchTrainer.__base__ is ray_internals.data_parallel_trainer()


def test_the_autoscalers_node_types_have_the_fields_that_we_read(cluster):
    from ray.core.generated.autoscaler_pb2 import ClusterConfig

    group = ClusterConfig.DESCRIPTOR.fields_by_name["node_group_configs"].message_type
    assert {"resources", "max_count"} <= set(group.fields_by_name)
    assert ray_internals.autoscaler_node_types() == []


def test_end_actors_ends_those_with_the_tag_alone(cluster):
    actors = [
        ray.remote(type(name, (), {"ping": lambda self: True})).options(num_cpus=0).remote()
        for name in ("Tagged", "Other")
    ]
    assert all(ray.get([actor.ping.remote() for actor in actors]))
    wait_until(lambda: ray_workers("Tagged"), 10)
    ray_internals.end_actors("Tagged")
    assert not ray_workers("Tagged")
    assert ray.get(actors[1].ping.remote())


def test_an_actor_that_another_owns_is_waited_for(cluster):
    """As a sweep's warm workers are, which Tune's actors own."""

    @ray.remote(num_cpus=0)
    class Owned:
        def pid(self):
            return os.getpid()

    @ray.remote(num_cpus=0)
    class Owner:
        def start(self):
            self.owned = Owned.remote()
            return ray.get(self.owned.pid.remote())

    owner = Owner.remote()
    process = psutil.Process(ray.get(owner.start.remote()))
    threading.Timer(0.5, ray.kill, [owner]).start()
    ray_internals.end_actors("Owned")
    assert not ray_internals._is_running(process.pid)
