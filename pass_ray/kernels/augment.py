"""The stitching paper's augmentation, with the behaviour of imgaug 0.4, which the paper used."""

from functools import cache
from statistics import NormalDist

import cv2
import numpy as np
from numpy.typing import ArrayLike

from pass_ray.kernels.arrays import as_rgb, read_only
from pass_ray.kernels.jit import kernel
from pass_ray.kernels.seeds import Seed, from_seed

_LEVELS = np.arange(256)


def augment(image: ArrayLike, seed: Seed | None = None) -> np.ndarray:
    """Augment a patch as Wang et al. (arXiv 2502.16162) do.

    Each flip has probability 0.5. Then come none to all five of blur, Gaussian noise, dropout, a
    hue and saturation shift, and a contrast change, in random order.

    Args:
        image: (H, W, 3) uint8 RGB.
        seed: Chooses every step and strength. Without it each call draws afresh, following
            `np.random.seed`.

    Returns:
        A new array of the same shape and dtype.

    Raises:
        ValueError: The image is not uint8 RGB.
    """
    rng = from_seed(seed)
    result = random_flips(as_rgb(image), rng)
    for step in rng.permutation(len(_STEPS))[: rng.integers(len(_STEPS) + 1)]:
        result = _STEPS[step](result, rng)
    return result


def random_flips(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A copy, flipped on each axis with probability 0.5."""
    axis = rng.integers(-1, 3)  # OpenCV's codes for both, vertical and horizontal; then neither.
    return image.copy() if axis == 2 else cv2.flip(image, int(axis))


def gaussian_blur(image: np.ndarray, sigma: float) -> np.ndarray:
    """With imgaug's window for that σ, in pixels."""
    side = int(max(3.3 * sigma, 5)) | 1
    return cv2.GaussianBlur(image, (side, side), sigma) if sigma > 1e-3 else image


def mean_blur(image: np.ndarray, side: int) -> np.ndarray:
    """The mean of the square of that side about each pixel."""
    return cv2.blur(image, (side, side))


def median_blur(image: np.ndarray, side: int) -> np.ndarray:
    """The median of the square about each pixel. An even side is raised by one."""
    side |= 1
    if side <= 5:  # From 7, OpenCV leaves its sorting networks and is ten times slower.
        return cv2.medianBlur(image, side)
    reach = side // 2
    padded = cv2.copyMakeBorder(image, reach, reach, reach, reach, cv2.BORDER_REPLICATE)
    return _median(padded.reshape(len(padded), -1), (0,) * side).reshape(image.shape)


@kernel
def _median(padded: np.ndarray, window: tuple[int, ...]) -> np.ndarray:
    """Find each median bit by bit, by counting the values below a guess, on whole rows at once.

    Only the length of `window` matters: it makes the side a constant, so that the loop unrolls.
    """
    side = len(window)
    medians = np.zeros((padded.shape[0] - side + 1, padded.shape[1] - 3 * (side - 1)), np.uint8)
    below = np.empty(medians.shape[1], np.uint8)
    half = np.uint8(side * side // 2)
    for y in range(len(medians)):
        median = medians[y]
        for shift in range(7, -1, -1):
            bit = np.uint8(1 << shift)
            below[:] = 0
            for line in range(y, y + side):
                row = padded[line]
                for x in range(median.size):
                    guess = np.uint8(median[x] | bit)
                    count = below[x]
                    for offset in range(len(window)):
                        count = np.uint8(count + np.uint8(row[x + 3 * offset] < guess))
                    below[x] = count
            for x in range(median.size):
                median[x] |= bit if below[x] <= half else np.uint8(0)
    return medians


def add_noise(
    image: np.ndarray, sigma: float, per_channel: bool, rng: np.random.Generator
) -> np.ndarray:
    """Add Gaussian noise of `sigma` grey levels, to each channel apart or to all alike."""
    amounts = np.rint(_normal_quantiles() * np.float32(sigma)).astype(np.int16)
    return _add(read_only(image).ravel(), amounts, _draws(image, per_channel, rng)).reshape(
        image.shape
    )


def drop_out(
    image: np.ndarray, rate: float, per_channel: bool, rng: np.random.Generator
) -> np.ndarray:
    """Set each pixel, or each of its channels, to 0 with probability `rate`."""
    kept = (_draws(image, per_channel, rng) >= np.uint16(rate * 65536)).view(np.uint8)
    if per_channel:
        return image * kept.reshape(image.shape)
    return cv2.copyTo(image, kept.reshape(image.shape[:2]), np.zeros_like(image))


def _draws(image: np.ndarray, per_channel: bool, rng: np.random.Generator) -> np.ndarray:
    """16 uniform bits for each pixel or value. Raw bits cost a tenth of normal draws."""
    count = image.size if per_channel else image.size // 3
    return rng.bit_generator.random_raw(count // 4 + 1).view(np.uint16)[:count]


@cache
def _normal_quantiles() -> np.ndarray:
    return np.array([NormalDist().inv_cdf((i + 0.5) / 16384) for i in range(16384)], np.float32)


@kernel
def _add(values: np.ndarray, amounts: np.ndarray, draws: np.ndarray) -> np.ndarray:
    noise = np.empty(values.size, np.int16)
    if draws.size == values.size:
        for at in range(draws.size):
            noise[at] = amounts[draws[at] >> 2]
    else:
        for at in range(draws.size):
            noise[3 * at] = noise[3 * at + 1] = noise[3 * at + 2] = amounts[draws[at] >> 2]
    noisy = np.empty(values.size, np.uint8)
    for at in range(values.size):
        noisy[at] = min(max(np.int16(values[at] + noise[at]), np.int16(0)), np.int16(255))
    return noisy


def shift_hue_and_saturation(image: np.ndarray, amount: int) -> np.ndarray:
    """Add `amount`, on a scale of 255, to both. The hue wraps around."""
    hue = (_LEVELS + int(amount * 180 / 255)) % 180
    table = np.dstack([hue, np.clip(_LEVELS + amount, 0, 255), _LEVELS]).astype(np.uint8)
    hsv = cv2.cvtColor(image, cv2.COLOR_RGB2HSV)
    return cv2.cvtColor(cv2.LUT(hsv, table, hsv), cv2.COLOR_HSV2RGB, hsv)


def scale_contrast(image: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """127 + gain * (value - 127), with one gain or one for each channel."""
    table = 127 + gains.astype(np.float32) * (_LEVELS[None, :, None] - 127).astype(np.float32)
    return cv2.LUT(image, np.clip(table, 0, 255).astype(np.uint8))


def _blur(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    kind = rng.integers(3)
    if kind == 0:
        return gaussian_blur(image, rng.uniform(0, 3))
    if kind == 1:
        return mean_blur(image, int(rng.integers(2, 8)))
    return median_blur(image, int(rng.integers(3, 12)))


_STEPS = (
    _blur,
    lambda image, rng: add_noise(image, rng.uniform(0, 12.75), rng.random() < 0.5, rng),
    lambda image, rng: drop_out(image, rng.uniform(0.01, 0.1), rng.random() < 0.5, rng),
    lambda image, rng: shift_hue_and_saturation(image, int(rng.integers(-20, 21))),
    lambda image, rng: scale_contrast(image, rng.uniform(0.5, 2, 3 if rng.random() < 0.5 else 1)),
)
