"""A slide's result as a picture, and as outlines for QuPath."""

import json
from collections.abc import Sequence

import cv2
import numpy as np
import shapely

from pass_ray.inference.lesions import Lesion
from pass_ray.io.names import TUMOR
from pass_ray.reports.drawing import COLOURS
from pass_ray.tiling.overview import Canvas

_RAMP = cv2.applyColorMap(np.arange(256, dtype=np.uint8)[:, None], cv2.COLORMAP_VIRIDIS)[:, 0, ::-1]
_FOUND, _ANNOTATED = COLOURS[5], (0, 0, 0)


def draw_heatmap(
    title: str,
    positive: str,
    canvas: Canvas,
    corners: np.ndarray,
    extent: int,
    scores: np.ndarray,
    lesions: Sequence[Lesion],
    truth: shapely.Geometry,
) -> np.ndarray:
    canvas.tint(corners, extent, _RAMP[np.rint(255 * scores).astype(int)], 0.65)
    levels = (1, 0.75, 0.5, 0.25, 0)
    legend = [
        (f"P({positive}) = {level:g}", tuple(_RAMP[round(255 * level)].tolist()), False)
        for level in levels
    ]
    if not truth.is_empty:
        canvas.outline(truth, _ANNOTATED, 5)  # Wider, so that it shows under a perfect outline.
        legend.append(("annotation", _ANNOTATED, True))
    for lesion in lesions:
        canvas.outline(lesion.outline, _FOUND)
    legend.append(("predicted outline", _FOUND, True))
    return canvas.with_legend(title, legend)


def as_geojson(lesions: Sequence[Lesion], positive: str, bounds: Sequence[int]) -> bytes:
    """QuPath counts from the corner of the scanned area, and knows the class Tumor."""
    name, scanned = "Tumor" if positive == TUMOR else positive, shapely.box(0, 0, *bounds[2:])
    features = [
        {
            "type": "Feature",
            "geometry": shapely.geometry.mapping(
                (shapely.transform(lesion.outline, lambda xy: xy - bounds[:2]) & scanned).buffer(0)
            ),
            "properties": {
                "objectType": "annotation",
                "classification": {"name": name, "color": _FOUND},
                "score": lesion.score,
                "measurements": {"score": lesion.score},
            },
        }
        for lesion in lesions
    ]
    return json.dumps({"type": "FeatureCollection", "features": features}).encode()
