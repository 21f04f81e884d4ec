"""The colours of maps, chosen to stand out on pink and purple tissue."""

from collections.abc import Sequence
from itertools import cycle

import numpy as np

from pass_ray.inference.slide_map import SUSPICIOUS
from pass_ray.reports.drawing import COLOURS

Colour = tuple[int, int, int]
LESION = (0, 90, 40)
SUSPECTED = (0, 114, 220)
ANNOTATION = (0, 0, 0)
LEAST_HEAT = 0.3
# A probability, and its red, green, blue and opacity. Tissue stays clear where it is low.
_HEAT = np.array(
    [
        (LEAST_HEAT, 0, 200, 255, 0),
        (0.5, 0, 200, 220, 70),
        (0.75, 60, 230, 90, 95),
        (1.0, 255, 240, 0, 110),
    ]
)
_POSITIVE = [COLOURS[index] for index in (5, 6, 0)]
_OTHERS = [*(COLOURS[index] for index in (1, 2, 4, 7, 8)), (140, 90, 40), (110, 60, 170)]


def heat_colours(probabilities: np.ndarray) -> np.ndarray:
    """(..., 4) uint8 RGBA."""
    channels = [np.interp(probabilities, _HEAT[:, 0], channel) for channel in _HEAT.T[1:]]
    return np.rint(np.stack(channels, -1)).astype(np.uint8)


def class_colours(classes: Sequence[str], positive: Sequence[int]) -> dict[int, Colour]:
    """For each value of a class map. The classes to detect are warm, and the others cool."""
    others = [number for number in range(len(classes)) if number not in positive]
    return {
        **dict(zip(positive, cycle(_POSITIVE))),
        SUSPICIOUS: COLOURS[3],
        **dict(zip(others, cycle(_OTHERS))),
    }
