"""The embedded Ray, as a user gets it: a fresh HOME, and none of Ray's variables set."""

import ipaddress
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from platformdirs import user_cache_path

from tests.making import BIN, results, wait_until


@pytest.fixture
def audited(tmp_path):
    (tmp_path / "home").mkdir()
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("RAY_", "GLOO_", "NCCL_"))
    }
    return kept | {
        "HOME": str(tmp_path / "home"),
        "NUMBA_CACHE_DIR": str(user_cache_path("pass-ray")),
        "PYTHONPATH": str(Path(__file__).parent / "audit"),
        "AUDIT_LOG": str(tmp_path / "audit.log"),
    }


def blocked(environment):
    return [
        line
        for line in Path(environment["AUDIT_LOG"]).read_text().splitlines()
        if line.startswith("blocked")
    ]


def alive(processes):
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def test_the_hook_blocks(audited):
    announce = "import sys; sys.audit('socket.getaddrinfo', 'example.invalid')"  # Sends nothing.
    assert subprocess.run(
        [sys.executable, "-c", announce], env=audited, capture_output=True
    ).returncode
    assert len(blocked(audited)) == 1


def test_private_until_ctrl_c_then_gone_then_resumable(audited, command, patches, tmp_path):
    out, flags = tmp_path / "out", ["--per-class", "1200", "--size", "256"]
    job = psutil.Popen(
        [BIN / "pass-ray", "synth", patches, out, *flags],
        env=audited | {"RAY_ADDRESS": "127.0.0.1:1"},  # Meant for other tools; never joined.
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    try:
        wait_until(
            lambda: job.poll() is not None or len(list(out.glob(".pass-ray-work/*/*/*.arrow"))) > 1
        )
        family = [job, *job.children(recursive=True)]
        hosts = {
            socket.laddr.ip
            for process in alive(family)
            for socket in process.net_connections()
            if socket.status in (psutil.CONN_LISTEN, psutil.CONN_NONE) and socket.laddr
        }
        assert any(process.name() == "gcs_server" for process in family)  # Its own, not the tests'.
        assert "Another job" in command("synth", patches, out, *flags).text
    finally:
        os.killpg(job.pid, signal.SIGINT)
        errors = job.communicate(timeout=60)[1]
    assert hosts
    assert all(ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback for host in hosts)
    assert (job.returncode, "Traceback" in errors) == (130, False)
    wait_until(lambda: not alive(family), 10)
    log = Path(audited["AUDIT_LOG"]).read_text()
    assert "dashboard.py" in log
    assert "default_worker.py" in log
    assert blocked(audited) == []

    assert "Resuming" in command("synth", patches, out, *flags).text
    assert command("synth", patches, tmp_path / "unbroken", *flags).status == 0
    assert results(out) == results(tmp_path / "unbroken")


def test_private_in_a_program_that_imported_ray_first(audited, patches):
    program = (
        "import ray, os, pass_ray, pass_ray.runtime.session as runtime\n"
        "before = dict(os.environ)\n"
        "with runtime.connect(pass_ray.RunOptions()):\n"
        "    assert ray.nodes()[0]['NodeManagerAddress'] == '127.0.0.1'\n"
        "assert os.environ['HOME'] == before['HOME'] and not ray.is_initialized()\n"
        "from pass_ray.pipelines.stages import read_patches\n"
        f"assert read_patches({str(patches)!r}).count() == 12\n"
        "assert ray.nodes()[0]['NodeManagerAddress'] == '127.0.0.1'"
    )
    subprocess.run([sys.executable, "-c", program], env=audited, check=True)
    assert blocked(audited) == []
