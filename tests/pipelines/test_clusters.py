import os
import subprocess
from contextlib import suppress

import psutil
import yaml
from ray.autoscaler._private.fake_multi_node import node_provider

from pass_ray.runtime.local_ray import private_environment
from pass_ray.runtime.resources import GPU_POOL, POOL_LABEL
from tests.making import BIN, ROOT, free_port, listening, wait_until


def test_a_submitted_job_grows_only_the_cpu_pool_which_then_shrinks(patches, tmp_path):
    """The job could use more CPUs than that pool has, and the GPU pool has some."""
    nothing = [
        "initialization_commands",
        "setup_commands",
        "head_setup_commands",
        "worker_setup_commands",
        "head_start_ray_commands",
        "worker_start_ray_commands",
        "cluster_synced_files",
    ]
    config = {
        "cluster_name": "test",
        "max_workers": 2,
        "idle_timeout_minutes": 0.05,
        "upscaling_speed": 1.0,
        "provider": {
            "type": "external",  # As "fake_multinode" it needs a file that Ray's wheel lacks.
            "module": f"{node_provider.__name__}.FakeMultiNodeProvider",
            "use_node_id_as_ip": True,
            "disable_node_updaters": True,
            "disable_launch_config_check": True,
            "launch_multiple": True,
            "head_node_id": node_provider.FAKE_HEAD_NODE_ID,
        },
        "head_node_type": "ray.head.default",
        "available_node_types": {
            "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
            "cpu": {"resources": {"CPU": 1}, "node_config": {}, "min_workers": 0, "max_workers": 1},
            "gpu": {
                "resources": {"CPU": 2, "GPU": 1},
                "labels": {POOL_LABEL: GPU_POOL},
                "node_config": {},
                "min_workers": 0,
                "max_workers": 1,
            },
        },
        "auth": {},
        "docker": {},
        "file_mounts": {},
        "file_mounts_sync_continuously": False,
        "rsync_exclude": [],
        "rsync_filter": [],
        **{key: [] for key in nothing},
    }
    (tmp_path / "cluster.yaml").write_text(yaml.safe_dump(config))
    dashboard = free_port()
    with private_environment() as for_init:
        variables = (
            os.environ
            | for_init
            | {
                "RAY_FAKE_CLUSTER": "1",
                "RAY_enable_autoscaler_v2": "1",
                "RAY_CLOUD_INSTANCE_ID": node_provider.FAKE_HEAD_NODE_ID,
                "RAY_OVERRIDE_NODE_ID_FOR_TESTING": node_provider.FAKE_HEAD_NODE_ID,
                "AUTOSCALER_UPDATE_INTERVAL_S": "1",
                "RAY_TMPDIR": for_init["HOME"],
                "PASS_RAY_RESULTS": str(tmp_path / "results"),
                "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
            }
        )
        start = [
            "start",
            "--head",
            "--block",
            "--num-cpus=0",
            f"--dashboard-port={dashboard}",
            "--dashboard-agent-listen-port=0",
            f"--autoscaling-config={tmp_path}/cluster.yaml",
        ]
        head = psutil.Popen(
            [BIN / "ray", *start], cwd=ROOT, env=variables, stdout=subprocess.DEVNULL
        )

        launched = set()

        def nodes():
            with suppress(psutil.Error):
                raylets = [
                    " ".join(child.cmdline())
                    for child in head.children(True)
                    if child.name() == "raylet" and child.status() != psutil.STATUS_ZOMBIE
                ]
                launched.update(raylets)
                return len(raylets)

        try:
            wait_until(lambda: listening(dashboard) and nodes() == 1, 90)
            submit = [
                "job",
                "submit",
                "--address",
                f"http://127.0.0.1:{dashboard}",
                "--",
                "jobs/synth.py",
                patches,
                "out",
                "--per-class",
                "3000",
            ]
            job = subprocess.Popen([BIN / "ray", *submit], env=variables)
            wait_until(lambda: (nodes() or 0) > 1 or job.poll() is not None)
            assert job.poll() is None
            wait_until(lambda: nodes() and job.poll() is not None)
            assert job.returncode == 0
            assert len(list(tmp_path.glob("results/out/images/*/*.png"))) == 6000
            wait_until(lambda: nodes() == 1)
            assert not [line for line in launched if "GPU,1" in line]
        finally:
            for process in [*head.children(True), head]:
                with suppress(psutil.Error):
                    process.kill()
