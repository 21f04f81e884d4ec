"""BM3D denoising (Dabov et al., 2007), with the exact noise variances of Mäkinen et al. (2020).

Similar blocks are stacked, transformed in three dimensions, and shrunk: first by a hard threshold,
and then by a Wiener filter guided by the first result. Blocks that overlap share noise, and
allowing for that is what keeps the quality at high σ.
"""

import math

import cv2
import numpy as np
from numpy.typing import ArrayLike

from pass_ray.kernels.arrays import as_grey
from pass_ray.kernels.bm3d_dct import WINDOW, add_inverse_row, overlap_covariances, transform_row
from pass_ray.kernels.bm3d_groups import (
    WIDTH,
    gather_haar,
    noise_variances,
    pair_starts,
    scatter_haar,
    shrink,
)
from pass_ray.kernels.bm3d_matching import BLOCK, GROUP, STEP, match_blocks
from pass_ray.kernels.jit import kernel

_SMALLEST_SIDE = BLOCK + STEP  # Leaves room for a whole group.
_THRESHOLD_REACH = 17  # How far matches are sought, in pixels.
_WIENER_REACH = 7
# In units of each coefficient's noise. The threshold rises as noise makes up more of the image.
_THRESHOLDS = (2.9, 3.45)
_WIENER_STRENGTH = 0.28
_MATCHING_BLUR = 0.43  # Without it, blocks are matched on their noise when σ is high.
_COVARIANCES = overlap_covariances()


def denoise(image: ArrayLike, sigma: float | None = None) -> np.ndarray:
    """Remove white Gaussian noise from a grey image.

    Args:
        image: (H, W) floats on a 0..1 scale, best left unclipped; or uint8.
        sigma: The noise's standard deviation on that scale. Estimated from the image if None.

    Returns:
        (H, W) float32 on the same scale.

    Raises:
        ValueError: The image is not grey or not finite, or `sigma` is negative.
    """
    if np.ndim(image) != 2:
        raise ValueError(f"Expected a grey image of shape (height, width), not {np.shape(image)}.")
    noisy = as_grey(image)
    sigma = estimate_sigma(noisy) if sigma is None else sigma
    if not 0 <= sigma < math.inf:
        raise ValueError(f"sigma must be 0 or more, not {sigma}.")
    if sigma < 1e-6:
        return noisy.copy()
    mean = noisy.mean()
    padding = [(0, max(_SMALLEST_SIDE - side, -side % STEP)) for side in noisy.shape]
    scaled = np.pad((noisy - mean) / np.float32(sigma), padding, "reflect")  # Unit noise from here.
    smooth = cv2.GaussianBlur(scaled, (0, 0), _MATCHING_BLUR)
    threshold = float(np.interp(1 / max(float(scaled.var()), 1), (0, 1), _THRESHOLDS))
    basic = _stage(scaled, smooth, _THRESHOLD_REACH, threshold, wiener=False)
    final = _stage(scaled, basic, _WIENER_REACH, _WIENER_STRENGTH, wiener=True)
    return final[: noisy.shape[0], : noisy.shape[1]] * np.float32(sigma) + mean


def estimate_sigma(image: np.ndarray) -> float:
    """The standard deviation of a grey image's noise, from its wavelet detail. 0 if it is flat."""
    from skimage import restoration

    if not np.ptp(image) or min(image.shape) < 5:
        return 0.0
    return float(np.nan_to_num(restoration.estimate_sigma(image)))


def _stage(
    noisy: np.ndarray, guide: np.ndarray, reach: int, strength: float, wiener: bool
) -> np.ndarray:
    moves = match_blocks(guide, reach)
    total, weights = _filter(noisy, guide, moves, reach, np.float32(strength), wiener, _COVARIANCES)
    window = WINDOW[::-1].copy()
    return total / cv2.sepFilter2D(
        weights, -1, window, window, anchor=(7, 7), borderType=cv2.BORDER_CONSTANT
    )


@kernel
def _filter(
    noisy: np.ndarray,
    guide: np.ndarray,
    moves: np.ndarray,
    reach: int,
    strength: np.float32,
    wiener: bool,
    covariances: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The weighted sum of all filtered blocks, and the weights by each block's corner.

    Each position is transformed once and inverted once, in a ring of the rows now in reach.
    """
    height, width = noisy.shape
    ring = min(2 * reach + 1, height - 7)
    spectra = np.empty((2, ring, width - 7, WIDTH), np.float32)
    sums = np.zeros((ring, width - 7, WIDTH), np.float32)
    noisy_spectra = spectra[0].ravel()
    guide_spectra = spectra[1].ravel()
    flat_sums = sums.ravel()
    total = np.zeros_like(noisy)
    weights = np.zeros_like(noisy)
    scratch = np.empty((3, 8 * width), np.float32)
    stack = np.empty(GROUP * WIDTH, np.float32)
    pilot = np.empty(GROUP * WIDTH, np.float32)
    variances = np.empty((GROUP + 1) * WIDTH, np.float32)
    pairs = np.empty(GROUP * GROUP, np.uint32)
    starts = np.empty(GROUP, np.uint64)
    row_starts = np.arange(height) % ring * (width - 7) * WIDTH
    ready = inverted = 0
    for row in range(moves.shape[0]):
        while inverted < STEP * row - reach:
            add_inverse_row(sums[inverted % ring], inverted, total)
            inverted += 1
        while ready <= min(STEP * row + reach, height - 8):
            transform_row(noisy, ready, spectra[0, ready % ring], scratch)
            if wiener:
                transform_row(guide, ready, spectra[1, ready % ring], scratch)
            ready += 1
        for column in range(moves.shape[1]):
            group = moves[row, column]
            for block in range(GROUP):
                y, x = STEP * row + group[block, 0], STEP * column + group[block, 1]
                starts[block] = row_starts[y] + x * WIDTH
            gather_haar(noisy_spectra, starts, stack)
            if wiener:
                gather_haar(guide_spectra, starts, pilot)
            pair_starts(group, pairs)
            noise_variances(pairs, covariances, variances)
            level = stack[0]
            weight = shrink(stack, pilot, variances, strength, wiener)
            if not wiener:
                stack[0] = level  # The group's mean is never noise alone.
            scatter_haar(stack, starts, weight, flat_sums)
            for block in range(GROUP):
                weights[STEP * row + group[block, 0], STEP * column + group[block, 1]] += weight
    for y in range(inverted, height - 7):
        add_inverse_row(sums[y % ring], y, total)
    return total, weights
