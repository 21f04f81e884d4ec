"""Pen marks on a picture of a whole slide.

Colour alone can't tell red ink from blood, blue from haematoxylin or black from DAB. Ink lies on
top of the coverslip, out of focus, so a mark must also be smooth. If a stain could have its colour,
it must also be a stroke that lies on glass. In doubt it is tissue.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from pass_ray.kernels.tissue import COLOURED, DARKER, square


@dataclass(frozen=True)
class _Ink:
    hues: tuple[int, int]
    """From and to, in degrees. The range may pass 360."""
    saturation: float
    """The least, where the ink is thick."""
    impurity: float
    """The most that its weakest channel absorbs, as a fraction of its strongest's absorbance."""
    resembles_stain: bool


_INKS = (
    _Ink((70, 195), 0.25, 1.0, resembles_stain=False),  # Green and teal.
    _Ink((185, 236), 0.65, 1.0, resembles_stain=False),  # Blue.
    _Ink((225, 260), 0.70, 0.2, resembles_stain=False),  # Royal blue. Haematoxylin's is 0.4.
    _Ink((185, 240), 0.45, 1.0, resembles_stain=True),  # Thin blue.
    _Ink((225, 290), 0.65, 0.22, resembles_stain=True),  # Violet.
    _Ink((335, 430), 0.65, 0.14, resembles_stain=True),  # Red to yellow. A clot's is 0.18.
)
_BLACK_CHROMA = 40
_BLACK_VALUE = 110
_NARROWEST = 4  # Pixels. Anything finer may be ink on a surgical margin, or pigment.
_WIDEST = 0.26  # Of the picture's longer side.
_SHORTEST = 0.08  # The least length of a stroke, by the same measure.
_STROKE = 6  # Its least length, in its own widths.
_ROUGHEST_DOT = 1.5  # The median difference from the local mean, in grey levels.
_ROUGHEST_STROKE = 3.5
_ON_GLASS = 0.4  # The fraction of a mark's surroundings that is glass.
_BESIDE_GLASS = 0.15
_ALONE = 0.75
_SAME_HUE = 12  # Degrees.


@dataclass(frozen=True)
class _Mark:
    """A connected patch of one colour. `mask` covers `window`, which has room around it."""

    window: tuple[slice, slice]
    mask: np.ndarray
    width: float
    length: float


def pen_mask(picture: np.ndarray) -> np.ndarray:
    """(H, W) bool, for an (H, W, 3) uint8 picture of about 1,000 px whose glass is white."""
    red, green, blue = cv2.split(picture)
    value = np.maximum.reduce([red, green, blue])
    dullest = np.minimum.reduce([red, green, blue])
    hue, saturation, _ = cv2.split(cv2.cvtColor(picture, cv2.COLOR_RGB2HSV))
    absorbance = np.log(256 / np.arange(1, 257), dtype=np.float32)
    impurity = cv2.LUT(value, absorbance) / (cv2.LUT(dullest, absorbance) + 1e-6)
    roughness = _roughness(cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY))
    is_glass = dullest >= 255 - DARKER

    # The darkest haematoxylin is still purple.
    is_purple = cv2.subtract(np.minimum(red, blue), green) > COLOURED
    tinged = (value - dullest <= _BLACK_CHROMA) & ~is_purple & ~is_glass
    # The darkest DAB is still saturated, as nearly as so few grey levels can show.
    thick = tinged & (value <= _BLACK_VALUE) & (value - dullest <= value // 2 + 4)
    pen = _marks_of(thick, tinged, False, roughness, is_glass)
    degrees = 2 * np.arange(256)  # OpenCV halves them, to fit a byte.
    for ink in _INKS:
        in_range = (degrees - ink.hues[0]) % 360 <= ink.hues[1] - ink.hues[0]
        tinged = cv2.LUT(hue, in_range.view(np.uint8)).view(bool) & ~is_glass
        thick = tinged & (saturation >= 255 * ink.saturation) & (impurity <= ink.impurity)
        marks = _marks_of(thick, tinged, ink.resembles_stain, roughness, is_glass)
        if marks.any():
            pen |= marks | _streaks(tinged, thick & marks, hue, is_glass)
    return cv2.dilate(pen.view(np.uint8), square(3)).view(bool)


def _roughness(grey: np.ndarray) -> np.ndarray:
    """Each pixel's difference from the local mean. It counts for more where all is dark."""
    lifted = cv2.LUT(grey, np.sqrt(255 * np.arange(256)).astype(np.uint8))
    return np.maximum(*(cv2.absdiff(each, cv2.blur(each, (3, 3))) for each in (grey, lifted)))


def _marks_of(
    thick: np.ndarray,
    tinged: np.ndarray,
    resembles_stain: bool,
    roughness: np.ndarray,
    is_glass: np.ndarray,
) -> np.ndarray:
    """The patches of `thick` ink that are pen, with their blurred rims, which are `tinged`."""
    pen = np.zeros_like(thick)
    is_proven = False  # Once one mark is clearly pen, so are the other smooth ones of its ink.
    for mark in _connected(thick, 3):
        inside = cv2.erode(mark.mask.view(np.uint8), square(3)).view(bool)
        if not (inside.any() and _NARROWEST <= mark.width <= _WIDEST * max(thick.shape)):
            continue
        rough = np.median(roughness[mark.window][inside])
        is_stroke = mark.length >= max(_STROKE * mark.width, _SHORTEST * max(thick.shape))
        if rough > (_ROUGHEST_STROKE if is_stroke else _ROUGHEST_DOT):
            continue
        with_rim = _grown(mark.mask, tinged[mark.window], _rim(mark.width))
        glass = _glass_around(with_rim, is_glass[mark.window])
        if glass >= _BESIDE_GLASS:
            pen[mark.window] |= with_rim
            if resembles_stain:
                is_proven |= is_stroke and glass >= _ON_GLASS
            else:
                is_proven |= is_stroke or glass >= _ALONE
    return pen & is_proven


def _streaks(
    tinged: np.ndarray, known: np.ndarray, hue: np.ndarray, is_glass: np.ndarray
) -> np.ndarray:
    """Where the pen that drew `known` ran dry: long patches on glass, all of that one hue."""
    usual = np.bincount(hue[known]).argmax()
    distance = np.abs((np.arange(256) - usual + 90) % 180 - 90)  # OpenCV's hues wrap at 180.
    alike = tinged & cv2.LUT(hue, (2 * distance <= _SAME_HUE).view(np.uint8)).view(bool)
    streaks = np.zeros_like(tinged)
    for mark in _connected(alike, 7):
        painted = mark.mask & ~is_glass[mark.window]
        is_pure = alike[mark.window][painted].mean() >= 0.8
        is_on_glass = _glass_around(mark.mask, is_glass[mark.window]) >= _ON_GLASS
        # Dry ink leaves glass showing through it, as a core of tissue does not.
        is_broken = painted.sum() < 0.95 * mark.mask.sum()
        is_streak = mark.length >= _STROKE / 2 * mark.width and is_broken
        if is_pure and is_on_glass and (is_streak or known[mark.window][mark.mask].any()):
            streaks[mark.window] |= mark.mask
    return streaks


def _connected(mask: np.ndarray, gap: int) -> Iterator[_Mark]:
    """The patches of `mask`, once gaps narrower than `gap` are closed. Specks are passed over."""
    if not mask.any():
        return
    closed = cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_CLOSE, square(gap))
    _, labels, boxes, _ = cv2.connectedComponentsWithStats(closed)
    room = _rim(np.inf) + 5
    for label in np.flatnonzero(boxes[1:, cv2.CC_STAT_AREA] >= 2 * _NARROWEST**2) + 1:
        x, y, across, down, _ = boxes[label]
        window = np.s_[max(y - room, 0) : y + down + room, max(x - room, 0) : x + across + room]
        own = labels[window] == label
        depths = cv2.distanceTransform(np.pad(own, 1).view(np.uint8), cv2.DIST_L2, 3)
        width = 2 * float(depths.max())
        length = 2 * cv2.minEnclosingCircle(cv2.findNonZero(own.view(np.uint8)))[1]
        yield _Mark(window, own, width, length)


def _rim(width: float) -> int:
    """How many pixels of blur a mark of that width may have around it."""
    return int(min(width / 2 + 1, 16))


def _grown(mask: np.ndarray, within: np.ndarray, steps: int) -> np.ndarray:
    for _ in range(steps):
        mask = mask | (cv2.dilate(mask.view(np.uint8), square(3)).view(bool) & within)
    return mask


def _glass_around(mask: np.ndarray, is_glass: np.ndarray) -> float:
    """The fraction of glass in a ring that starts just outside `mask`."""
    near, far = (cv2.dilate(mask.view(np.uint8), square(side)) for side in (3, 9))
    ring = far > near
    return float(is_glass[ring].mean()) if ring.any() else 0.0
