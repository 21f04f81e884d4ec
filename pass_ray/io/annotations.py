"""Outlines from ASAP XML and QuPath GeoJSON, and how much of each tile they cover."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import shapely
from defusedxml import DefusedXmlException, ElementTree

from pass_ray.io import storage
from pass_ray.io.names import NORMAL, TUMOR
from pass_ray.messages import InputError, name_some, require

ANNOTATION_SUFFIXES = (".xml", ".geojson", ".json")
IGNORE = "ignore"
KNOWN_NAMES = {
    **dict.fromkeys(("_0", "_1", "tumor", "tumour", "metastases"), TUMOR),
    **dict.fromkeys(("_2", "normal", "exclusion"), NORMAL),
}
Rings = list[Any]  # A polygon's outer ring and then its holes. None at all is a stray.


@dataclass(frozen=True)
class Outlines:
    """The area of each class. QuPath counts from the scanned area's corner: `from_bounds`."""

    areas: dict[str, shapely.Geometry] = field(default_factory=dict)
    strays: int = 0
    from_bounds: bool = False

    def on_slide(self, bounds: tuple[int, ...]) -> dict[str, shapely.Geometry]:
        offset = bounds[:2] if self.from_bounds else (0, 0)
        return {
            name: shapely.transform(area, lambda xy: xy + offset)
            for name, area in self.areas.items()
        }


def read_outlines(path: str, class_map: Mapping[str, str]) -> Outlines:
    """`class_map` takes lower-case group names to classes, over and above Camelyon's."""
    is_xml, classes = path.lower().endswith(".xml"), {**KNOWN_NAMES, **class_map}
    try:
        drawn = (_asap if is_xml else _geojson)(storage.read_bytes(path))
        named = [(name, _repaired(rings)) for name, rings in drawn]
    except DefusedXmlException:
        raise InputError(f"{path} declares XML entities, which annotations never need.") from None
    except (
        ValueError,
        KeyError,
        TypeError,
        AttributeError,
        SyntaxError,
        shapely.errors.ShapelyError,
    ) as error:
        raise InputError(f"{path} is not ASAP XML or QuPath GeoJSON: {error!r}") from None
    solid = [(name, area) for name, area in named if area.area > 0]
    unknown = sorted({name for name, _ in solid if name.lower() not in classes})
    require(
        not unknown,
        f"{path} has groups with no class: {name_some(unknown)}. "
        f"Add --class-map NAME=CLASS, or NAME={IGNORE}.",
    )
    pieces: dict[str, list[shapely.Geometry]] = {}
    for name, area in solid:
        pieces.setdefault(classes[name.lower()], []).append(area)
    return Outlines(_merged(pieces), len(named) - len(solid), not is_xml)


def _asap(content: bytes) -> Iterator[tuple[str, Rings]]:
    root = ElementTree.fromstring(content)
    if root.tag != "ASAP_Annotations":
        raise ValueError(f"the root element is {root.tag}")
    for annotation in root.iter("Annotation"):
        points = sorted(annotation.iter("Coordinate"), key=lambda point: int(point.get("Order", 0)))
        # ASAP writes decimal commas under some locales.
        ring = [[float(point.get(axis).replace(",", ".")) for axis in "XY"] for point in points]
        encloses = annotation.get("Type") in ("Polygon", "Spline", "Rectangle")
        yield annotation.get("PartOfGroup", "None"), [ring] if encloses else []


def _geojson(content: bytes) -> Iterator[tuple[str, Rings]]:
    document = json.loads(content)
    for feature in document if isinstance(document, list) else document.get("features", [document]):
        properties = feature.get("properties") or {}
        named = properties.get("classification") or properties
        name = (
            named
            if isinstance(named, str)
            else named.get("name") or ": ".join(named.get("names", ["None"]))
        )
        geometry = feature["geometry"] or {}
        for part in geometry.get("geometries", [geometry]):
            kind, coordinates = part.get("type"), part.get("coordinates")
            polygons = {"Polygon": [coordinates], "MultiPolygon": coordinates}.get(kind, [[]])
            yield from ((str(name), rings) for rings in polygons)


def _repaired(rings: Rings) -> shapely.Geometry:
    """A valid area. Where an outline crosses or overlaps itself, all that it encloses is kept."""
    if not rings or len(rings[0]) < 3:
        return shapely.Polygon()
    polygon = shapely.force_2d(
        shapely.Polygon(rings[0], [hole for hole in rings[1:] if len(hole) > 2])
    )
    return shapely.make_valid(polygon, method="structure", keep_collapsed=False)


def _merged(pieces: dict[str, list[shapely.Geometry]]) -> dict[str, shapely.Geometry]:
    """Normal is cut out of tumour, but a lesion drawn wholly inside a normal area stays."""
    if TUMOR in pieces and NORMAL in pieces:
        normal = shapely.STRtree(pieces[NORMAL])
        for index, lesion in enumerate(pieces[TUMOR]):
            touching = normal.geometries[normal.query(lesion, "intersects")]
            pieces[TUMOR][index] = lesion - shapely.union_all(
                touching[~shapely.covers(touching, lesion)]
            )
    areas = {name: shapely.union_all(same) for name, same in pieces.items()}
    if TUMOR in areas and NORMAL in areas:
        areas[NORMAL] -= areas[TUMOR]
    return areas


def coverage(area: shapely.Geometry, corners: np.ndarray, extent: int) -> np.ndarray:
    """The exact share of the square at each (x, y) that `area` covers.

    The tiles are halved again and again, and the area clipped to each half, so that a tile meets
    only the few points near it.
    """
    shares = np.zeros(len(corners))
    stack = [(area, np.arange(len(corners)))] if len(corners) else []
    while stack:
        near, members = stack.pop()
        low, high = corners[members].min(0), corners[members].max(0)
        frame = shapely.box(*low, *(high + extent))
        near = near & frame
        if near.area == frame.area:
            shares[members] = 1
        elif near.area > 0 and len(members) <= 16:
            boxes = shapely.box(*corners[members].T, *(corners[members] + extent).T)
            shares[members] = shapely.area(shapely.intersection(near, boxes)) / extent**2
        elif near.area > 0:
            if near.geom_type == "GeometryCollection":  # Lines where it only touched the frame.
                near = near.buffer(0)
            order = members[corners[members, (high - low).argmax()].argsort()]
            stack += [(near, half) for half in np.array_split(order, 2)]
    return shares.clip(0, 1)
