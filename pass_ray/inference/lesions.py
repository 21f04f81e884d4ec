"""From tile probabilities to lesions, and their scoring against annotations."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import shapely
from scipy import ndimage
from scipy.spatial.distance import pdist
from skimage import measure

# Camelyon16's rules: work at level 5 of 0.243 µm/px; widen annotations by 75 µm, half on each side;
# and neither reward nor punish finding a lesion that is then under 275 µm long.
_SCORING_UM, _MARGIN_UM, _SMALLEST_UM = 0.243 * 32, 75 / 2, 275
FALSE_POSITIVES_PER_SLIDE = (0.25, 0.5, 1, 2, 4, 8)


@dataclass(frozen=True)
class Lesion:
    """Touching tumour tiles, in level-0 pixels. `peak` is the centre of the most probable."""

    outline: shapely.Geometry
    score: float
    peak: tuple[float, float]

    @property
    def length(self) -> float:
        return float(pdist(shapely.get_coordinates(self.outline.convex_hull)).max())


def grid_cells(corners: np.ndarray, step: float) -> np.ndarray:
    """Each tile's (column, row) on the slide's grid."""
    return np.rint(corners / step).astype(np.int64)


def find_lesions(
    corners: np.ndarray, step: float, scores: np.ndarray, threshold: float
) -> list[Lesion]:
    """Merge the tiles from `threshold` up that share an edge or a corner. Highest score first."""
    cells, scores = grid_cells(corners[scores >= threshold], step), scores[scores >= threshold]
    if not len(cells):
        return []
    columns, lines = cells.max(0) + 1
    grid = np.zeros((lines, columns + 2), np.int8)  # A blank column each side.
    grid[cells[:, 1], cells[:, 0] + 1] = 1
    numbers, count = ndimage.label(grid, np.ones((3, 3)))
    edges = np.diff(grid, axis=1)
    (rows, starts), ends = np.nonzero(edges == 1), np.nonzero(edges == -1)[1]
    runs = shapely.box(*np.rint(step * np.array([starts, rows, ends, rows + 1])))
    owners = numbers[rows, starts + 1]
    grouped = np.split(runs[owners.argsort(kind="stable")], np.bincount(owners)[1:-1].cumsum())
    by_score = np.argsort(-scores, kind="stable")
    peaks = by_score[
        np.unique(numbers[cells[by_score, 1], cells[by_score, 0] + 1], return_index=True)[1]
    ]
    lesions = [
        Lesion(
            shapely.union_all(pieces).simplify(0),
            float(scores[peak]),
            tuple(step * (cells[peak] + 0.5)),
        )
        for pieces, peak in zip(grouped, peaks, strict=True)
    ]
    assert len(lesions) == count
    return sorted(lesions, key=lambda lesion: -lesion.score)


def match_lesions(
    found: Sequence[Lesion], truth: shapely.Geometry, mpp: float
) -> tuple[list[float], list[float]]:
    """The best score in each true lesion that counts (-1 if missed), and each false find's."""
    if truth.is_empty:
        return [], [lesion.score for lesion in found]
    scale, margin = mpp / _SCORING_UM, _MARGIN_UM / _SCORING_UM
    origin = np.floor(np.array(truth.bounds[:2]) * scale - margin - 2)
    width, height = np.ceil(np.array(truth.bounds[2:]) * scale + margin + 2 - origin).astype(int)
    outside = np.ones((height, width), np.uint8)
    for polygon in shapely.get_parts(truth):  # Holes are filled by the rules anyway.
        ring = shapely.get_coordinates(polygon.exterior) * scale - origin - 0.5
        cv2.fillPoly(outside, [np.rint(ring).astype(np.int32)], (0,))
    widened = cv2.distanceTransform(outside, cv2.DIST_L2, cv2.DIST_MASK_PRECISE) < margin
    numbers = measure.label(ndimage.binary_fill_holes(widened), connectivity=2)
    best = {
        region.label: -1.0
        for region in measure.regionprops(numbers)
        if region.axis_major_length >= _SMALLEST_UM / _SCORING_UM
    }
    false_finds = []
    for lesion in found:
        x, y = np.floor(np.array(lesion.peak) * scale - origin).astype(int)
        number = numbers[y, x] if 0 <= x < width and 0 <= y < height else 0
        if not number:
            false_finds.append(lesion.score)
        elif number in best:
            best[number] = max(best[number], lesion.score)
    return list(best.values()), false_finds


def froc(hits: Sequence[float], false_finds: Sequence[float], slides: int) -> list[float]:
    """The share of lesions found at each of FALSE_POSITIVES_PER_SLIDE, interpolated."""
    thresholds = np.unique([np.inf, *(score for score in (*hits, *false_finds) if score >= 0)])[
        ::-1
    ]
    found, false = (
        len(scores) - np.searchsorted(np.sort(scores), thresholds) for scores in (hits, false_finds)
    )
    return np.interp(FALSE_POSITIVES_PER_SLIDE, false / slides, found / len(hits)).tolist()
