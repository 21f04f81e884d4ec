"""Against moto's S3 server on loopback. conftest.py names the endpoint and dummy keys."""

import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import boto3
import pytest

import pass_ray
from pass_ray.io import cache, lock, storage
from pass_ray.io.manifest import load_manifest
from tests.making import BIN, TINY_TRAINING, listening, wait_until
from tests.slides import asap, pyramid, square, tissue_of


@pytest.fixture(scope="module")
def bucket(object_store_port):
    command = [BIN / "moto_server", "--host", "127.0.0.1", "--port", str(object_store_port)]
    server = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        wait_until(lambda: listening(object_store_port))
        boto3.client("s3").create_bucket(Bucket="tests")
        yield "s3://tests"
    finally:
        server.kill()
        server.wait()


def upload(folder, prefix):
    for name in storage.list_files(str(folder)):
        storage.copy(str(folder / name), f"{prefix}/{name}")


def test_every_job_reads_and_writes_the_bucket(command, bucket, tmp_path):
    for name in ("tumor_001", "tumor_002"):
        image = tissue_of(521, 1024)[9 * (name[-1] == "1") :][:512]
        image[:, :512] //= 2
        pyramid(tmp_path / f"in/slides/{name}.tif", image + (name[-1] == "1"))
        asap(tmp_path / f"in/xml/{name}.xml", ("_0", square(0, 0, 512, 512)))
    upload(tmp_path / "in", bucket)
    tiles = f"{bucket}/tile"
    for job, inputs, flags, result in [
        (
            "tile",
            [f"{bucket}/slides"],
            ["--annotations", f"{bucket}/xml", "--tile-size", 128, "--export", "png"],
            "manifest.parquet",
        ),
        ("synth", [tiles], ["--per-class", 3], "preview.png"),
        ("train", [tiles, f"{bucket}/synth"], [*TINY_TRAINING, "--epochs", 2], "report.html"),
        ("transfer", [tiles], ["--downsample", 1, 2, "--sigma", 0, "--repeats", 1], "report.html"),
        ("predict", [f"{bucket}/transfer", f"{bucket}/slides"], [], "slides/tumor_001.heatmap.jpg"),
    ]:
        done = command(job, *inputs, f"{bucket}/{job}", *flags)
        assert done.status == 0, done.text
        written = storage.list_files(f"{bucket}/{job}")
        assert result in written
        assert not [name for name in written if name.startswith(".")]
        assert (
            os.environ["AWS_SECRET_ACCESS_KEY"]
            not in done.text + storage.read_bytes(f"{bucket}/{job}/run.json").decode()
        )
    assert pass_ray.load_model(f"{bucket}/train").classes == ["normal", "tumor"]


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


def test_the_cache_fetches_once_and_stays_within_its_limit(bucket, tmp_path, monkeypatch):
    monkeypatch.setenv("PASS_RAY_CACHE", str(tmp_path))
    monkeypatch.setenv("PASS_RAY_CACHE_GB", "2.5e-6")
    monkeypatch.setattr(cache, "_IN_USE_SECONDS", 0)
    for name in "abc":
        storage.write_bytes(f"{bucket}/{name}.svs", name.encode() * 1000)
    inodes = [os.stat(cache.local_copy(f"{bucket}/{name}.svs")).st_ino for name in "abac"]
    assert inodes[0] == inodes[2]
    assert sorted(path.read_bytes()[:1] for path in tmp_path.glob("*.svs")) == [b"a", b"c"]


def test_keys_in_a_uri_are_refused_and_not_repeated(command, patches):
    done = command("synth", patches, "s3://key:secret@bucket/out")
    assert (done.status, "secret" in done.text) == (2, False)
