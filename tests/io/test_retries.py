"""Against an S3 server on loopback that throttles, or is down for a while."""

import threading
import time

import boto3
import pytest

from benchmarks.counting_s3 import CountingS3
from pass_ray.io import storage
from tests.making import free_port


@pytest.fixture
def server(store_ports, monkeypatch):
    port = free_port()
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
    monkeypatch.setenv("PASS_RAY_RETRY_SECONDS", "100")
    storage._bucket.cache_clear()
    with CountingS3(port) as server:
        boto3.client("s3").create_bucket(Bucket="flaky")
        yield server
    storage._bucket.cache_clear()


def test_every_kind_of_request_outlasts_throttling(server, tmp_path):
    server.throttled = 0.25
    for number, content in enumerate([b"x", b"short", bytes(range(256)) * 99] * 3):
        path = f"s3://flaky/a/{number}"
        storage.write_bytes(f"{path}.new", content)
        storage.move(f"{path}.new", path)
        storage.copy(path, str(tmp_path / "copy"))
        assert storage.read_bytes(path) == (tmp_path / "copy").read_bytes() == content
    assert len(storage.list_files("s3://flaky/a")) == 9
    assert server.refusals > 10


def test_an_outage_is_waited_out_with_few_requests(server):
    storage.write_bytes("s3://flaky/file", b"content")
    server.throttled = 1
    threading.Timer(6.1, setattr, (server, "throttled", 0)).start()
    assert storage.read_bytes("s3://flaky/file") == b"content"
    assert 5 < server.refusals < 12


def test_retries_end(server, monkeypatch):
    monkeypatch.setenv("PASS_RAY_RETRY_SECONDS", "0.4")
    server.throttled = 1
    started = time.monotonic()
    with pytest.raises(OSError, match="AWS Error"):
        storage.read_bytes("s3://flaky/file")
    assert time.monotonic() - started < 5
