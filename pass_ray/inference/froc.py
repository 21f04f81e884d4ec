"""Camelyon16's lesion score: the free-response receiver operating characteristic (FROC)."""

from dataclasses import dataclass

import cv2
import numpy as np
import shapely
from scipy import ndimage
from skimage import measure

FALSE_POSITIVES_PER_SLIDE = (0.25, 0.5, 1, 2, 4, 8)
MISSED = -1.0
_SCORING_UM = 0.243 * 32  # Camelyon16 works at level 5 of 0.243 µm/px.
_MARGIN_UM = 75 / 2  # It widens annotations by 75 µm, half on each side.
_SMALLEST_UM = 275  # It neither rewards nor punishes finding a lesion that is then shorter.


@dataclass(frozen=True)
class Matches:
    """One slide's detections, against its annotations."""

    hits: list[float]
    """The best score in each lesion that counts, or `MISSED`."""
    is_false: np.ndarray
    """A mask of the detections that lie in no lesion."""


def match_detections(
    points: np.ndarray, scores: np.ndarray, truth: shapely.Geometry, mpp: float
) -> Matches:
    """Match (N, 2) `points` to the lesions in `truth`. Both are in pixels of `mpp` µm."""
    if truth.is_empty:
        return Matches([], np.ones(len(points), bool))
    scale = mpp / _SCORING_UM
    margin = _MARGIN_UM / _SCORING_UM
    origin = np.floor(np.array(truth.bounds[:2]) * scale - margin - 2)
    width, height = np.ceil(np.array(truth.bounds[2:]) * scale + margin + 2 - origin).astype(int)
    outside = np.ones((height, width), np.uint8)
    for polygon in shapely.get_parts(truth):  # Holes are filled by the rules anyway.
        ring = shapely.get_coordinates(polygon.exterior) * scale - origin - 0.5
        cv2.fillPoly(outside, [np.rint(ring).astype(np.int32)], (0,))
    widened = cv2.distanceTransform(outside, cv2.DIST_L2, cv2.DIST_MASK_PRECISE) < margin
    lesions = measure.label(ndimage.binary_fill_holes(widened), connectivity=2)
    # The picture's border lies in no lesion, so it stands for all that is beyond.
    x, y = np.floor(points * scale - origin).astype(int).clip(0, (width - 1, height - 1)).T
    best = np.full(lesions.max() + 1, MISSED)
    np.maximum.at(best, lesions[y, x], scores)
    counted = [
        lesion.label
        for lesion in measure.regionprops(lesions)
        if lesion.axis_major_length >= _SMALLEST_UM / _SCORING_UM
    ]
    return Matches(best[counted].tolist(), lesions[y, x] == 0)


class FrocCurve:
    """Built once from each slide's hits and false positives' scores, and read for any subset."""

    def __init__(self, hits: list[np.ndarray], false_positives: list[np.ndarray]) -> None:
        scores = np.concatenate([*hits, *false_positives]).astype(np.float32)
        lengths = [len(each) for each in (*hits, *false_positives)]
        self._slides = np.repeat(np.tile(np.arange(len(hits)), 2), lengths)
        self._is_lesion = np.arange(len(scores)) < sum(lengths[: len(hits)])
        self._is_found = self._is_lesion & (scores != MISSED)
        self._ranks = np.unique(-scores, return_inverse=True)[1] + 1  # Rank 0 detects nothing.

    def sensitivities(self, weights: np.ndarray) -> np.ndarray:
        """The fraction of lesions found at each of FALSE_POSITIVES_PER_SLIDE, interpolated.

        `weights` has a 0 or a 1 for each slide. The result is NaN if they leave no lesion.
        """
        counted = weights[self._slides]
        lesions = counted[self._is_lesion].sum()
        if not lesions:
            return np.full(len(FALSE_POSITIVES_PER_SLIDE), np.nan)
        found = np.bincount(self._ranks, counted * self._is_found).cumsum()
        false = np.bincount(self._ranks, counted * ~self._is_lesion).cumsum()
        return np.interp(FALSE_POSITIVES_PER_SLIDE, false / weights.sum(), found / lesions)
