"""Reading, labelling and exporting 256 px tiles of a 40,960 px JPEG pyramid."""

import json
import os
import shutil
from unittest.mock import patch

import imagecodecs
import numpy as np
import openslide
import shapely
import tifffile
from cucim.clara import CuImage

from benchmarks.harness import ROOT, SCRATCH, Row, run_job, run_peer, timed, versus
from benchmarks.pyramids import tissue_pyramid
from pass_ray.io import readers
from pass_ray.io.annotations import coverage
from pass_ray.io.slides import Slide


def grid(side, step=256):
    return np.indices((side // step,) * 2)[::-1].reshape(2, -1).T * step


def per_tile(function, count):
    return min(timed(function) for _ in range(3)) / count


def reading(path):
    """On one core, over 1,024 tiles in the middle of the slide, discarding each as it comes."""
    corners = grid(8192) + 16384
    plain, cucim = openslide.OpenSlide(path), CuImage(str(path))
    with tifffile.TiffFile(path) as tiff:
        page = tiff.pages[0]
        spans = [(page.databytecounts[n], page.dataoffsets[n]) for n in corners // 256 @ [1, 160]]
        encoded = [os.pread(tiff.filehandle.fileno(), *span) for span in spans]

    def loop(read, inputs):
        return per_tile(lambda: all(read(each) is not None for each in inputs), len(corners))

    peers = [
        (
            "OpenSlide loop",
            loop(
                lambda at: np.asarray(plain.read_region(at, 0, (256, 256)).convert("RGB")),
                corners.tolist(),
            ),
            5,
        ),
        (
            "cuCIM loop",
            loop(lambda at: np.asarray(cucim.read_region(at, (256, 256))), corners.tolist()),
            3,
        ),
        ("decoding alone", loop(imagecodecs.jpeg8_decode, encoded), 0.8),
    ]
    for installed in (False, True):
        with patch.object(readers, "find_spec", lambda name, installed=installed: installed):
            slide = Slide(str(path))
        ours = per_tile(
            lambda slide=slide: sum(1 for _ in slide.read_boxes(corners, 256, (256, 256))),
            len(corners),
        )
        for name, seconds, target in peers:
            yield versus(f"Reading a tile, by {slide.reader.name}", ours, name, seconds, target)


def labelling():
    angles = np.linspace(0, 2 * np.pi, 50_000, endpoint=False)
    radii = 40_000 + 9000 * np.sin(23 * angles) + 500 * np.sin(1500 * angles)
    outline = shapely.Polygon(
        57_000 + radii[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
    )
    seconds = timed(coverage, outline, grid(448 * 256), 256)
    yield Row(
        "Labelling 200,704 tiles by an outline of 50,000 points",
        f"{seconds:.1f} s",
        "",
        "",
        "seconds",
    )


def exporting(path):
    out = SCRATCH / "out"
    shutil.rmtree(out, ignore_errors=True)
    ours = run_job("tile", path, out, "--export", "png", "--min-tissue", 0)
    tiles = json.loads((out / "run.json").read_text())["counts"]["tiles"]
    shutil.rmtree(out)
    seconds, made = run_peer(
        "tiler", tissue_pyramid(8192), out, python=ROOT / ".venv-tiler/bin/python"
    )
    scaled = seconds / made * tiles / os.cpu_count()
    memory = f"peak memory: worker {ours.worker_mb:.0f} MB, driver {ours.driver_mb:.0f} MB"
    yield versus(
        f"`tile --export png`, {tiles:,} tiles", ours.seconds, "histolab", scaled, 3, "s", memory
    )


def measure():
    path = tissue_pyramid(40_960)
    yield from reading(path)
    yield from labelling()
    yield from exporting(path)
