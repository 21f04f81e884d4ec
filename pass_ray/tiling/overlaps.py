"""From outlines that may overlap to areas that do not."""

import numpy as np
import shapely

from pass_ray.io.names import TUMOR


def cut_out(shapes: np.ndarray, targets: np.ndarray, cutters: np.ndarray) -> np.ndarray:
    """`shapes`, with each geometry of `cutters` cut from the shape whose index is in `targets`."""
    shapes = shapes.copy()
    order = np.argsort(targets, kind="stable")
    indices, starts = np.unique(targets[order], return_index=True)
    for index, group in zip(indices, np.split(cutters[order], starts[1:]), strict=False):
        shapes[index] = shapes[index] - _union(group)
    return shapes


def class_areas(shapes: np.ndarray, classes: np.ndarray) -> dict[str, shapely.Geometry]:
    """The area of each class, given each shape's. Where shapes overlap, the smaller wins.

    Of two of one size, tumour wins, and then the first.
    """
    names = list(dict.fromkeys(classes))
    ranks = np.lexsort((classes != TUMOR, shapely.area(shapes))).argsort()
    areas = {}
    for name in names:
        own = classes == name
        others = shapes[~own]
        targets, cutters = shapely.STRtree(others).query(shapes[own], "intersects")
        smaller = ranks[~own][cutters] < ranks[own][targets]
        area = _union(cut_out(shapes[own], targets[smaller], others[cutters[smaller]]))
        if not area.is_empty:
            areas[str(name)] = area
    return areas


def _union(shapes: np.ndarray) -> shapely.Geometry:
    """Only the shapes that touch go through an overlay, which is slow for many thousands."""
    if len(shapes) == 1:
        return shapes[0]
    parts = shapely.get_parts(shapes)
    parts = parts[shapely.area(parts) > 0]
    first, second = shapely.STRtree(parts).query(parts, "intersects")
    touches = np.isin(np.arange(len(parts)), first[first != second])
    merged = shapely.get_parts(shapely.disjoint_subset_union_all(parts[touches]))
    polygons = np.concatenate([parts[~touches], merged])
    return polygons[0] if len(polygons) == 1 else shapely.MultiPolygon(list(polygons))
