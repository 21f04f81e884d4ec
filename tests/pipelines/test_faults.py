"""Workers, nodes and disks fail, and nothing is lost or doubled."""

import errno
import os
import re
import subprocess
import sys
from types import SimpleNamespace

import pandas as pd
import pytest

import pass_ray
from pass_ray import messages
from pass_ray.runs.shards import Shard, ShardStore, numbered
from pass_ray.runtime import estimates
from pass_ray.runtime.actor_pool import complete_shards, map_tasks
from pass_ray.runtime.session import Session, connect
from pass_ray.runtime.shared_storage import Probes
from tests.making import ROOT


def test_a_file_that_crashes_its_decoder_is_rejected(cluster, patches):
    (patches / "a/1.png").write_bytes(b"crash")

    def read(paths):
        from pass_ray.data import patches
        from pass_ray.io import images

        patches.decode = lambda content, size: (
            os._exit(1) if content == b"crash" else images.decode(content, size)
        )
        rows, _, rejected = patches.read_rows(pd.DataFrame({"path": paths}))
        return len(rows), rejected

    with connect(pass_ray.RunOptions()) as session:
        outcomes = list(map_tasks(read, [list(map(str, patches.glob("a/*")))], session, "Reading"))
    assert outcomes == [(5, {str(patches / "a/1.png"): "it crashed the decoder 3 times"})]


def test_a_full_disk_is_named_and_finished_shards_are_kept(cluster, tmp_path):
    def work(number):
        if number == 3 and not (tmp_path / "room").exists():
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return Shard(records=[{"number": number, "late": (tmp_path / "room").exists()}])

    tasks = numbered(range(5))
    store = ShardStore(str(tmp_path / "shards"), list(tasks))
    arguments = (work, tasks, store, Session(pass_ray.RunOptions(workers=1)), "Working")
    with pytest.raises(pass_ray.JobError, match=r"No space left.*\n.*resume"):
        complete_shards(*arguments)
    (tmp_path / "room").touch()
    records = complete_shards(*arguments).notes().records
    assert [record["number"] for record in records] == list(range(5))
    assert (records[0]["late"], records[3]["late"]) == (False, True)


def test_a_node_that_can_not_see_out_stops_the_job_before_it_writes(cluster, tmp_path):
    session = Session(probes=Probes(output=str(tmp_path / "out/.pass-ray-work/on-the-head.probe")))
    store = ShardStore(str(tmp_path / "out"), ["a"])
    with pytest.raises(pass_ray.JobError, match=r"can't see \S+/out, .* s3://"):
        complete_shards(print, {"a": 1}, store, session, "Working")
    assert not (tmp_path / "out").exists()


def test_results_that_can_not_fit_are_refused_with_the_fix(command, patches, tmp_path, monkeypatch):
    monkeypatch.setattr(estimates, "free_disk", lambda folder: 2e9)
    done = command("synth", patches, tmp_path / "out", "--size", 4096, "--per-class", 500)
    assert done.status == 2
    assert re.search(r"1,000 stitched patches .* 25.2 GB, .* 2.0 GB free. Lower", done.text)
    assert not (tmp_path / "out").exists()
    for require in (estimates.require_memory, estimates.require_worker_memory):
        require(1e6, "A little", "")
        with pytest.raises(pass_ray.InputError, match=r"1,000\.0 TB of memory.* Use less"):
            require(1e15, "A lot", "Use less.")


def test_windows_is_told_at_the_start(command, monkeypatch):
    monkeypatch.setattr(messages, "sys", SimpleNamespace(platform="win32"))
    done = command("synth", "missing", "out")
    assert (done.status, "WSL" in done.text) == (1, True)
    with pytest.raises(pass_ray.JobError, match="WSL"):
        pass_ray.tile("missing", "out")


@pytest.mark.slow
def test_every_job_survives_losing_a_node_and_then_its_driver(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "tests.pipelines.node_loss", tmp_path],
        cwd=ROOT,
        check=True,
        timeout=1800,
    )
