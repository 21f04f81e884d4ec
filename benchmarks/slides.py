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

from benchmarks.harness import (
    ROOT,
    SCRATCH,
    Row,
    memory,
    run_job,
    run_peer,
    slide_pixels,
    timed,
    versus,
)
from benchmarks.pyramids import tissue_pyramid
from pass_ray.io.slide import Slide
from pass_ray.io.slide_readers.byte_ranges import ByteRanges
from pass_ray.tiling.annotations import coverage
from tests import odd_slides


def grid(side, step=256):
    return np.indices((side // step,) * 2)[::-1].reshape(2, -1).T * step


def per_tile(count, *functions):
    """Each function's least time. They take turns, so that all meet the same conditions."""
    return np.min([[timed(each) for each in functions] for _ in range(5)], 0) / count


def read_all(slide, corners):
    for _ in slide.read_boxes(corners, 256, (256, 256)):
        pass


def encoded_tiles(page, indices):
    source = ByteRanges(page.parent.filehandle.path)
    return [source.read(page.dataoffsets[index], page.databytecounts[index]) for index in indices]


def other_formats():
    """Real H&E in the other formats that tifffile decodes, on the file's grid."""
    image = np.tile(slide_pixels()[1000:2024, 700:1724], (4, 4, 1))
    corners = grid(4096)
    SCRATCH.mkdir(parents=True, exist_ok=True)
    jpeg2000 = partial(odd_slides.aperio_jpeg2000, ycbcr=False)
    jpeg2000_ycbcr = partial(odd_slides.aperio_jpeg2000, ycbcr=True)
    for name, write, decode in [
        ("Philips TIFF", odd_slides.philips, imagecodecs.jpeg8_decode),
        ("OME-TIFF", partial(odd_slides.ome, compression="jpeg"), imagecodecs.jpeg8_decode),
        ("JPEG 2000", jpeg2000, imagecodecs.jpeg2k_decode),
        ("YCbCr JPEG 2000", jpeg2000_ycbcr, imagecodecs.jpeg2k_decode),
    ]:
        path = write(SCRATCH / "format.tif", image)
        with tifffile.TiffFile(path) as tiff:
            encoded = encoded_tiles(tiff.pages[0], range(len(corners)))
        ours, alone = per_tile(
            len(corners),
            partial(read_all, Slide(str(path)), corners),
            partial(discard_each, decode, encoded),
        )
        yield versus(f"Reading a tile of {name}", ours, "decoding alone", alone, 0.85)


def discard_each(function, inputs):
    for each in inputs:
        function(each)


def reading(path, offset, where):
    """On one core, over 1,024 tiles in the middle of the slide, discarding each as it comes."""
    corners = grid(8192) + 16384 + offset
    plain, cucim = openslide.OpenSlide(path), CuImage(str(path))
    with tifffile.TiffFile(path) as tiff:
        encoded = encoded_tiles(tiff.pages[0], corners // 256 @ [1, 160])

    def by_openslide(corner):
        return np.asarray(plain.read_region(corner, 0, (256, 256)).convert("RGB"))

    def by_cucim(corner):
        return np.asarray(cucim.read_region(corner, (256, 256)))

    default, with_cucim, openslide_loop, cucim_loop, alone = per_tile(
        len(corners),
        partial(read_all, Slide(str(path)), corners),
        partial(read_all, Slide(str(path), "cucim"), corners),
        partial(discard_each, by_openslide, corners.tolist()),
        partial(discard_each, by_cucim, corners.tolist()),
        partial(discard_each, imagecodecs.jpeg8_decode, encoded),
    )
    for name, seconds, target in [
        ("OpenSlide loop", openslide_loop, 0),
        ("cuCIM loop", cucim_loop, 0),
        ("decoding alone", alone, 0.85),
    ]:
        note = f"{seconds / with_cucim:.1f}x with `--reader cucim`"
        yield versus(f"Reading a tile {where}", default, name, seconds, target, quality=note)


def labelling():
    angles = np.linspace(0, 2 * np.pi, 50_000, endpoint=False)
    radii = 40_000 + 9000 * np.sin(23 * angles) + 500 * np.sin(1500 * angles)
    outline = shapely.Polygon(
        57_000 + radii[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
    )
    seconds = timed(coverage, outline, grid(448 * 256), 256)
    yield Row(
        "Labelling 200,704 tiles by an outline of 50,000 points", f"{seconds:.1f} s", "", "", ""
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
        0,
        "s",
        memory(ours),
    )


def measure():
    path = tissue_pyramid(40_960)
    yield from reading(path, 0, "on the file's grid")
    yield from reading(path, 100, "off the grid")
    yield from other_formats()
    yield from labelling()
    yield from exporting(path)
