"""Tiles centred on lesions, for those that are too small or too narrow to fill a grid's tile."""

import numpy as np
import shapely

_NARROWEST = 2  # In a tile's pixels. Anything finer is a sliver that overlapping outlines left.


def centred_corners(
    tumor: shapely.Geometry,
    labelled: np.ndarray,
    extent: int,
    pixel: float,
    bounds: tuple[int, ...],
) -> np.ndarray:
    """The (N, 2) corners of a tile about each lesion that no tile of `labelled` overlaps.

    Lesions whose centres are in one cell of half a tile share the tile of the largest.

    Args:
        tumor: The outlined tumour. Each of its polygons is a lesion.
        labelled: The (x, y) corners of the tiles that are labelled tumour already.
        extent: A tile's side. This and all the rest are in level-0 pixels.
        pixel: The side of one of a tile's pixels.
        bounds: The scanned (x, y, width, height), within which the tiles stay.
    """
    lesions = shapely.get_parts(tumor)
    areas = shapely.area(lesions)
    # Twice the area over the perimeter is a strip's width, and a disc's radius.
    wanted = 2 * areas >= _NARROWEST * pixel * shapely.length(lesions)
    # A pixel inside their edges, so that a tile which only touches a lesion does not count.
    boxes = shapely.box(*(labelled + 1).T, *(labelled + extent - 1).T)
    wanted[shapely.STRtree(boxes).query(lesions, "intersects")[0]] = False
    lesions = lesions[wanted][np.argsort(-areas[wanted], kind="stable")]

    centroids = shapely.centroid(lesions)
    is_inside = shapely.contains(lesions, centroids)  # A ring's or a crescent's is not.
    centres = shapely.get_coordinates(
        np.where(is_inside, centroids, shapely.point_on_surface(lesions))
    )
    start = np.array(bounds[:2])
    end = start + bounds[2:]
    centres = centres[((start <= centres) & (centres < end)).all(1)]
    _, firsts = np.unique(centres // (extent / 2), axis=0, return_index=True)
    corners = np.rint(centres[firsts] - extent / 2).clip(start, np.maximum(start, end - extent))
    return np.unique(corners.astype(np.int64), axis=0)
