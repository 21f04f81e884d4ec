"""Telling slides from patches."""

import re
import struct
from collections.abc import Iterable

import pandas as pd
import tifffile

from pass_ray.io import storage
from pass_ray.io.images import IMAGE_SUFFIXES, MAX_PIXELS

TIFF_SUFFIXES = (".tif", ".tiff")
_SLIDE_ONLY_SUFFIXES = (
    *(".svs", ".ndpi", ".scn", ".mrxs", ".bif", ".vms", ".vmu", ".svslide", ".dcm"),
    *(".qptiff", ".btf", ".tf2", ".tf8", ".avs"),
    # No reader opens these. They are listed so that each is reported, with its conversion.
    *(".czi", ".vsi", ".isyntax", ".i2syntax", ".kfb", ".sdpc"),
)
SLIDE_SUFFIXES = (*TIFF_SUFFIXES, *_SLIDE_ONLY_SUFFIXES)
PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg")  # Slides only where a job is told that they are.
PIXEL_SUFFIXES = (*IMAGE_SUFFIXES, *_SLIDE_ONLY_SUFFIXES)
_LARGEST_PATCH = 2048
_TIFFS_OPENED = 3
_PICTURES_PER_SLIDE = 10  # More than a slide's thumbnails and masks come to.


def ends_with(paths: pd.Series, suffixes: Iterable[str]) -> pd.Series:
    """Which paths have one of the endings, in any case."""
    return paths.str.contains(f"(?:{'|'.join(map(re.escape, suffixes))})$", case=False)


def is_slide(path: str) -> bool:
    """By its ending or, for a TIFF, by its header. A file that can't be read is not one."""
    if not path.lower().endswith(TIFF_SUFFIXES):
        return path.lower().endswith(_SLIDE_ONLY_SUFFIXES)
    try:
        with storage.open_file(path) as file, tifffile.TiffFile(file, name="slide.tif") as tiff:
            page = tiff.pages.first
            if not page.is_tiled:
                return bool(page.imagewidth * page.imagelength > MAX_PIXELS)
            has_levels = bool(page.subifds) or tiff.pages.is_multipage
            return has_levels or max(page.imagewidth, page.imagelength) > _LARGEST_PATCH
    except (OSError, ValueError, IndexError, struct.error):
        return False


def are_slides(paths: pd.Series) -> bool:
    """Whether these absolute paths are a set of slides, rather than one of patches.

    A few pictures may come with each slide, and a few slides with many patches. The first TIFFs
    stand for the rest.
    """
    candidates = paths[ends_with(paths, SLIDE_SUFFIXES)]
    tiffs = ends_with(candidates, TIFF_SUFFIXES)
    has_tiff_slides = any(map(is_slide, candidates[tiffs].head(_TIFFS_OPENED)))
    slides = candidates if has_tiff_slides else candidates[~tiffs]
    if slides.empty:
        return False
    folders = set(map(storage.parent, slides))
    elsewhere = sum(storage.parent(path) not in folders for path in paths)
    return elsewhere <= _PICTURES_PER_SLIDE * len(slides)


def slide_stem(name: str) -> str:
    """A file's name without the ending of a slide or an image, which `.ome` is part of."""
    if name.lower().endswith(PIXEL_SUFFIXES):
        name = name.rpartition(".")[0]
    return re.sub(r"\.ome$", "", name, flags=re.IGNORECASE)
