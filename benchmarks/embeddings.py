"""Slide to embeddings, beside LazySlide: 256 px tiles at 0.5 µm/px, seen at 224 px."""

import json
import os
import shutil
import tempfile
import threading
from contextlib import suppress
from unittest import mock

import numpy as np

from benchmarks.harness import ROOT, SCRATCH, Row, memory, run_job, run_peer, tissue_crops, versus
from benchmarks.pyramids import tissue_pyramid
from pass_ray.models.encoders import load_encoder

MODELS = {"ViT-S/16": "vit_small_patch16_224.dino", "ResNet-50": "resnet50.tv_in1k"}
PEER_PYTHON = ROOT / ".venv-lazyslide/bin/python"
# A precision's target in steady state, and the side of its slide: 4,096 tiles, or 1,024.
PRECISIONS = {"auto": (4, 16_384), "int8": (7, 8192), "full": (2, 8192)}


def run_features(slide, name, precision):
    """The job's usage, its tiles, and its tiles a second from when each batch was saved."""
    out = SCRATCH / "out"
    shutil.rmtree(out, ignore_errors=True)
    saved = {}
    ended = threading.Event()

    def watch():
        while not ended.wait(1):
            with suppress(FileNotFoundError):
                for path in out.glob(".pass-ray-work/*/batches/*/*.arrow"):
                    saved[path] = path.stat().st_mtime

    threading.Thread(target=watch).start()
    try:
        flags = ("--descriptor", name, "--precision", precision, "--min-tissue", 0)
        usage = run_job("features", slide, out, *flags)
    finally:
        ended.set()
    tiles = json.loads((out / "run.json").read_text())["counts"]["patches"]
    batch = int(next(iter(saved)).stem.partition("x")[2])
    times = np.sort(list(saved.values()))
    workers = os.cpu_count()
    rounds = (len(times) - workers) // workers * workers  # Whole rounds, after each worker's first.
    seconds = times[rounds : rounds + workers].mean() - times[:workers].mean()
    return usage, tiles, rounds * batch / seconds


def cosines(name, patches):
    """Of the very encoder that the last job stored, whose precision it also names."""
    store = SCRATCH / "out"
    found = load_encoder(store).encode(patches)
    full = load_encoder(name, precision="full").encode(patches)
    precision = json.loads((store / "run.json").read_text())["precision"]
    each = (found * full).sum(1) / np.linalg.norm(found, axis=1) / np.linalg.norm(full, axis=1)
    return f"{precision}; cosine to float32: least {each.min():.4f}, mean {each.mean():.4f}"


def steady(work, ours, peer, target, quality):
    ratio = f"{ours / peer:.1f}x" + (" (missed)" if ours / peer < target else "")
    rates = f"{ours:.1f} tiles/s", f"LazySlide {peer:.1f} tiles/s"
    return Row(work, *rates, ratio, f"{target}x", quality)


def measure_model(title, name, precisions=PRECISIONS):
    slides = tissue_pyramid(16_384), tissue_pyramid(3072)
    peer = run_peer("embeddings", *slides, name, python=PEER_PYTHON)[name]
    patches = list(tissue_crops(32, 256))
    for precision in precisions:
        target, side = PRECISIONS[precision]
        # An empty cache, so that the whole job includes converting the network.
        with (
            tempfile.TemporaryDirectory() as cache,
            mock.patch.dict(os.environ, PASS_RAY_CACHE=cache),
        ):
            usage, tiles, rate = run_features(tissue_pyramid(side), name, precision)
            quality = cosines(name, patches) if precision != "full" else ""
        if precision == "auto":
            quality += f"; {rate / peer['amp_rate']:.1f}x LazySlide with `amp=True` in bfloat16"
        work = f"{title}, `--precision {precision}`, steady"
        yield steady(work, rate, peer["rate"], target, quality)
        if precision == "auto":
            whole = peer["fixed"] + tiles / peer["rate"]
            note = f"LazySlide's is its fixed time plus the tiles at that rate; {memory(usage)}"
            work = f"{title}, a whole job of {tiles:,} tiles"
            yield versus(work, usage.seconds, "LazySlide", whole, 3, "s", note)


def measure():
    for title, name in MODELS.items():
        yield from measure_model(title, name)
