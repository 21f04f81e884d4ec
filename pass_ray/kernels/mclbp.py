"""Multi-scale co-occurrence of local binary patterns (after Qi et al., 2015).

Uniform patterns of 8 neighbours are found at radii 1, 2 and 3 about each pixel. Each pair of radii
gives a joint histogram. A turn of 45° permutes its cells within 443 groups, which are pooled.
"""

import math
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from pass_ray.kernels.arrays import as_grey, read_only
from pass_ray.kernels.jit import kernel

RADIUS = 3
SMALLEST_SIDE = 2 * RADIUS + 1
_LABELS = 59  # The 58 uniform patterns, and one label for all the others.


def mclbp(image: ArrayLike, pooling: str = "sum") -> np.ndarray:
    """Describe a patch's texture. The result is exactly the same after any quarter turn.

    Args:
        image: (H, W) grey or (H, W, 3) RGB, at least 7 px a side; uint8, or floats of any range.
        pooling: How to pool each group of cells: "sum" (443 values for each pair of radii),
            "moment" (the mean and standard deviation; 877), or "fourier" (magnitudes 0-4; 2,179).

    Returns:
        A float32 vector, for the pairs of radii (1, 2), (1, 3) and (2, 3) in turn.

    Raises:
        ValueError: The image is too small or of another type, or `pooling` is unknown.
    """
    grey = as_grey(image)
    if min(grey.shape) < SMALLEST_SIDE:
        raise ValueError(f"MCLBP needs at least {SMALLEST_SIDE} px a side, not {grey.shape}.")
    if pooling not in ("sum", "moment", "fourier"):
        raise ValueError(f"pooling must be 'sum', 'moment' or 'fourier', not {pooling!r}.")
    fixed, turning = cell_groups()
    counts = joint_histograms(grey)
    # Whole counts are pooled first, so that the order of a group's cells can't affect rounding.
    pooled = _group_sums(counts, fixed, turning)
    if pooling != "sum":
        alone, sums = np.hsplit(pooled, [len(fixed)])
        pool = _moments if pooling == "moment" else _magnitudes
        pooled = np.hstack([alone, *pool(counts[:, turning].astype(np.int64), sums)])
    pixels = (grey.shape[0] - 2 * RADIUS) * (grey.shape[1] - 2 * RADIUS)
    return (pooled / pixels).astype(np.float32).ravel()


def _moments(cells: np.ndarray, sums: np.ndarray) -> list[np.ndarray]:
    return [sums / 8, np.sqrt(8 * (cells**2).sum(1) - sums**2) / 8]


def _magnitudes(cells: np.ndarray, sums: np.ndarray) -> list[np.ndarray]:
    """From each group's autocorrelation, which a turn leaves exactly as it is."""
    lags = [(cells * np.roll(cells, lag, 1)).sum(1) for lag in range(5)]
    odd = math.sqrt(2) * (lags[1] - lags[3])
    even = lags[0] + lags[4]
    powers = [lags[0] - lags[4] + odd, even - 2 * lags[2], lags[0] - lags[4] - odd]
    powers.append(even + 2 * (lags[2] - lags[1] - lags[3]))
    return [sums, *np.sqrt(np.maximum(powers, 0))]


def joint_histograms(grey: np.ndarray) -> np.ndarray:
    """(3, 59 * 59) counts, by scikit-image's `nri_uniform` labels, 3 px in from the border."""
    return _count(read_only(grey), _uniform_labels())


@cache
def _uniform_labels() -> np.ndarray:
    labels = np.full(256, 58, np.uint8)
    labels[0] = 0
    labels[255] = 57
    for ones in range(1, 8):
        for turn in range(8):
            run = (1 << ones) - 1
            labels[(run >> turn | run << (8 - turn)) & 255] = 1 + 8 * (ones - 1) + turn
    return labels


@cache
def cell_groups() -> tuple[np.ndarray, np.ndarray]:
    """The 9 cells that a turn leaves alone, and (8, 434) cells: each column in order of turning."""
    codes = np.arange(256)
    turned = np.empty(_LABELS, np.int64)
    turned[_uniform_labels()] = _uniform_labels()[(codes << 1 | codes >> 7) & 255]
    step = (turned[:, None] * _LABELS + turned).ravel()
    orbits = [np.arange(_LABELS**2)]
    for _ in range(7):
        orbits.append(step[orbits[-1]])
    cells = np.array(orbits)
    still = step == orbits[0]
    firsts = (cells[0] == cells.min(0)) & ~still
    return np.flatnonzero(still), np.ascontiguousarray(cells[:, firsts])


@kernel
def _group_sums(counts: np.ndarray, fixed: np.ndarray, turning: np.ndarray) -> np.ndarray:
    sums = np.zeros((len(counts), fixed.size + turning.shape[1]), np.int64)
    for pair in range(len(counts)):
        for group in range(fixed.size):
            sums[pair, group] = counts[pair, fixed[group]]
        for cells in turning:
            for group in range(cells.size):
                sums[pair, fixed.size + group] += counts[pair, np.uint64(cells[group])]
    return sums


@kernel
def _count(grey: np.ndarray, labels: np.ndarray) -> np.ndarray:
    counts = np.zeros((3, _LABELS * _LABELS), np.int32)
    codes = np.empty((RADIUS, grey.shape[1] - 2 * RADIUS), np.uint8)
    for y in range(RADIUS, len(grey) - RADIUS):
        for radius in range(1, RADIUS + 1):
            _code_row(grey, y, radius, codes[radius - 1])
        for x in range(codes.shape[1]):
            one, two, three = labels[codes[0, x]], labels[codes[1, x]], labels[codes[2, x]]
            counts[0, np.uint32(one * _LABELS + two)] += 1
            counts[1, np.uint32(one * _LABELS + three)] += 1
            counts[2, np.uint32(two * _LABELS + three)] += 1
    return counts


@kernel
def _code_row(grey: np.ndarray, y: int, radius: int, codes: np.ndarray) -> None:
    """Bit k is set if the neighbour at k * 45°, anticlockwise from the right, is no darker."""
    centre = grey[y, RADIUS:]
    right, left = grey[y, RADIUS + radius :], grey[y, RADIUS - radius :]
    up, down = grey[y - radius, RADIUS:], grey[y + radius, RADIUS:]
    for x in range(codes.size):
        here = centre[x]
        codes[x] = (
            (right[x] >= here)
            + 4 * (up[x] >= here)
            + 16 * (left[x] >= here)
            + 64 * (down[x] >= here)
        )
    near = int(radius / math.sqrt(2))
    far = radius / math.sqrt(2) - near
    inner = np.float32((1 - far) ** 2)
    mixed = np.float32(far * (1 - far))
    outer = np.float32(far**2)
    for dy, dx, bit in ((-1, 1, 2), (-1, -1, 8), (1, -1, 32), (1, 1, 128)):
        row = grey[y + dy * near]
        next_row = grey[y + dy * (near + 1)]
        start = RADIUS + dx * near
        next_start = RADIUS + dx * (near + 1)
        a, b, c, d = row[start:], row[next_start:], next_row[start:], next_row[next_start:]
        for x in range(codes.size):
            # Differences, summed symmetrically: a flat area gives 0, and a turn the same sum.
            here = centre[x]
            rise = (
                inner * (a[x] - here)
                + mixed * ((b[x] - here) + (c[x] - here))
                + outer * (d[x] - here)
            )
            codes[x] |= np.uint8(bit) if rise >= 0 else np.uint8(0)
