"""The bytes that each job fetches from S3, against the bytes that it needs.

Two local nodes each have a cache a tenth the size of the slides. The server adds 50 ms to every
request, and throttles 5% of them. `--reader openslide` stands for formats that must be copied.
"""

import io
import os
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager
from functools import cache

import boto3
import imagecodecs
import numpy as np
import pandas as pd
import tifffile
from ray.cluster_utils import Cluster

from benchmarks.counting_s3 import CountingS3
from benchmarks.harness import PASS_RAY, SCRATCH, tissue_crops
from benchmarks.pyramids import write_tiled
from pass_ray.io import storage
from pass_ray.runtime.local_ray import private_environment
from pass_ray.runtime.process_state import environment

COLUMNS = ("Job", "Slides read", "Needed", "Fetched", "Ratio", "Slides alone")
FOLDER = SCRATCH / "object-storage"
BUCKET = "s3://cohort"
SLIDES = 10
SIDE = 8192
TILES_KEPT = 48  # Of each slide's 1,024.
TARGET = 1.5
EPOCHS = 3
TINY = f"--backbone test_resnet --weights random --epochs {EPOCHS} --workers 2 --method none"


@cache
def slide_files():
    """Slides of real tissue in which no two tiles are alike, and a table of them."""
    crops = list(tissue_crops(64, 256))
    paths = [FOLDER / f"slides/{number}.tif" for number in range(SLIDES)]
    rng = np.random.default_rng(0)
    for number, path in enumerate(paths):
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)

            def tile(*_, number=number):
                crop = np.roll(crops[rng.integers(64)], rng.integers(256, size=2), (0, 1))
                return imagecodecs.jpeg8_encode(crop - crop // 8 * (number % 2), 80)

            write_tiled(path, SIDE, 0.5, (1, 4, 16), tile)
    labels = ["normal", "tumor"] * (SLIDES // 2)
    splits = ["train"] * (SLIDES - 4) + ["validation"] * 2 + ["test"] * 2
    table = pd.DataFrame({"path": [path.name for path in paths], "label": labels, "split": splits})
    table.to_csv(FOLDER / "slides/slides.csv", index=False)
    return paths


@cache
def tile_bytes(name):
    with tifffile.TiffFile(FOLDER / "slides" / name) as tiff:
        return np.reshape(tiff.pages.first.databytecounts, (SIDE // 256, -1))


def bytes_of(places):
    """The encoded size of the distinct tiles at `path#x,y,extent`, and of their slides' files."""
    boxes = [(storage.name(path), box) for path, box in (p.split("#") for p in set(places))]
    corners = [(name, *map(int, box.split(",")[:2])) for name, box in boxes]
    tiles = sum(tile_bytes(name)[y // 256, x // 256] for name, x, y in corners)
    return tiles, sum((FOLDER / "slides" / name).stat().st_size for name in dict(boxes))


def manifest(job):
    return pd.read_parquet(io.BytesIO(storage.read_bytes(f"{BUCKET}/{job}/manifest.parquet")))


def tile_places():
    rows = manifest("tile")
    return [f"{path}#{x},{y}" for path, x, y in rows[["path", "x", "y"]].values]


def decoded_bytes():
    """Training reads its own and the validation patches each epoch, and held-out ones once more."""
    splits = manifest("tile")["split"]
    return 3 * 256**2 * (EPOCHS * (splits != "test").sum() + (splits != "train").sum())


@contextmanager
def two_nodes(cache_bytes):
    shutil.rmtree(FOLDER / "caches", ignore_errors=True)
    with private_environment() as for_init, environment(for_init):
        cluster = Cluster(True, head_node_args={"num_cpus": 0, "include_dashboard": False})
        try:
            for node in "ab":
                own = {"PASS_RAY_CACHE": str(FOLDER / "caches" / node)}
                with environment(own | {"PASS_RAY_CACHE_GB": str(cache_bytes / 1e9)}):
                    cluster.add_node(num_cpus=1)
            yield cluster.address
        finally:
            cluster.shutdown()


@contextmanager
def bucket_of_slides():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    variables = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": "dummy-id",
        "AWS_SECRET_ACCESS_KEY": "dummy-secret",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "PASS_RAY_CACHE": str(FOLDER / "caches/driver"),
    }
    with environment(variables), CountingS3(port) as server:
        client = boto3.client("s3")
        client.create_bucket(Bucket="cohort")
        for path in [*slide_files(), FOLDER / "slides/slides.csv"]:
            client.put_object(Bucket="cohort", Key=f"slides/{path.name}", Body=path.read_bytes())
        yield server


def measure(only=()):
    """`only` names the rows to run, such as `synth` or `synth-copied`. `tile` always runs."""
    whole = sum(path.stat().st_size for path in slide_files())
    coarse_levels = whole - sum(tile_bytes(path.name).sum() for path in slide_files())
    slides = f"{BUCKET}/slides/slides.csv"
    tiles = f"{BUCKET}/tile"
    jobs = {
        "tile": (f"{slides} --max-per-class {TILES_KEPT}", lambda _: (coarse_levels, whole)),
        "features": (f"{tiles} --downsample 1", lambda _: bytes_of(tile_places())),
        "features SLIDES": (
            f"{slides} --max-per-class {TILES_KEPT}",
            lambda _: (coarse_levels + bytes_of(tile_places())[0], whole),
        ),
        "synth": (
            f"{tiles} --per-class 25",
            lambda out: bytes_of(manifest(out)["sources"].explode()),
        ),
        "train": (f"{tiles} {TINY}", lambda _: np.add(bytes_of(tile_places()), decoded_bytes())),
        "predict": (f"{BUCKET}/detector {slides}", lambda _: (whole, whole)),
    }
    with bucket_of_slides() as server, two_nodes(whole / 10) as address:

        def run(job, words, out):
            inputs, dashes, flags = words.partition(" --")
            line = f"{job} {inputs} {BUCKET}/{out} {dashes}{flags} --address {address}"
            subprocess.run([PASS_RAY, *line.split()], check=True, stdout=sys.stderr)

        for job, (words, needs) in jobs.items():
            for is_copied in (False, True):
                out = job.replace(" ", "-") + "-copied" * is_copied
                if only and out not in ("tile", *only):
                    continue
                if job == "predict" and not storage.exists(f"{BUCKET}/detector"):
                    run("transfer", f"{tiles} --downsample 1 2 --sigma 0 --repeats 1", "detector")
                for kept in (FOLDER / "caches").glob("*/pass-ray-files/*"):
                    os.remove(kept)
                server.latency = 0.05
                server.throttled = 0.05
                server.sent.clear()
                run(job.split()[0], words + " --reader openslide" * is_copied, out)
                server.latency = server.throttled = 0
                fetched = server.sent.total()
                of_slides = sum(size for key, size in server.sent.items() if key.endswith(".tif"))
                needed = needs(out)[int(is_copied)]
                yield (
                    f"`{job}`",
                    "copied whole" if is_copied else "by byte range",
                    f"{needed / 1e6:.1f} MB",
                    f"{fetched / 1e6:.1f} MB",
                    f"{fetched / needed:.2f}x" + " (missed)" * bool(fetched > TARGET * needed),
                    f"{of_slides / 1e6:.1f} MB",
                )


if __name__ == "__main__":
    for row in measure(sys.argv[1:]):
        print(f"| {' | '.join(row)} |", flush=True)
