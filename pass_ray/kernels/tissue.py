"""Where a brightfield thumbnail shows tissue."""

import cv2
import numpy as np

# Grey levels by which tissue differs from glass, in hue or in light.
COLOURED = 9
DARKER = 22
_WHITE_GLASS = (245, 245, 245)
_NEUTRAL = 14  # The most that the channels of untinted glass differ by.
_TINTED = 28
_FLAT = 6  # The most that glass varies by within five pixels.


def glass_colour(thumbnail: np.ndarray) -> np.ndarray:
    """The RGB of the bare glass in an (H, W, 3) uint8 thumbnail, or near white if none shows.

    Glass is bright and neutral. Tinted or grey glass is told from pale tissue by being flat, and
    by not absorbing green most, as haematoxylin and eosin both do.
    """
    smooth = cv2.medianBlur(thumbnail, 3)
    sample = smooth[::4, ::4].reshape(-1, 3).astype(np.int16)
    red, green, blue = sample.T
    dullest = np.minimum.reduce([red, green, blue])
    chroma = np.maximum.reduce([red, green, blue]) - dullest
    is_scanned = dullest < 255
    is_neutral = is_scanned & (dullest >= 195) & (chroma <= _NEUTRAL)

    variation = cv2.morphologyEx(cv2.extractChannel(smooth, 1), cv2.MORPH_GRADIENT, square(5))
    is_flat = variation[::4, ::4].ravel() <= _FLAT
    is_unstained = (dullest >= 150) & (chroma <= _TINTED) & (green >= np.minimum(red, blue) - 3)
    is_tinted = is_scanned & is_flat & is_unstained & ~is_neutral
    if is_tinted.mean() > max(0.05, 4 * (is_neutral & is_flat).mean()):
        return np.median(sample[is_tinted], 0)
    return np.median(sample[is_neutral], 0) if is_neutral.mean() > 0.01 else np.array(_WHITE_GLASS)


def tissue_mask(
    thumbnail: np.ndarray, glass: np.ndarray | None = None, artefacts: np.ndarray | None = None
) -> np.ndarray:
    """(H, W) bool, for an (H, W, 3) uint8 thumbnail.

    Pixels are compared with `glass`, by default the thumbnail's own. A threshold drawn from the
    histogram, as Otsu's is, would lose pale tissue beside dark, and would split a slide that is all
    tissue or all glass. Pixels of the (H, W) bool `artefacts` are taken for glass.
    """
    glass = glass_colour(thumbnail) if glass is None else glass
    planes = cv2.split(cv2.medianBlur(thumbnail, 3))
    absorbed = [
        cv2.subtract(np.full_like(plane, level), plane)
        for plane, level in zip(planes, glass, strict=True)
    ]
    least = np.minimum.reduce(absorbed)
    coloured = np.maximum.reduce(absorbed) - least > COLOURED
    black = least > min(glass) - 15  # Some scanners fill what they skip with black.
    near_black = cv2.dilate(black.view(np.uint8), square(5)).view(bool)
    mask = (coloured | ((least > DARKER) & ~near_black)) & ~black
    if min(glass) < 195:  # Beside dim glass, a stain may be the brighter of the two.
        mask |= np.maximum.reduce(planes) - np.minimum.reduce(planes) > np.ptp(glass) + _NEUTRAL
    if artefacts is not None:
        mask &= ~artefacts
    # Closing takes in fat and small lumens.
    return cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_CLOSE, square(5)).view(bool)


def square(side: int) -> np.ndarray:
    """A structuring element. Its side is made odd, so that it has a centre."""
    return np.ones((side | 1, side | 1), np.uint8)


def is_dark_field(thumbnail: np.ndarray) -> bool:
    """Mostly black, with no glass: a fluorescence scan."""
    sample = thumbnail[::4, ::4]
    return bool((sample.max(2) < 40).mean() > 0.5 and (sample.min(2) > 180).mean() < 0.01)


def covered_fraction(
    mask: np.ndarray, xs: np.ndarray, ys: np.ndarray, width: float, height: float
) -> np.ndarray:
    """(len(ys), len(xs)) fraction of each box that `mask` covers. Boxes may cut pixels."""
    sums = cv2.integral(mask.view(np.uint8))

    def along(table: np.ndarray, starts: np.ndarray, length: float) -> np.ndarray:
        def at(places: np.ndarray) -> np.ndarray:
            places = places.clip(0, len(table) - 1)
            below = np.minimum(places.astype(int), len(table) - 2)
            return table[below] + (places - below)[:, None] * (table[below + 1] - table[below])

        return (at(starts + length) - at(starts)).T / length

    return along(along(sums, ys, height), xs, width).clip(0, 1)
