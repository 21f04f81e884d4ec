"""A slide's result as GeoJSON in QuPath's dialect, which counts from the scanned area's corner."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import shapely

from pass_ray.inference.colours import LESION, class_colours
from pass_ray.inference.slide_map import SUSPICIOUS, SlideMap
from pass_ray.io.names import TUMOR


def lesions_geojson(result: SlideMap, bounds: Sequence[int]) -> bytes:
    """An annotation for each lesion, of the class that most of it has."""
    features = []
    for lesion in result.lesions:
        properties = _properties("annotation", lesion.name, LESION, {"score": lesion.score})
        features.append((_placed(lesion.outline, bounds), properties | {"score": lesion.score}))
    return _collection(features)


def classes_geojson(result: SlideMap, bounds: Sequence[int], mpp: float) -> bytes:
    """An annotation for each class of the map, and one for suspicious tissue."""
    colours = class_colours(result.classes, result.positive)
    features = []
    for number, area in result.class_areas.items():
        measured = {"area mm^2": area.area * (mpp / 1000) ** 2}
        properties = _properties(
            "annotation", class_name(result, number), colours[number], measured
        )
        features.append((_placed(area, bounds), properties))
    return _collection(features)


def tiles_geojson(result: SlideMap, bounds: Sequence[int]) -> bytes:
    """A tile object for each cell, whose measurements QuPath can colour at any zoom."""
    colours = class_colours(result.classes, result.positive)
    grid = result.grid
    edges = grid.origin - bounds[:2] + grid.step * np.stack([grid.cells, grid.cells + 1], 1)
    names = [*(f"P({name})" for name in result.classes), "map probability"]
    values = np.column_stack([result.probabilities, result.map_probability]).astype(float).round(4)

    def features() -> Iterable[tuple[dict[str, Any], dict[str, Any]]]:
        boxes = np.rint(edges).astype(int).reshape(-1, 4)
        for box, number, measured in zip(boxes, result.class_map.tolist(), values, strict=True):
            left, top, right, bottom = box.tolist()
            ring = [(left, top), (right, top), (right, bottom), (left, bottom), (left, top)]
            measurements = dict(zip(names, measured.tolist(), strict=True))
            yield (
                {"type": "Polygon", "coordinates": [ring]},
                _properties("tile", class_name(result, number), colours[number], measurements),
            )

    return _collection(features())


def class_name(result: SlideMap, number: int) -> str:
    return "suspicious" if number == SUSPICIOUS else result.classes[number]


def _placed(area: shapely.Geometry, bounds: Sequence[int]) -> dict[str, Any]:
    moved = shapely.transform(area, lambda xy: xy - bounds[:2])
    return dict(shapely.geometry.mapping((moved & shapely.box(0, 0, *bounds[2:])).buffer(0)))


def _properties(
    kind: str, name: str, colour: Sequence[int], measurements: Mapping[str, float]
) -> dict[str, Any]:
    classification = {"name": "Tumor" if name == TUMOR else name, "color": colour}  # QuPath's own.
    return {"objectType": kind, "classification": classification, "measurements": measurements}


def _collection(features: Iterable[tuple[dict[str, Any], dict[str, Any]]]) -> bytes:
    """From (geometry, properties) pairs. Each is encoded in turn, since there may be millions."""
    encode = json.JSONEncoder(separators=(",", ":")).encode
    lines = b",\n".join(
        encode({"type": "Feature", "geometry": geometry, "properties": properties}).encode()
        for geometry, properties in features
    )
    return b'{"type":"FeatureCollection","features":[\n%s\n]}' % lines
