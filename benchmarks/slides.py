"""Reading, labelling and exporting 256 px tiles of a 40,960 px JPEG pyramid."""

import json
import os
import shutil
from functools import partial

import imagecodecs
import numpy as np
import openslide
import shapely
import tifffile
from cucim.clara import CuImage

from benchmarks.harness import ROOT, SCRATCH, Row, memory, run_job, run_peer, timed, versus
from benchmarks.pyramids import tissue_pyramid
from pass_ray.io.annotations import coverage
from pass_ray.io.slides import Slide


def grid(side, step=256):
    return np.indices((side // step,) * 2)[::-1].reshape(2, -1).T * step


def per_tile(function, count):
    return min(timed(function) for _ in range(3)) / count


def reading(path, offset, where):
    """On one core, over 1,024 tiles in the middle of the slide, discarding each as it comes."""
    corners = grid(8192) + 16384 + offset
    plain, cucim = openslide.OpenSlide(path), CuImage(str(path))
    with tifffile.TiffFile(path) as tiff:
        page = tiff.pages[0]
        spans = [(page.databytecounts[n], page.dataoffsets[n]) for n in corners // 256 @ [1, 160]]
        encoded = [os.pread(tiff.filehandle.fileno(), *span) for span in spans]

    def loop(read, inputs):
        return per_tile(lambda: all(read(each) is not None for each in inputs), len(corners))

    def by_openslide(corner):
        return np.asarray(plain.read_region(corner, 0, (256, 256)).convert("RGB"))

    def by_cucim(corner):
        return np.asarray(cucim.read_region(corner, (256, 256)))

    def ours(reader):
        slide = Slide(str(path), reader)
        boxes = partial(slide.read_boxes, corners, 256, (256, 256))
        return per_tile(lambda: sum(1 for _ in boxes()), len(corners))

    fastest, base = ours("cucim"), ours("auto")
    for name, seconds, target in [
        ("OpenSlide loop", loop(by_openslide, corners.tolist()), 5),
        ("cuCIM loop", loop(by_cucim, corners.tolist()), 3),
        ("decoding alone", loop(imagecodecs.jpeg8_decode, encoded), 0.8),
    ]:
        note = f"{seconds / base:.1f}x without the `cucim` extra"
        yield versus(f"Reading a tile {where}", fastest, name, seconds, target, quality=note)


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
    yield versus(
        f"`tile --export png`, {tiles:,} tiles",
        ours.seconds,
        "histolab",
        scaled,
        3,
        "s",
        memory(ours),
    )


def measure():
    path = tissue_pyramid(40_960)
    yield from reading(path, 0, "on the file's grid")
    yield from reading(path, 100, "off the grid")
    yield from labelling()
    yield from exporting(path)
