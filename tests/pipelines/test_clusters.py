import os
import subprocess
from contextlib import suppress

import psutil
import yaml

from pass_ray.runtime.local_ray import private_environment
from tests.making import BIN, ROOT, free_port, listening, wait_until


def test_a_submitted_job_grows_an_empty_cluster_which_then_shrinks(patches, tmp_path):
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
            "type": "fake_multinode",
            "use_node_id_as_ip": True,
            "disable_node_updaters": True,
            "disable_launch_config_check": True,
        },
        "head_node_type": "ray.head.default",
        "available_node_types": {
            "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
            "cpu": {"resources": {"CPU": 1}, "node_config": {}, "min_workers": 0, "max_workers": 2},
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
                "RAY_enable_autoscaler_v2": "0",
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

        def nodes():
            with suppress(psutil.Error):
                return sum(
                    child.name() == "raylet" and child.status() != psutil.STATUS_ZOMBIE
                    for child in head.children(True)
                )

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
                "300",
            ]
            job = subprocess.Popen([BIN / "ray", *submit], env=variables)
            wait_until(lambda: (nodes() or 0) > 1 or job.poll() is not None)
            assert job.poll() is None
            assert job.wait(240) == 0
            assert len(list(tmp_path.glob("results/out/images/*/*.png"))) == 600
            wait_until(lambda: nodes() == 1)
        finally:
            for process in [*head.children(True), head]:
                with suppress(psutil.Error):
                    process.kill()
