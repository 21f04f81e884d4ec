"""cluster.yaml and cluster/. Ray's own AWS code runs against a moto server on loopback."""

import json
import os
import re
import tomllib
from importlib import metadata

import boto3
import pytest
import yaml
from moto.server import ThreadedMotoServer
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from ray.autoscaler._private.aws.node_provider import AWSNodeProvider
from ray.autoscaler._private.commands import _bootstrap_config

from pass_ray.runtime.resources import GPU_POOL, POOL_LABEL
from tests.making import ROOT, free_port

CONFIG = yaml.safe_load((ROOT / "cluster.yaml").read_text())
PINS = {
    canonicalize_name(line.partition("==")[0]): line.partition("==")[2]
    for line in (ROOT / "cluster/constraints.txt").read_text().split()
}
UBUNTU_GLIBC = {"24.04": (2, 39)}


@pytest.fixture
def aws(store_ports, monkeypatch, tmp_path):
    """A moto server with the roles installed. Yields the list of the actions asked of it since."""
    port = free_port()
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
    monkeypatch.setenv("HOME", str(tmp_path))  # Ray saves an SSH key there.
    monkeypatch.setenv("MOTO_EC2_LOAD_DEFAULT_AMIS", "false")
    monkeypatch.setattr(boto3, "DEFAULT_SESSION", boto3.Session(region_name="us-west-2"))
    server = ThreadedMotoServer("127.0.0.1", port, verbose=False)
    server.start()
    boto3.client("cloudformation").create_stack(
        StackName="pass-ray",
        TemplateBody=(ROOT / "cluster/iam.yaml").read_text(),
        Parameters=[{"ParameterKey": "Bucket", "ParameterValue": "cohort"}],
        Capabilities=["CAPABILITY_NAMED_IAM"],
    )
    actions = []
    boto3.DEFAULT_SESSION.events.register(
        "before-call",
        lambda model, **_: actions.append(f"{model.service_model.service_name}:{model.name}"),
    )
    yield actions
    server.stop()


def launch(provider, config, node_type):
    node = config["available_node_types"][node_type]
    tags = {"ray-user-node-type": node_type}
    provider.create_node(node["node_config"], tags, 1)
    (identity,) = provider.non_terminated_nodes(tags)
    return provider.ec2.Instance(identity)


def test_ray_launches_each_node_type_with_no_more_than_the_heads_rights(aws, monkeypatch):
    monkeypatch.chdir(ROOT)
    config = _bootstrap_config(json.loads(json.dumps(CONFIG)), no_config_cache=True)
    assert not [action for action in aws if action.startswith("iam:")]  # Ray adds no wider role.
    provider = AWSNodeProvider(config["provider"], config["cluster_name"])
    head = launch(provider, config, "head")
    assert head.iam_instance_profile["Arn"].endswith("/pass-ray-head")

    aws.clear()  # From here on, as the head's autoscaler does.
    workers = [launch(provider, config, name) for name in ("cpu", "gpu")]
    for worker in workers:
        assert worker.iam_instance_profile["Arn"].endswith("/pass-ray-worker")
        assert "24.04" in worker.image_id
        assert {"Key": "ray-cluster-name", "Value": "pass-ray"} in worker.tags
    provider.set_node_tags(workers[0].id, {"ray-node-status": "up-to-date"})
    provider.terminate_nodes([worker.id for worker in workers])
    assert provider.non_terminated_nodes({}) == [head.id]
    asked = set(aws)

    iam = boto3.client("iam")
    policy = iam.get_role_policy(RoleName="pass-ray-head", PolicyName="launch-workers")
    statements = yaml.safe_load(policy["PolicyDocument"])["Statement"]  # moto gives it as text.
    allowed = {action for statement in statements for action in statement["Action"]}
    assert {"ec2:RunInstances", "ec2:TerminateInstances"} <= asked <= allowed
    assert not any("*" in action for action in allowed)
    (passing,) = (each for each in statements if each["Action"] == ["iam:PassRole"])
    (role,) = iam.get_instance_profile(InstanceProfileName="pass-ray-worker")["InstanceProfile"][
        "Roles"
    ]
    assert passing["Resource"] == role["Arn"]
    (group,) = (provider.ec2.SecurityGroup(each["GroupId"]) for each in head.security_groups)
    assert [rule["FromPort"] for rule in group.ip_permissions if rule["IpRanges"]] == [22]


def test_both_kinds_of_cluster_scale_from_nothing_and_label_their_gpus():
    head, cpu, gpu = (CONFIG["available_node_types"][name] for name in ("head", "cpu", "gpu"))
    assert (head["resources"]["CPU"], cpu["min_workers"], gpu["min_workers"]) == (0, 0, 0)
    assert "0.0.0.0" not in json.dumps(CONFIG)
    cluster = yaml.safe_load((ROOT / "cluster/rayjob.yaml").read_text())["spec"]["rayClusterSpec"]
    pods = {group["groupName"]: group for group in cluster["workerGroupSpecs"]}
    assert [group["minReplicas"] for group in pods.values()] == [0, 0]
    assert gpu["labels"] == pods["gpu"]["labels"] == {POOL_LABEL: GPU_POOL}
    assert cluster["rayVersion"] == PINS["ray"]


def test_only_the_code_is_uploaded():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    uploads = set(CONFIG["file_mounts"].values())
    assert {path for path in uploads if (ROOT / path).is_dir()} == {"pass_ray", "jobs"}
    assert {"pyproject.toml", project["readme"]} <= uploads
    assert all((ROOT / path).exists() for path in uploads)


def installed_on_a_node():
    """The distributions that `pip install '.[train]' boto3` brings, as they are installed here."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    wanted = [*project["dependencies"], *project["optional-dependencies"]["train"], "boto3"]
    waiting = [(Requirement(text), "") for text in wanted]
    seen = set()
    while waiting:
        requirement, asked_by = waiting.pop()
        if requirement.marker and not requirement.marker.evaluate({"extra": asked_by}):
            continue
        name = canonicalize_name(requirement.name)
        for extra in ("", *requirement.extras):
            if (name, extra) not in seen:
                seen.add((name, extra))
                waiting += [(Requirement(text), extra) for text in metadata.requires(name) or ()]
    return {name: metadata.distribution(name) for name, _ in seen}


@pytest.mark.skipif(
    not os.environ.get("PIP_CONSTRAINT", "").endswith("cluster/constraints.txt"),
    reason="PIP_CONSTRAINT does not name the cluster's pins, as it does in CI",
)
def test_nodes_get_the_tested_versions_in_wheels_that_their_glibc_can_load():
    installed = installed_on_a_node()
    assert {name: each.version for name, each in installed.items()}.items() <= PINS.items()
    images = [node["node_config"]["ImageId"] for node in CONFIG["available_node_types"].values()]
    glibc = min(UBUNTU_GLIBC[re.search(r"\d\d\.04", image)[0]] for image in images)
    needs = {
        name: min((2, int(minor)) for minor in minors)
        for name, each in installed.items()
        if (minors := re.findall(r"manylinux_2_(\d+)", each.read_text("WHEEL") or ""))
    }
    assert {"pyarrow", "torch", "openslide-bin"} <= needs.keys()
    assert max(needs.values()) <= glibc
