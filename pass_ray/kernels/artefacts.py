"""What differs from glass on a slide, and yet is not tissue: pen, and the coverslip's edge."""

import cv2
import numpy as np

from pass_ray.kernels.pen import pen_mask
from pass_ray.kernels.tissue import COLOURED, DARKER, square

PICTURE_SIDE = 1200  # The sizes in pixels, here and in `pen`, suit a picture about this long.
_WIDEST_EDGE = 0.08  # Of the picture's longer side.
_MOST_LINES = 12  # In each direction.
_MOST_TILTED = np.radians(5)


def artefact_mask(picture: np.ndarray, glass: np.ndarray) -> np.ndarray:
    """(H, W) bool, for an (H, W, 3) uint8 picture of a whole slide whose glass has that RGB."""
    if max(picture.shape) < PICTURE_SIDE // 3:  # Too few pixels to tell smooth or straight by.
        return np.zeros(picture.shape[:2], bool)
    balanced = cv2.transform(picture, np.diag(255 / glass))
    return pen_mask(balanced) | coverslip_mask(balanced)


def coverslip_mask(picture: np.ndarray) -> np.ndarray:
    """Long, straight, unstained lines and bands, near level or upright, on white glass."""
    red, green, blue = (255 - plane.astype(np.int16) for plane in cv2.split(picture))
    least = np.minimum.reduce([red, green, blue])
    most = np.maximum.reduce([red, green, blue])
    # Eosin and haematoxylin absorb blue less than green. Mounting medium yellows, but DAB more so.
    brownest = np.minimum(DARKER + least // 4, (255 - least) // 2 + 4)
    stained = (green - blue > COLOURED) | (most - least > brownest)
    shaded = (most > DARKER // 2) & ~stained
    near_stain = cv2.blur(stained.view(np.uint8) * np.uint8(255), (15, 15)) > 255 // 10
    solid = cv2.morphologyEx((stained | shaded).view(np.uint8), cv2.MORPH_CLOSE, square(3))
    widest = square(int(_WIDEST_EDGE * max(least.shape)))
    broad = cv2.morphologyEx(solid, cv2.MORPH_OPEN, widest, borderValue=0).view(bool)
    candidates = shaded & ~near_stain & ~broad

    is_grey = (least > DARKER) & (most - least <= least // 4 + 4)
    edges = _straight_lines(candidates & is_grey)
    if not edges.any():
        return edges
    reach = cv2.dilate(edges.view(np.uint8), square(len(widest) // 2)).view(bool)
    _, labels = cv2.connectedComponents((candidates & reach).view(np.uint8))
    joined = np.isin(labels, np.unique(labels[edges & candidates]))
    # Closing takes in the specks and bubbles between an edge's lines.
    closed = cv2.morphologyEx(joined.view(np.uint8), cv2.MORPH_CLOSE, square(15))
    return cv2.dilate(closed, square(3)).view(bool)


def _straight_lines(mask: np.ndarray) -> np.ndarray:
    """The lines, near level or upright, that `mask` covers a long way. They cross the picture."""
    longer = max(mask.shape)
    # An edge runs most of the way across a long scan, and a good way along any.
    length = int(np.clip(0.8 * min(mask.shape), 0.2 * longer, 0.4 * longer))
    lines = np.zeros(mask.shape, np.uint8)
    remaining = mask.astype(np.uint8)
    for axis in (0, np.pi / 2):
        tilts = {"min_theta": axis - _MOST_TILTED, "max_theta": axis + _MOST_TILTED}
        # The best line is taken out before the next is sought, so that none cuts across a band.
        for _ in range(_MOST_LINES):
            found = cv2.HoughLines(remaining, 1, 1 / length, length, **tilts)
            if found is None or not len(found):
                break
            distance, angle = found.reshape(-1, 2)[0]
            nearest = distance * np.array([np.cos(angle), np.sin(angle)])
            along = 2 * longer * np.array([-np.sin(angle), np.cos(angle)])
            start, end = np.rint([nearest - along, nearest + along]).astype(int).tolist()
            cv2.line(lines, start, end, 1, 3)
            cv2.line(remaining, start, end, 0, longer // 50)
    return lines.view(bool)
