"""The shapes in ASAP, ImageScope and HALO XML, and in QuPath GeoJSON."""

import json
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple
from xml.etree.ElementTree import Element

import numpy as np
from defusedxml import DefusedXmlException, ElementTree

from pass_ray.io import storage
from pass_ray.messages import InputError

XML_SUFFIXES = (".xml", ".annotations")
ANNOTATION_SUFFIXES = (*XML_SUFFIXES, ".geojson", ".json")
THROUGH_QUPATH = (
    "Import them into QuPath, and save them with File > Export objects as GeoJSON, "
    "under the slide's name."
)
_UNCLASSIFIED = "None"
_ELLIPSE_POINTS = 128
# ImageScope numbers its tools, and HALO names them. The others are arrows, rulers and pins.
_REGION_TYPES = {"0": "Polygon", "1": "Rectangle", "2": "Ellipse"}


class Shape(NamedTuple):
    """One thing that was drawn. A negative shape is cut out of the others in its `layer`."""

    group: str
    kind: Literal["polygon", "negative", "line", "point", "detection"]
    rings: tuple[np.ndarray, ...] = ()
    """(N, 2) points: a line, or a polygon's outer ring and then its holes."""
    layer: int = 0


def read_shapes(path: str) -> list[Shape]:
    """Every shape in a file. Raises InputError if it is not one of the four kinds."""
    read = _xml if path.lower().endswith(XML_SUFFIXES) else _geojson
    try:
        return list(read(storage.read_bytes(path)))
    except DefusedXmlException:
        raise InputError(f"{path} declares XML entities, which annotations never need.") from None
    except (ValueError, LookupError, TypeError, AttributeError, SyntaxError) as error:
        raise InputError(
            f"{path} is not ASAP, ImageScope or HALO XML, or QuPath GeoJSON ({error!r}). "
            f"Are these another program's outlines? {THROUGH_QUPATH}"
        ) from None


def _points(coordinates: Any) -> np.ndarray:
    points = np.array(coordinates, float)[:, :2] if coordinates else np.empty((0, 2))
    if points.shape[1] != 2 or not np.isfinite(points).all():
        raise ValueError("a point is not a pair of numbers")
    return points


def _xml_points(elements: list[Element]) -> np.ndarray:
    # Under some locales these programs write decimal commas.
    return _points([[each.attrib[axis].replace(",", ".") for axis in "XY"] for each in elements])


def _xml(content: bytes) -> Iterator[Shape]:
    root = ElementTree.fromstring(content)
    if root.tag == "ASAP_Annotations":
        return _asap(root)
    if root.tag == "Annotations" and all(layer.find("Regions") is not None for layer in root):
        return _layers(root)
    raise ValueError(f"the root element is {root.tag}, and it holds no regions")


def _asap(root: Element) -> Iterator[Shape]:
    for annotation in root.iter("Annotation"):
        group = annotation.get("PartOfGroup", _UNCLASSIFIED)
        points = sorted(annotation.iter("Coordinate"), key=lambda point: int(point.get("Order", 0)))
        if annotation.get("Type") in ("Polygon", "Spline", "Rectangle"):
            yield Shape(group, "polygon", (_xml_points(points),))
        else:
            yield Shape(group, "point")


def _layers(root: Element) -> Iterator[Shape]:
    """ImageScope's format, which HALO's follows."""
    for number, layer in enumerate(root, 1):
        for region in layer.iter("Region"):
            group = _name(layer) or _name(region) or f"Layer {layer.get('Id', number)}"
            tool = region.get("Type", "Polygon")
            tool = _REGION_TYPES.get(tool, tool)
            points = _xml_points(region.findall("Vertices/*"))
            if tool not in _REGION_TYPES.values() or not len(points):
                yield Shape(group, "point")
            elif region.get("NegativeROA") == "1":
                yield Shape(group, "negative", (_ring(tool, points),), number)
            elif region.get("HasEndcaps") == "1":
                yield Shape(group, "line", (points,), number)
            else:
                yield Shape(group, "polygon", (_ring(tool, points),), number)


def _name(element: Element) -> str:
    """Users type a class into any of these fields. "Description" is ImageScope's own heading."""
    names = [element.get("Name"), element.get("Text")]
    for attribute in element.findall("Attributes/Attribute"):
        names += [attribute.get("Value"), attribute.get("Name")]
    return next((name.strip() for name in names if name and name != "Description"), "")


def _ring(tool: str, points: np.ndarray) -> np.ndarray:
    """A rectangle or an ellipse may be stored as two opposite corners."""
    low = points.min(0)
    high = points.max(0)
    if tool == "Ellipse":
        angles = np.linspace(0, 2 * np.pi, _ELLIPSE_POINTS, endpoint=False)
        circle = np.column_stack([np.cos(angles), np.sin(angles)])
        return (low + high) / 2 + circle * (high - low) / 2
    if tool == "Rectangle" and len(points) == 2:
        return np.array([low, (high[0], low[1]), high, (low[0], high[1])])
    return points


def _geojson(content: bytes) -> Iterator[Shape]:
    document = json.loads(content)
    for feature in document if isinstance(document, list) else document.get("features", [document]):
        properties = feature.get("properties") or {}
        named = properties.get("classification") or properties
        if not isinstance(named, str):
            named = named.get("name") or ": ".join(named.get("names", [_UNCLASSIFIED]))
        if _is_annotation(feature, properties):
            yield from _geometry(str(named), feature["geometry"] or {})
        else:
            yield Shape(str(named), "detection")


def _is_annotation(feature: dict[str, Any], properties: dict[str, Any]) -> bool:
    """QuPath has given an object's type in three ways. Other programs give none."""
    if kind := properties.get("objectType") or properties.get("object_type"):
        return str(kind).lower() == "annotation"
    older = ("PathDetectionObject", "PathCellObject", "PathTileObject", "TMACoreObject")
    return feature.get("id") not in older


def _geometry(group: str, geometry: dict[str, Any]) -> Iterator[Shape]:
    kind = geometry.get("type", "")
    if kind == "GeometryCollection":
        for part in geometry["geometries"]:
            yield from _geometry(group, part)
        return
    coordinates = geometry.get("coordinates", [])
    for part in coordinates if kind.startswith("Multi") else [coordinates]:
        if kind.endswith("Polygon") and part:
            yield Shape(group, "polygon", tuple(map(_points, part)))
        elif kind.endswith("LineString"):
            yield Shape(group, "line", (_points(part),))
        else:
            yield Shape(group, "point")
