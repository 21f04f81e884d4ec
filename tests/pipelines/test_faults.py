"""Workers, nodes and disks fail, and nothing is lost or doubled."""

import errno
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

import pass_ray
from pass_ray.runs.shards import Shard, ShardStore, numbered
from pass_ray.runtime.actor_pool import complete_shards, map_tasks
from pass_ray.runtime.session import Session, connect
from pass_ray.runtime.shared_storage import Probes
from tests.making import ROOT, ray_workers, results, wait_until, written


def test_a_killed_actor_changes_no_byte(command, patches, tmp_path):
    flags = ("--per-class", 400, "--size", 256)

    def kill_an_actor():
        wait_until(lambda: written(tmp_path / "broken", "images/*/*.png"))
        ray_workers("MapWorker")[0].kill()
        return not (tmp_path / "broken/manifest.parquet").exists()

    with ThreadPoolExecutor() as threads:
        midway = threads.submit(kill_an_actor)
        assert command("synth", patches, tmp_path / "broken", *flags).status == 0
    assert midway.result()
    assert command("synth", patches, tmp_path / "unbroken", *flags).status == 0
    assert results(tmp_path / "broken") == results(tmp_path / "unbroken")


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
    with pytest.raises(pass_ray.JobError, match=r"can't see \S+/out, .* s3://"):
        complete_shards(
            print, {"a": 1}, ShardStore(str(tmp_path / "out"), ["a"]), session, "Working"
        )
    assert not (tmp_path / "out").exists()


def test_every_job_survives_losing_a_node_and_then_its_driver(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "tests.pipelines.node_loss", tmp_path],
        cwd=ROOT,
        check=True,
        timeout=1800,
    )
