"""Filtering one BM3D group: a stack of block spectra, 64 coefficients wide."""

import numpy as np

from pass_ray.kernels.jit import kernel

_TINY = np.float32(1e-6)


@kernel
def gather_haar(spectra: np.ndarray, slots: np.ndarray, size: int, stack: np.ndarray) -> None:
    """An unscaled Haar transform. Row 0 is the sum, and row i the difference that splits at i."""
    for block in range(size):
        slot = slots[block]
        for k in range(64):
            stack[block, k] = spectra[slot, k]
    span = 1
    while span < size:
        for left in range(0, size, 2 * span):
            low, high = np.uint32(left), np.uint32(left + span)
            for k in range(64):
                one, other = stack[low, k], stack[high, k]
                stack[low, k], stack[high, k] = one + other, one - other
        span *= 2


@kernel
def scatter_haar(
    stack: np.ndarray, slots: np.ndarray, size: int, weight: np.float32, sums: np.ndarray
) -> None:
    """Invert `gather_haar`, and add each block, times `weight`, to its row of `sums`."""
    span = size // 2
    half = np.float32(0.5)
    while span:
        for left in range(0, size, 2 * span):
            low, high = np.uint32(left), np.uint32(left + span)
            for k in range(64):
                one, other = half * stack[low, k], half * stack[high, k]
                stack[low, k], stack[high, k] = one + other, one - other
        span //= 2
    for block in range(size):
        slot = slots[block]
        for k in range(64):
            sums[slot, k] += weight * stack[block, k]


@kernel
def noise_variances(
    group: np.ndarray, size: int, covariances: np.ndarray, cross: np.ndarray, variances: np.ndarray
) -> None:
    """The variance of unit white noise in each row of the group's Haar transform."""
    for block in range(size):
        for k in range(64):
            variances[block, k] = 1
    span = 1
    while span < size:
        for left in range(0, size, 2 * span):
            low, high = np.uint32(left), np.uint32(left + span)
            for k in range(64):
                cross[0, k] = 0
            for one in range(left, left + span):
                for other in range(left + span, left + 2 * span):
                    dy = np.uint32(group[np.uint32(one), 0] - group[np.uint32(other), 0] + 7)
                    dx = np.uint32(group[np.uint32(one), 1] - group[np.uint32(other), 1] + 7)
                    if max(dy, dx) < 15:
                        for k in range(64):
                            cross[0, k] += covariances[dy, dx, k]
            for k in range(64):
                apart = variances[low, k] + variances[high, k]
                shared = cross[0, k] + cross[0, k]
                variances[low, k], variances[high, k] = apart + shared, apart - shared
        span *= 2


@kernel
def shrink(
    stack: np.ndarray,
    pilot: np.ndarray,
    variances: np.ndarray,
    left: np.ndarray,
    size: int,
    strength: np.float32,
    wiener: bool,
) -> np.float32:
    """Shrink `stack` in place. Returns the group's weight: one over the noise that is left."""
    for k in range(64):
        left[0, k] = 0
    for row in range(size):
        scale = np.float32(1 / (2 * (row & -row) if row else size))  # Undoes the Haar's growth.
        if wiener:
            for k in range(64):
                power = pilot[row, k] * pilot[row, k]
                gain = power / (power + strength * variances[row, k] + _TINY)
                stack[row, k] *= gain
                left[0, k] += gain * gain * variances[row, k] * scale
        else:
            for k in range(64):
                value = stack[row, k]
                variance = variances[row, k]
                gain = np.float32(value * value > strength * strength * variance)
                stack[row, k] = value * gain
                left[0, k] += gain * variance * scale
    noise = np.float32(0)
    for k in range(64):
        noise += left[0, k]
    return np.float32(1) / max(noise, np.float32(1))
