import os
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from skimage import data

from pass_ray.cli import main
from tests.making import free_port, write_patches


@pytest.fixture(scope="session")
def real_data():
    if "PASS_RAY_TEST_DATA" not in os.environ:
        pytest.skip("PASS_RAY_TEST_DATA does not name the folder of real patches and slides")
    folder = Path(os.environ["PASS_RAY_TEST_DATA"]).resolve()
    assert (folder / "crc.csv").exists()
    return folder


@pytest.fixture(scope="session")
def tissue():
    return np.ascontiguousarray(data.immunohistochemistry())


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PASS_RAY_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def store_ports():
    """Points every storage client at loopback, with dummy keys, so that none looks elsewhere."""
    ports = {"s3": free_port(), "gs": free_port()}
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {
            "STORAGE_EMULATOR_HOST": f"http://127.0.0.1:{ports['gs']}",
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3']}",
            "AWS_ACCESS_KEY_ID": "dummy-id",
            "AWS_SECRET_ACCESS_KEY": "dummy-secret",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "PASS_RAY_RETRY_SECONDS": "3",
        }.items():
            patch.setenv(name, value)
        yield ports


@pytest.fixture(scope="session")
def cluster(store_ports):
    """The dashboard's address on the one private Ray that the tests share."""
    import ray

    from pass_ray.runtime.local_ray import private_environment
    from pass_ray.runtime.process_state import environment

    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    with private_environment() as for_init:
        with environment(for_init | path):
            context = ray.init("local", num_cpus=2, include_dashboard=True, log_to_driver=False)
        yield f"http://{context.dashboard_url}"
        ray.shutdown(wait_for_processes=True)


@pytest.fixture
def command(cluster, capsys):
    """Run `pass-ray WORDS` on the shared Ray.

    Starting a worker costs more than a test's work, so a pool has one unless WORDS say otherwise.
    """

    def run(*words):
        capsys.readouterr()
        if words[0] not in ("train", "sweep") and "--workers" not in words:
            words += ("--workers", 1)
        status = main(list(map(str, words)))
        printed = capsys.readouterr()
        return SimpleNamespace(status=status, text=printed.out + printed.err)

    return run


@pytest.fixture
def patches(tmp_path):
    """Two classes of six patches, without splits."""
    return write_patches(tmp_path / "data", {"a": 6, "b": 6})
