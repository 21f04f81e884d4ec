"""What can be learned of a slide without tiling it."""

from typing import Any

import numpy as np
import shapely

from pass_ray.io.images import UnreadableError
from pass_ray.io.slide import Slide
from pass_ray.kernels.tissue import is_dark_field
from pass_ray.runs.crash_guard import decoding
from pass_ray.settings.slides import CohortSettings
from pass_ray.tiling.cohort import SlideEntry, lacks_outlines
from pass_ray.tiling.tile_labels import label_tiles

_THUMBNAIL_SIDE = 512


def inspect_slide(entry: SlideEntry, settings: CohortSettings) -> dict[str, Any]:
    """A slide's facts, as far as they can be read. `reason` has all that is wrong, or is ""."""
    record: dict[str, Any] = {
        "slide": entry.id,
        "path": entry.path,
        "label": entry.label,
        "group": entry.group,
        "split": entry.split,
    }
    faults = []
    if lacks_outlines(entry, settings):
        faults.append("it is a tumour slide with no file in --annotations")
    try:
        with decoding(entry.path):
            slide = Slide(entry.path)
            width, height = slide.bounds[2:]
            record["reader"] = slide.reader.name
            record["levels"] = len(slide.sizes)
            record["size"] = f"{width} x {height}"
            thumbnail = slide.thumbnail(max(1, max(width, height) / _THUMBNAIL_SIDE))
    except UnreadableError as error:
        return {**record, "reason": ". Also, ".join([str(error), *faults])}
    if is_dark_field(thumbnail):
        faults.append("its background is black, as in fluorescence; only brightfield is supported")
    try:
        record["mpp"] = round(entry.mpp or slide.mpp(), 4)
    except UnreadableError as error:
        record["mpp"] = settings.slide_mpp
        if not settings.slide_mpp:
            faults.append(str(error))
    try:
        record |= _outline_facts(entry, slide.bounds)
    except UnreadableError as error:
        faults.append(str(error))
    return {**record, "reason": ". Also, ".join(fault.rstrip(".") for fault in faults)}


def _outline_facts(entry: SlideEntry, bounds: tuple[int, ...]) -> dict[str, Any]:
    truth = label_tiles(entry, bounds, np.empty((0, 2), np.int64), extent=1, threshold=1)
    counts = [f"{shapely.get_num_geometries(area):,} {name}" for name, area in truth.areas.items()]
    if entry.annotation:
        counts.append("exhaustive" if truth.exhaustive else "not exhaustive")
    return {**truth.record, "outlines": ", ".join(counts)}
