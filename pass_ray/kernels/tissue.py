"""Where a brightfield thumbnail shows tissue."""

import cv2
import numpy as np

_COLOURED, _DARKER = 9, 22  # Grey levels by which tissue differs from glass, in hue or in light.
_WHITE_GLASS = (245, 245, 245)


def tissue_mask(thumbnail: np.ndarray) -> np.ndarray:
    """(H, W) bool, for an (H, W, 3) uint8 thumbnail.

    Pixels are compared with the slide's glass. A threshold drawn from the histogram, as Otsu's is,
    would lose pale tissue beside dark, and would split a slide that is all tissue or all glass.
    """
    smooth = cv2.medianBlur(thumbnail, 3)
    sample = smooth[::4, ::4].reshape(-1, 3)
    dullest, brightest = sample.min(1), sample.max(1)
    glassy = sample[(dullest >= 195) & (brightest - dullest <= 14) & (dullest < 255)]
    glass = np.median(glassy, 0) if len(glassy) > len(sample) / 100 else _WHITE_GLASS
    absorbed = [
        cv2.subtract(np.full_like(plane, level), plane)
        for plane, level in zip(cv2.split(smooth), glass, strict=True)
    ]
    most, least = np.maximum.reduce(absorbed), np.minimum.reduce(absorbed)
    black = least > min(glass) - 15  # Some scanners fill what they skip with black.
    near_black = cv2.dilate(black.view(np.uint8), np.ones((5, 5), np.uint8)).view(bool)
    mask = (most - least > _COLOURED) | ((least > _DARKER) & ~near_black)
    # Closing takes in fat and small lumens.
    return cv2.morphologyEx(
        (mask & ~black).view(np.uint8), cv2.MORPH_CLOSE, np.ones((5, 5), np.uint8)
    ).view(bool)


def is_dark_field(thumbnail: np.ndarray) -> bool:
    """Mostly black, with no glass: a fluorescence scan."""
    sample = thumbnail[::4, ::4]
    return bool((sample.max(2) < 40).mean() > 0.5 and (sample.min(2) > 180).mean() < 0.01)


def covered_share(
    mask: np.ndarray, xs: np.ndarray, ys: np.ndarray, width: float, height: float
) -> np.ndarray:
    """(len(ys), len(xs)) share of each box that `mask` covers. Boxes need not be whole pixels."""
    sums = cv2.integral(mask.view(np.uint8))

    def along(table: np.ndarray, starts: np.ndarray, length: float) -> np.ndarray:
        def at(places: np.ndarray) -> np.ndarray:
            places = places.clip(0, len(table) - 1)
            below = np.minimum(places.astype(int), len(table) - 2)
            return table[below] + (places - below)[:, None] * (table[below + 1] - table[below])

        return (at(starts + length) - at(starts)).T / length

    return along(along(sums, ys, height), xs, width).clip(0, 1)
