"""A slide's result as GeoJSON in QuPath's dialect, which counts from the scanned area's corner."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import shapely

from pass_ray.inference.colours import LESION, Colour, class_colours
from pass_ray.inference.slide_map import SlideMap
from pass_ray.inference.tile_grid import TileGrid
from pass_ray.io.names import TUMOR


def lesions_geojson(result: SlideMap, bounds: Sequence[int]) -> bytes:
    """An annotation for each lesion, of the class that most of it has."""
    features = []
    for lesion in result.lesions:
        properties = _properties("annotation", {"score": lesion.score}, (lesion.name, LESION))
        features.append((_placed(lesion.outline, bounds), properties | {"score": lesion.score}))
    return _collection(features)


def classes_geojson(result: SlideMap, bounds: Sequence[int], mpp: float) -> bytes:
    """An annotation for each class of the map, and one for suspicious tissue."""
    colours = class_colours(result.classes, result.positive)
    features = []
    for number, area in result.class_areas.items():
        measured = {"area mm^2": area.area * (mpp / 1000) ** 2}
        properties = _properties(
            "annotation", measured, (result.class_name(number), colours[number])
        )
        features.append((_placed(area, bounds), properties))
    return _collection(features)


def tiles_geojson(result: SlideMap, bounds: Sequence[int]) -> bytes:
    """A tile object for each cell, whose measurements QuPath can colour at any zoom."""
    colours = class_colours(result.classes, result.positive)
    kinds = {number: (result.class_name(number), colours[number]) for number in colours}
    names = (f"P({name})" for name in result.classes)
    measurements = dict(zip(names, result.probabilities.T, strict=True))
    measurements["map probability"] = result.map_probability
    classes = map(kinds.__getitem__, result.class_map.tolist())
    return measured_tiles_geojson(result.grid, bounds, measurements, classes)


def measured_tiles_geojson(
    grid: TileGrid,
    bounds: Sequence[int],
    measurements: Mapping[str, np.ndarray],
    classes: Iterable[tuple[str, Colour] | None] | None = None,
) -> bytes:
    """`tiles_geojson` for any `measurements`. `classes` gives each tile's name and colour."""
    edges = grid.origin - bounds[:2] + grid.step * np.stack([grid.cells, grid.cells + 1], 1)
    values = np.column_stack(list(measurements.values())).astype(float).round(4)

    def features() -> Iterable[tuple[dict[str, Any], dict[str, Any]]]:
        boxes = np.rint(edges).astype(int).reshape(-1, 4)
        kinds = classes or [None] * len(grid)
        for box, measured, kind in zip(boxes, values, kinds, strict=True):
            left, top, right, bottom = box.tolist()
            ring = [(left, top), (right, top), (right, bottom), (left, bottom), (left, top)]
            named = dict(zip(measurements, measured.tolist(), strict=True))
            yield {"type": "Polygon", "coordinates": [ring]}, _properties("tile", named, kind)

    return _collection(features())


def _placed(area: shapely.Geometry, bounds: Sequence[int]) -> dict[str, Any]:
    moved = shapely.transform(area, lambda xy: xy - bounds[:2])
    return dict(shapely.geometry.mapping((moved & shapely.box(0, 0, *bounds[2:])).buffer(0)))


def _properties(
    object_type: str, measurements: Mapping[str, float], kind: tuple[str, Colour] | None
) -> dict[str, Any]:
    properties: dict[str, Any] = {"objectType": object_type, "measurements": measurements}
    if kind:
        name, colour = kind
        name = "Tumor" if name == TUMOR else name  # QuPath's own class.
        properties["classification"] = {"name": name, "color": colour}
    return properties


def _collection(features: Iterable[tuple[dict[str, Any], dict[str, Any]]]) -> bytes:
    """From (geometry, properties) pairs. Each is encoded in turn, since there may be millions."""
    encode = json.JSONEncoder(separators=(",", ":")).encode
    lines = b",\n".join(
        encode({"type": "Feature", "geometry": geometry, "properties": properties}).encode()
        for geometry, properties in features
    )
    return b'{"type":"FeatureCollection","features":[\n%s\n]}' % lines
