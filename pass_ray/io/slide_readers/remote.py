"""Slides in object storage that can be read in parts, without fetching the whole file.

OpenSlide opens only local files. So the levels and scale of the plain TIFF formats are worked out
here, by OpenSlide's rules.
"""

import math
import re
from contextlib import suppress
from dataclasses import replace

import tifffile
from defusedxml import ElementTree

from pass_ray.io.images import UnreadableError
from pass_ray.io.slide_readers.byte_ranges import ByteRanges
from pass_ray.io.slide_readers.choice import HEADER_ERRORS, decodes_alike
from pass_ray.io.slide_readers.formats import SlideFile, from_pyramid, is_beyond_openslide
from pass_ray.io.slide_readers.tiff_levels import Page, TiffLevel
from pass_ray.io.slide_readers.tiff_pyramids import (
    TiffPyramid,
    read_pyramid,
    require_whole,
    resolution_mpp,
)

_SUFFIXES = (".svs", ".tif", ".tiff", ".btf", ".tf2", ".tf8", ".qptiff")
_OTHER_SCANNERS = re.compile("MedScan|Huron|Argos|Ventana|iScan|leica-microsystems", re.IGNORECASE)


def open_by_ranges(path: str) -> SlideFile | None:
    """The slide exactly as its local copy would open, or None if that copy is needed."""
    if not path.lower().endswith(_SUFFIXES):
        return None
    source = ByteRanges(path)
    # The local copy then gets the verdict on any fault.
    with suppress(UnreadableError, ElementTree.ParseError, *HEADER_ERRORS):
        tiff = tifffile.TiffFile(source.file, name="slide.tif")
        first = tiff.pages.first
        makers = [first.tags.valueof(tag) for tag in ("Make", "Software", "XMP")]
        if not first.is_tiled or _OTHER_SCANNERS.search(f"{makers}{first.description}"):
            return None
        if not (tiff.is_svs or tiff.is_philips) and is_beyond_openslide(tiff):
            pyramid = read_pyramid(tiff, source)
            return from_pyramid(path, pyramid, "auto") if pyramid else None
        return _as_openslide(path, tiff, source)
    return None


def _as_openslide(path: str, tiff: tifffile.TiffFile, source: ByteRanges) -> SlideFile | None:
    pages = [page for page in (each.aspage() for each in tiff.pages) if page.is_tiled]
    if not (tiff.is_svs or tiff.is_philips):
        pages = [page for page in pages if page.index == 0 or page.is_reduced]
    widths = [page.imagewidth for page in pages]
    is_usual = tiff.byteorder == "<" and widths == sorted(widths, reverse=True)
    if not (is_usual and all(map(decodes_alike, pages))):
        return None
    if tiff.is_svs and not all(all(page.databytecounts) for page in pages):
        return None  # OpenSlide redraws Aperio's empty tiles.
    require_whole(tiff, source, pages)
    levels = [TiffLevel(source, [page]) for page in pages]
    mpp = _aperio_mpp(pages[0]) if tiff.is_svs else resolution_mpp(tiff, pages[0])
    opened = from_pyramid(path, TiffPyramid(levels, mpp, ""), "auto")
    return _with_philips_scale(opened, pages[0].description) if tiff.is_philips else opened


def _aperio_mpp(page: Page) -> tuple[float, float]:
    stated = re.search(r"\|\s*MPP\s*=([^|]*)", page.description)
    mpp = float(stated[1].replace(",", ".")) if stated else math.nan
    return mpp, mpp


def _with_philips_scale(slide: SlideFile, description: str) -> SlideFile | None:
    """Its pages are padded, so only the description gives the levels' true sizes."""
    spacing = "Attribute[@Name='DICOM_PIXEL_SPACING']"
    (scan,) = (
        scan
        for scan in ElementTree.fromstring(description).findall("Attribute/Array/DataObject")
        if scan.findtext("Attribute[@Name='PIM_DP_IMAGE_TYPE']") == "WSI"
    )
    spacings = [
        _philips_mpp(level.text) for level in scan.findall(f"Attribute/Array/DataObject/{spacing}")
    ]
    if len(spacings) != len(slide.sizes):
        return None
    downsamples = [round((x / spacings[0][0] + y / spacings[0][1]) / 2) for x, y in spacings]
    width, height = slide.sizes[0]
    return replace(
        slide,
        sizes=tuple((width // each, height // each) for each in downsamples),
        downsamples=tuple(map(float, downsamples)),
        mpp=_philips_mpp(scan.findtext(spacing, "nan nan")),
    )


def _philips_mpp(spacing: str) -> tuple[float, float]:
    """The text gives millimetres between rows, then between columns."""
    down, across = map(float, spacing.replace('"', " ").split())
    return 1000 * across, 1000 * down
