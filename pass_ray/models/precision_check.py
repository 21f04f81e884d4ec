"""Whether a faster way to run a network gives what float32 does, on real tissue."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from pass_ray.io.images import Size, resize
from pass_ray.kernels.seeds import generator

CHECKED_PATCHES = 8
CALIBRATION_PATCHES = 48
LEAST_AGREEMENT = {"bfloat16": 0.995, "float16": 0.995, "qint8": 0.98}
# Networks lose several times more on a cohort's patches than on the one picture that we have.
_MARGIN_WITHOUT_SAMPLE = 4
# The optical densities, in red, green and blue, of haematoxylin and eosin on a typical slide.
_HE_DENSITIES = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11]])


@dataclass(frozen=True)
class Patches:
    """What a network is checked and calibrated on: a sample of the user's, or else our own."""

    sample: Sequence[np.ndarray] = ()

    def for_check(self, size: Size) -> np.ndarray:
        if not len(self.sample):
            return tissue_patches("check", CHECKED_PATCHES, size)
        return np.stack([resize(patch, size) for patch in self.sample[:CHECKED_PATCHES]])

    def for_calibration(self, size: Size) -> np.ndarray:
        """Others than those of the check, if there are enough."""
        if not len(self.sample):
            return tissue_patches("calibration", CALIBRATION_PATCHES, size)
        start = CHECKED_PATCHES if len(self.sample) >= 2 * CHECKED_PATCHES else 0
        chosen = self.sample[start : start + CALIBRATION_PATCHES]
        return np.stack([resize(patch, size) for patch in chosen])

    def least_agreement(self, precision: str) -> float:
        margin = 1 if len(self.sample) else _MARGIN_WITHOUT_SAMPLE
        return 1 - (1 - LEAST_AGREEMENT[precision]) / margin


def tissue_patches(purpose: str, count: int, size: Size) -> np.ndarray:
    """(count, H, W, 3) uint8 crops of the colon biopsy that comes with scikit-image.

    They differ for each `purpose`. Most are recoloured as haematoxylin and eosin, pale to dark.
    """
    pixels, stains = _biopsy()
    rng = generator(0, purpose)
    patches = []
    for number in range(count):
        side = rng.integers(96, len(pixels))
        y, x = rng.integers(0, len(pixels) - side, 2)
        crop = pixels[y : y + side, x : x + side]
        if number % 4:
            amounts = stains[y : y + side, x : x + side] * rng.uniform(0.5, 2.5, 2)
            densities = amounts @ (_HE_DENSITIES + rng.uniform(0, 0.25, (2, 3)))
            crop = (255 * np.exp(-densities)).astype(np.uint8)
        patches.append(resize(np.ascontiguousarray(np.rot90(crop, int(rng.integers(4)))), size))
    return np.stack(patches)


@cache
def _biopsy() -> tuple[np.ndarray, np.ndarray]:
    """Its pixels, and the amount at each of haematoxylin and of the brown stain."""
    from skimage import color, data

    pixels = data.immunohistochemistry()
    densities = -np.log(np.maximum(pixels, 1) / 255)
    return pixels, np.maximum(densities @ color.hdx_from_rgb[:, :2], 0)


def agreement(found: np.ndarray, expected: np.ndarray, are_logits: bool) -> float:
    """The worst patch's cosine between two (N, D) results, or 0 if `found` is not finite.

    A cosine says little of a few logits. They score the cosine of unit vectors that are as far
    apart as they are, relative to their typical length or to 1 if that is more.
    """
    if not np.isfinite(found).all():
        return 0.0
    found, expected = found.astype(np.float64), expected.astype(np.float64)
    if are_logits:
        found, expected = (each - each.mean(1, keepdims=True) for each in (found, expected))
        lengths = max(np.linalg.norm(expected, axis=1).mean(), 1.0)
        distances = np.linalg.norm(found - expected, axis=1) / lengths
    else:
        distances = np.linalg.norm(_unit(found) - _unit(expected), axis=1)
    return float(1 - distances.max() ** 2 / 2)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-30)
