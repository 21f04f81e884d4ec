"""Against S3 and Google Storage emulators on loopback. conftest.py names their endpoints."""

import hashlib
import json
import os
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import boto3
import numpy as np
import pytest
from moto.server import ThreadedMotoServer

import pass_ray
from pass_ray.data.manifest import load_manifest
from pass_ray.data.patches import read_rows
from pass_ray.io import cache, storage
from pass_ray.runs import lock
from tests.making import BIN, TINY_TRAINING, listening, results, wait_until
from tests.slides import asap, pyramid, square, tissue_of


@pytest.fixture(scope="module")
def server(store_ports):
    """In this process, so that it keeps its objects when it is stopped and started again."""
    server = ThreadedMotoServer("127.0.0.1", store_ports["s3"], verbose=False)
    server.start()
    yield server
    server.stop()


@pytest.fixture(scope="module")
def bucket(server):
    boto3.client("s3").create_bucket(Bucket="tests")
    return "s3://tests"


@pytest.fixture
def google_bucket(store_ports):
    command = [BIN / "gcp-storage-emulator", "start", "--host=127.0.0.1", "--in-memory"]
    command += [f"--port={store_ports['gs']}", "--default-bucket=tests"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            wait_until(lambda: listening(store_ports["gs"]))
            yield "gs://tests"
        finally:
            server.kill()


def upload(folder, prefix):
    for name in storage.list_files(str(folder)):
        storage.copy(str(folder / name), f"{prefix}/{name}")


@pytest.mark.slow
def test_every_job_reads_and_writes_the_buckets(command, bucket, google_bucket, tmp_path):
    """The jobs take turns to write to each store, and read what others wrote to either."""
    for name in ("tumor_001", "tumor_002"):
        image = tissue_of(521, 1024)[9 * (name[-1] == "1") :][:512]
        image[:, :512] //= 2
        pyramid(tmp_path / f"in/slides/{name}.tif", image + (name[-1] == "1"))
        asap(tmp_path / f"in/xml/{name}.xml", ("_0", square(0, 0, 512, 512)))
    upload(tmp_path / "in", bucket)
    slides = f"{bucket}/slides"
    tiles = f"{bucket}/tile"
    copied = ("--reader", "openslide")
    one_trial = [*TINY_TRAINING, "--epochs", 1, "--method", "none"]
    study = ["--downsample", 1, 2, "--sigma", 0, "--repeats", 1]
    for job, inputs, store, flags, result in [
        (
            "tile",
            [slides],
            bucket,
            ["--annotations", f"{bucket}/xml", "--tile-size", 128],
            "slides.csv",
        ),
        ("synth", [tiles], google_bucket, ["--per-class", 3, *copied], "preview.png"),
        ("train", [tiles, f"{google_bucket}/synth"], google_bucket, one_trial, "report.html"),
        ("sweep", [tiles], bucket, [*one_trial, "--seeds", 1], "best.json"),
        ("features", [tiles], google_bucket, ["--downsample", 1], "manifest.parquet"),
        ("transfer", [f"{google_bucket}/features"], bucket, study, "report.html"),
        ("predict", [f"{bucket}/transfer", slides], bucket, copied, "slides/tumor_001.heatmap.jpg"),
    ]:
        done = command(job, *inputs, f"{store}/{job}", *flags)
        assert done.status == 0, done.text
        written = storage.list_files(f"{store}/{job}")
        assert result in written
        assert not [name for name in written if name.startswith(".")]
        record = storage.read_bytes(f"{store}/{job}/run.json").decode()
        assert os.environ["AWS_SECRET_ACCESS_KEY"] not in done.text + record
    assert pass_ray.load_model(f"{google_bucket}/train").classes == ["normal", "tumor"]


def stages(done):
    return [line.removesuffix("...") for line in done.text.splitlines() if line.endswith("...")]


def test_a_slide_that_must_be_copied_is_done_in_one_pass(command, bucket, patches, tmp_path):
    for width in (128, 256):
        pyramid(tmp_path / f"slides/{width}.tif", tissue_of(128, width))
    upload(tmp_path / "slides", f"{bucket}/copied")
    flags = ("--tile-size", 64, "--reader", "openslide")
    done = command("features", f"{bucket}/copied", tmp_path / "out", *flags)
    assert stages(done) == ["Describing copied slides"]
    rows, images, _ = read_rows(load_manifest(str(tmp_path / "out")))
    stored = pass_ray.read_features(tmp_path / "out").set_index("id")["features"][rows["id"]]
    assert len(rows) == 12
    assert np.array_equal(np.stack(stored), list(map(pass_ray.mclbp, images)))

    study = ("--downsample", 1, 2, "--sigma", 0, "--repeats", 1, "--mpp", 0.5, "--positive", "b")
    assert command("transfer", patches, tmp_path / "model", *study).status == 0
    scan = ("predict", tmp_path / "model")
    assert stages(command(*scan, f"{bucket}/copied", tmp_path / "a", *flags[2:])) == ["Scanning"]
    assert command(*scan, tmp_path / "slides", tmp_path / "b", *flags[2:]).status == 0
    copied, local = (results(tmp_path / f"{name}/slides") for name in "ab")
    assert (copied.keys(), len(copied)) == (local.keys(), 12)
    assert all(copied[name] == local[name] for name in copied if name.endswith(".geojson"))


def test_a_stopped_store_is_named_and_the_run_resumes(
    command, server, bucket, patches, tmp_path, monkeypatch
):
    monkeypatch.setattr(lock, "LEASE_SECONDS", 1)  # The job could not give its lease back.
    out = f"{bucket}/outage"
    flags = ("--per-class", 32, "--size", 1024, "--method", "rec", "--format", "jpg")

    def stop_midway():
        wait_until(lambda: any(name.endswith(".arrow") for name in storage.list_files(out)))
        server.stop()

    with ThreadPoolExecutor() as threads:
        threads.submit(stop_midway)
        failed = command("synth", patches, out, *flags)
    server.start()
    assert (failed.status, "Traceback" in failed.text) == (1, False)
    assert re.search(r"Storage failed: .*\n.*resume", failed.text)
    wait_until(lambda: json.loads(storage.read_bytes(f"{out}/.lock"))["expires"] < time.time())
    resumed = command("synth", patches, out, *flags)
    assert (resumed.status, "Resuming" in resumed.text) == (0, True)
    assert command("synth", patches, tmp_path / "unbroken", *flags).status == 0
    assert results(tmp_path / "unbroken") == {
        name: hashlib.sha256(storage.read_bytes(f"{out}/{name}")).hexdigest()
        for name in storage.list_files(out).keys() - {"run.json"}
    }


def test_a_listing_past_a_thousand_keys(bucket):
    client = boto3.client("s3")
    with ThreadPoolExecutor(4) as threads:
        list(
            threads.map(
                lambda n: client.put_object(Bucket="tests", Key=f"many/{n % 2}/{n}.png"),
                range(1010),
            )
        )
    assert len(load_manifest(f"{bucket}/many")) == 1010


def test_a_lease_refuses_a_second_job_until_it_expires(bucket):
    with lock.exclusive(f"{bucket}/busy"):
        lease = json.loads(storage.read_bytes(f"{bucket}/busy/.lock"))
        with (
            pytest.raises(pass_ray.InputError, match="Another job"),
            lock.exclusive(f"{bucket}/busy"),
        ):
            pass
    storage.write_bytes(f"{bucket}/busy/.lock", json.dumps({**lease, "expires": 0}).encode())
    with lock.exclusive(f"{bucket}/busy"):
        assert json.loads(storage.read_bytes(f"{bucket}/busy/.lock"))["owner"] != lease["owner"]


def test_a_job_that_stalls_past_its_lease_yields_to_its_successor(bucket, monkeypatch):
    monkeypatch.setattr(lock, "LEASE_SECONDS", 0.6)
    path, successor = f"{bucket}/stalled/.lock", {"owner": "next", "expires": time.time() + 60}
    with lock.exclusive(f"{bucket}/stalled") as require_lock:
        require_lock()
        for _ in range(2):  # The first may cross a renewal that is under way.
            storage.write_bytes(path, json.dumps(successor).encode())
            time.sleep(0.25)
        with pytest.raises(pass_ray.JobError, match="another took over"):
            require_lock()
    assert json.loads(storage.read_bytes(path)) == successor


def test_the_cache_fetches_once_and_removes_only_its_own_files(bucket, tmp_path, monkeypatch):
    monkeypatch.setenv("PASS_RAY_CACHE", str(tmp_path))
    monkeypatch.setenv("PASS_RAY_CACHE_GB", "2.5e-6")
    monkeypatch.setattr(cache, "_IN_USE_SECONDS", 0)
    own = [tmp_path / "thesis.tex", tmp_path / f"{'0' * 32}.txt"]
    for path in own:
        path.write_text("the user's" * 1000)
    for name in "abc":
        storage.write_bytes(f"{bucket}/{name}.svs", name.encode() * 1000)
    inodes = [os.stat(cache.local_copy(f"{bucket}/{name}.svs")).st_ino for name in "abac"]
    assert inodes[0] == inodes[2]
    assert sorted(path.read_bytes()[:1] for path in tmp_path.glob("*/*.svs")) == [b"a", b"c"]
    assert all(path.exists() for path in own)


def test_keys_in_a_uri_are_refused_and_not_repeated(command, patches):
    done = command("synth", patches, "s3://key:secret@bucket/out")
    assert (done.status, "secret" in done.text) == (2, False)
