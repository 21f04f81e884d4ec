"""Filtering one BM3D group: a stack of 16 block spectra, of 64 coefficients each.

Arrays are flat, and a block is found by its first index, so that strides are known when compiling.
"""

import numpy as np

from pass_ray.kernels.bm3d_matching import GROUP
from pass_ray.kernels.jit import kernel

WIDTH = 64
_TINY = np.float32(1e-6)
_APART = 15 * 15  # The row of `overlap_covariances` for blocks that share no pixel.
# Undoes the growth of the noise in each row of the unscaled transform.
_ROW_SCALES = np.array([1 / (2 * (row & -row) or GROUP) for row in range(GROUP)], np.float32)
_Four = tuple[np.float32, np.float32, np.float32, np.float32]


@kernel
def _haar(a: np.float32, b: np.float32, c: np.float32, d: np.float32) -> _Four:
    return (a + b) + (c + d), a - b, (a + b) - (c + d), c - d


@kernel
def _inverse_haar(
    total: np.float32, left: np.float32, split: np.float32, right: np.float32
) -> _Four:
    half = np.float32(0.5)
    low, high = half * (total + split), half * (total - split)
    return half * (low + left), half * (low - left), half * (high + right), half * (high - right)


@kernel
def gather_haar(spectra: np.ndarray, starts: np.ndarray, stack: np.ndarray) -> None:
    """An unscaled Haar transform. Row 0 is the sum, and row i the difference that splits at i."""
    for row in range(0, GROUP, 4):
        a, b, c, d = starts[row], starts[row + 1], starts[row + 2], starts[row + 3]
        for index in range(WIDTH):
            at = np.uint64(index)
            four = _haar(spectra[a + at], spectra[b + at], spectra[c + at], spectra[d + at])
            for step in range(4):
                stack[np.uint64((row + step) * WIDTH + index)] = four[step]
    for k in range(WIDTH):
        four = _haar(stack[k], stack[4 * WIDTH + k], stack[8 * WIDTH + k], stack[12 * WIDTH + k])
        for step in range(4):
            stack[4 * step * WIDTH + k] = four[step]


@kernel
def scatter_haar(
    stack: np.ndarray, starts: np.ndarray, weight: np.float32, sums: np.ndarray
) -> None:
    """Invert `gather_haar`, and add each block, times `weight`, to its place in `sums`."""
    for k in range(WIDTH):
        four = _inverse_haar(
            stack[k], stack[4 * WIDTH + k], stack[8 * WIDTH + k], stack[12 * WIDTH + k]
        )
        for step in range(4):
            stack[4 * step * WIDTH + k] = four[step]
    for row in range(0, GROUP, 4):
        for k in range(WIDTH):
            at = row * WIDTH + k
            four = _inverse_haar(
                stack[at], stack[at + WIDTH], stack[at + 2 * WIDTH], stack[at + 3 * WIDTH]
            )
            for step in range(4):
                stack[at + step * WIDTH] = four[step]
    for row in range(GROUP):
        start = starts[row]
        for k in range(WIDTH):
            sums[start + np.uint64(k)] += weight * stack[row * WIDTH + k]


@kernel
def pair_starts(group: np.ndarray, pairs: np.ndarray) -> None:
    """For each two of the (GROUP, 2) blocks, where their row of `overlap_covariances` starts."""
    flat = group.ravel()
    for one in range(GROUP):
        y, x = np.int32(flat[2 * one] + 7), np.int32(flat[2 * one + 1] + 7)
        for other in range(GROUP):
            dy, dx = np.uint32(y - flat[2 * other]), np.uint32(x - flat[2 * other + 1])
            pairs[one * GROUP + other] = WIDTH * (15 * dy + dx if max(dy, dx) < 15 else _APART)


@kernel
def noise_variances(pairs: np.ndarray, covariances: np.ndarray, variances: np.ndarray) -> None:
    """The variance of unit white noise in each row of the group's Haar transform.

    `variances` has one row more than the stack, to work in.
    """
    for row in range(0, GROUP, 2):
        pair = np.uint64(pairs[row * GROUP + row + 1])
        for k in range(WIDTH):
            shared = np.float32(2) * covariances[pair + np.uint64(k)]
            variances[row * WIDTH + k] = np.float32(2) + shared
            variances[(row + 1) * WIDTH + k] = np.float32(2) - shared
    for span in (2, 4, 8):
        for left in range(0, GROUP, 2 * span):
            for k in range(WIDTH):
                variances[GROUP * WIDTH + k] = 0
            for one in range(left, left + span, 2):
                for other in range(left + span, left + 2 * span, 2):
                    at = np.uint64(one * GROUP + other)
                    a, b = pairs[at], pairs[at + np.uint64(1)]
                    c, d = pairs[at + np.uint64(GROUP)], pairs[at + np.uint64(GROUP + 1)]
                    for index in range(WIDTH):
                        n = np.uint32(index)
                        variances[GROUP * WIDTH + index] += (
                            covariances[a + n] + covariances[b + n]
                        ) + (covariances[c + n] + covariances[d + n])
            for k in range(WIDTH):
                low, high = np.uint64(left * WIDTH + k), np.uint64((left + span) * WIDTH + k)
                apart = variances[low] + variances[high]
                shared = np.float32(2) * variances[GROUP * WIDTH + k]
                variances[low], variances[high] = apart + shared, apart - shared


@kernel
def shrink(
    stack: np.ndarray, pilot: np.ndarray, variances: np.ndarray, strength: np.float32, wiener: bool
) -> np.float32:
    """Shrink `stack` in place. Returns the group's weight: one over the noise that is left.

    `variances` are overwritten.
    """
    if wiener:
        for at in range(GROUP * WIDTH):
            power = pilot[at] * pilot[at]
            gain = power / (power + strength * variances[at] + _TINY)
            stack[at] *= gain
            variances[at] *= gain * gain
    else:
        for at in range(GROUP * WIDTH):
            value = stack[at]
            gain = np.float32(value * value > strength * strength * variances[at])
            stack[at] = value * gain
            variances[at] *= gain
    for k in range(WIDTH):
        left = np.float32(0)
        for row in range(GROUP):
            left += _ROW_SCALES[row] * variances[row * WIDTH + k]
        variances[k] = left
    for k in range(16):
        variances[k] = (variances[k] + variances[k + 16]) + (variances[k + 32] + variances[k + 48])
    noise = np.float32(0)
    for k in range(16):
        noise += variances[k]
    return np.float32(1) / max(noise, np.float32(1))
