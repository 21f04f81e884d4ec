"""A slide's outlines as the area of each class, and how much of each tile an area covers."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import shapely

from pass_ray.data.naming_rules import ANNOTATION_CLASSES
from pass_ray.messages import name_some, require
from pass_ray.tiling.annotation_formats import XML_SUFFIXES, Shape, read_shapes
from pass_ray.tiling.overlaps import class_areas, cut_out

IGNORE = "ignore"
_WIDEST_GAP = 0.1  # A line whose ends are within this fraction of its length is an outline.
_FEW_TILES = 16  # This many are each intersected with a ring. More are halved first.
_TILES_AT_ONCE = 100_000
_ROUNDING = 1e-12


@dataclass(frozen=True)
class Outlines:
    """The area of each class, none overlapping another, and what the file holds besides."""

    areas: dict[str, shapely.Geometry]
    from_bounds: bool
    """Whether positions count from the scanned area's corner, as QuPath's do."""
    zero_area: int
    detections: int
    ignored: int
    open_lines: list[str]
    """The class of each line that encloses nothing, or its group if that has no class."""

    def on_slide(self, bounds: tuple[int, ...]) -> dict[str, shapely.Geometry]:
        """The areas in level-0 pixels, given the scanned (x, y, width, height)."""
        offset = bounds[:2] if self.from_bounds else (0, 0)
        return {
            name: shapely.transform(area, lambda xy: xy + offset)
            for name, area in self.areas.items()
        }


def read_outlines(path: str, class_map: Mapping[str, str]) -> Outlines:
    """Read an annotation file. `class_map` takes lower-case groups to classes, beyond the usual.

    Raises InputError if the file can't be read, or if an outline's group has no class.
    """
    known = {**ANNOTATION_CLASSES, **class_map}
    unused: Counter[str] = Counter()
    open_lines = []
    closed = []
    for shape in read_shapes(path):
        name = known.get(shape.group.lower())
        if shape.kind == "detection":
            unused["detections"] += 1
        elif name == IGNORE:
            unused["ignored"] += 1
        elif shape.kind == "line" and not _is_nearly_closed(shape.rings[0]):
            if name or len(shape.rings[0]) > 2:
                open_lines.append(name or shape.group)
            else:
                unused["zero_area"] += 1  # A ruler.
        elif shape.kind == "point" or len(shape.rings[0]) < 3:
            unused["zero_area"] += 1
        else:
            closed.append(shape)

    polygons, idle_negatives = _polygons(closed)
    is_negative = np.array([shape.kind == "negative" for shape in closed], bool)
    solid = (shapely.area(polygons) > 0) & ~is_negative
    groups = [shape.group for shape, kept in zip(closed, solid, strict=True) if kept]
    unknown = sorted({group for group in groups if group.lower() not in known})
    require(
        not unknown,
        f"{path} has groups with no class: {name_some(unknown, 20)}. "
        f"Add --class-map NAME=CLASS, or NAME={IGNORE}.",
    )
    classes = np.array([known[group.lower()] for group in groups], object)
    return Outlines(
        areas=class_areas(polygons[solid], classes),
        from_bounds=not path.lower().endswith(XML_SUFFIXES),
        zero_area=unused["zero_area"] + int((~solid & ~is_negative).sum()) + idle_negatives,
        detections=unused["detections"],
        ignored=unused["ignored"],
        open_lines=open_lines,
    )


def _is_nearly_closed(points: np.ndarray) -> bool:
    if len(points) < 3:
        return False
    length = np.linalg.norm(np.diff(points, axis=0), axis=1).sum()
    return bool(np.linalg.norm(points[-1] - points[0]) <= _WIDEST_GAP * length)


def _polygons(shapes: list[Shape]) -> tuple[np.ndarray, int]:
    """A valid area for each shape, less its layer's negative ones, and how many cut nothing."""
    polygons = np.empty(len(shapes), object)
    for index, shape in enumerate(shapes):
        outer, *holes = shape.rings
        polygons[index] = shapely.Polygon(outer, [hole for hole in holes if len(hole) > 2])
    # Where an outline crosses or overlaps itself, all that it encloses is kept.
    invalid = ~shapely.is_valid(polygons)
    polygons[invalid] = shapely.make_valid(
        polygons[invalid], method="structure", keep_collapsed=False
    )
    layers = np.array([shape.layer for shape in shapes])
    is_negative = np.array([shape.kind == "negative" for shape in shapes], bool)
    negatives = np.flatnonzero(is_negative)
    targets, found = shapely.STRtree(polygons[negatives]).query(polygons, "intersects")
    cutters = negatives[found]
    sizes = shapely.area(polygons)
    cuts = (layers[cutters] == layers[targets]) & (sizes[cutters] < sizes[targets])
    cuts &= ~is_negative[targets]
    idle = len(negatives) - len(set(cutters[cuts]))
    return cut_out(polygons, targets[cuts], polygons[cutters[cuts]]), idle


def coverage(area: shapely.Geometry, corners: np.ndarray, extent: int) -> np.ndarray:
    """The exact fraction that `area` covers of the square of side `extent` at each (x, y).

    Each ring is measured alone, and holes count against it, so the time is linear in the rings.
    """
    rings, owners = shapely.get_rings(shapely.get_parts(area), return_index=True)
    is_outer = np.diff(owners, prepend=-1) > 0
    signs = np.where(is_outer, 1.0, -1.0)
    polygons = shapely.polygons(rings) if len(rings) else rings
    tree = shapely.STRtree(polygons)
    fractions = np.zeros(len(corners))
    for start in range(0, len(corners), _TILES_AT_ONCE):
        some = corners[start : start + _TILES_AT_ONCE]
        boxes = shapely.box(*some.T, *(some + extent).T)
        tiles, near = tree.query(boxes)
        order = np.argsort(near, kind="stable")
        tiles = tiles[order]
        near = near[order]
        counts = np.bincount(near, minlength=len(rings))
        small = counts[near] <= _FEW_TILES
        covered = np.zeros(len(tiles))
        covered[small] = _covered(polygons[near[small]], boxes[tiles[small]])
        ends = counts.cumsum()
        for ring in np.flatnonzero(counts > _FEW_TILES):
            pairs = slice(ends[ring] - counts[ring], ends[ring])
            covered[pairs] = _covered_by_halves(polygons[ring], boxes[tiles[pairs]])
        np.add.at(fractions, start + tiles, signs[near] * covered)
    return np.where(fractions < _ROUNDING, 0, fractions).clip(max=1)


def _covered(areas: np.ndarray | shapely.Geometry, boxes: np.ndarray) -> np.ndarray:
    return shapely.area(shapely.intersection(areas, boxes)) / shapely.area(boxes)


def _covered_by_halves(area: shapely.Geometry, boxes: np.ndarray) -> np.ndarray:
    """The area is clipped to ever smaller sets of boxes, so each meets only the points near it."""
    bounds = shapely.bounds(boxes)
    fractions = np.zeros(len(boxes))
    stack = [(area, np.arange(len(boxes)))]
    while stack:
        near, members = stack.pop()
        low = bounds[members, :2].min(0)
        high = bounds[members, 2:].max(0)
        frame = shapely.box(*low, *high)
        near = near & frame
        if near.area == frame.area:
            fractions[members] = 1
        elif near.area > 0 and len(members) <= _FEW_TILES:
            fractions[members] = _covered(near, boxes[members])
        elif near.area > 0:
            if near.geom_type == "GeometryCollection":  # Lines where it only touched the frame.
                near = near.buffer(0)
            order = members[bounds[members, (high - low).argmax()].argsort()]
            stack += [(near, half) for half in np.array_split(order, 2)]
    return fractions
