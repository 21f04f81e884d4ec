"""Normalising and varying stain, for slides and scanners unseen in training."""

import cv2
import numpy as np

from pass_ray.kernels.arrays import as_rgb
from pass_ray.kernels.augment import gaussian_blur, random_flips
from pass_ray.kernels.jit import kernel

# Optical densities of haematoxylin and eosin (Ruifrok and Johnston, 2001), and what they leave.
_HAEMATOXYLIN = np.array([0.65, 0.70, 0.29])
_EOSIN = np.array([0.07, 0.99, 0.11])
_RESIDUAL = np.cross(_HAEMATOXYLIN, _EOSIN)
_STAINS = np.stack(
    [stain / np.linalg.norm(stain) for stain in (_HAEMATOXYLIN, _EOSIN, _RESIDUAL)], 1
)
_UNMIX = np.linalg.inv(_STAINS)
_LOG_TRANSMISSION = np.log((np.arange(256, dtype=np.float32) + 1) / 256)
_GAIN = 0.4  # The most that a stain's density is scaled by, as a natural log.
_OFFSET = 0.05  # The most that is added to it.
_BLUR = 1 / 128  # The largest σ of the blur, as a fraction of the image's side.
_LAB_MEAN = np.array([150, 150, 110])  # Typical H&E, in 8 bits.
_LAB_STD = np.array([35, 8, 6])
_FLAT = 3  # Added to each std, so that a blank patch's noise is not stretched into tissue.
_LEVELS = np.arange(256)
_SAMPLED_ROWS = 128  # Enough for a mean and std.
_ENOUGH_TISSUE = (0.02, 0.5)  # Fractions of the patch at which normalising starts, and is whole.
_ENOUGH_TEXTURE = (3, 8)  # The same for the std of lightness. Tinted glass has only noise.
# Glass is light and has no colour. In 8-bit CIELAB, a pixel is wholly tissue 25 levels below this
# lightness, or 7 levels beyond this distance from grey.
_GLASS_LIGHTNESS = 205
_PER_DARKER_LEVEL = 10
_GLASS_COLOUR = 5
_PER_COLOURED_LEVEL = 36


def normalise_whole_patch(image: np.ndarray) -> np.ndarray:
    """Give a patch, glass and all, a fixed mean and std in CIELAB, as format 1's models expect."""
    lab = cv2.cvtColor(image, cv2.COLOR_RGB2Lab)
    mean, std = (found.ravel() for found in cv2.meanStdDev(lab))
    table = (np.arange(256)[None, :, None] - mean) / (std + _FLAT) * _LAB_STD + _LAB_MEAN
    return cv2.cvtColor(cv2.LUT(lab, table.clip(0, 255).astype(np.uint8)), cv2.COLOR_Lab2RGB)


def normalise_tissue(image: np.ndarray) -> np.ndarray:
    """Give a patch's tissue a fixed mean and std in CIELAB (Reinhard et al., 2001).

    Glass counts for nothing and is left as it is, and faint pixels change only in part, so that no
    edge appears. A patch with little tissue, or with no texture, changes less or not at all.

    Args:
        image: (H, W, 3) uint8 RGB.

    Returns:
        A new array of the same shape and dtype.
    """
    image = as_rgb(image)
    lab = cv2.cvtColor(image, cv2.COLOR_RGB2Lab)
    weights = _tissue_weights(lab.ravel())
    mask = (weights.reshape(lab.shape[:2]) > 127).view(np.uint8)
    rows = slice(None, None, max(1, len(lab) // _SAMPLED_ROWS))
    mean, std = (found.ravel() for found in cv2.meanStdDev(lab[rows], mask=mask[rows]))
    fraction = cv2.countNonZero(mask) / mask.size
    strength = _ramp(fraction, *_ENOUGH_TISSUE) * _ramp(std[0], *_ENOUGH_TEXTURE)
    if not strength:
        return image.copy()
    levels = _LEVELS[None, :, None]
    target = (levels - mean) / (std + _FLAT) * _LAB_STD + _LAB_MEAN
    table = np.rint(levels + strength * (target - levels)).clip(0, 255).astype(np.uint8)
    changed = cv2.cvtColor(cv2.LUT(lab, table, lab), cv2.COLOR_Lab2RGB)
    return _blend(changed.ravel(), image.ravel(), weights).reshape(image.shape)


def _ramp(value: float, start: float, end: float) -> float:
    """0 up to `start`, rising to 1 from `end` on."""
    return min(max((value - start) / (end - start), 0), 1)


@kernel
def _tissue_weights(lab: np.ndarray) -> np.ndarray:
    """From 0 for glass to 255 for tissue. The casts keep the sums narrow, so they vectorise."""
    weights = np.empty(lab.size // 3, np.uint8)
    for at in range(weights.size):
        red = abs(np.int16(np.int16(lab[3 * at + 1]) - 128))
        yellow = abs(np.int16(np.int16(lab[3 * at + 2]) - 128))
        coloured = np.int16((max(red, yellow) - _GLASS_COLOUR) * _PER_COLOURED_LEVEL)
        dark = np.int16((_GLASS_LIGHTNESS - lab[3 * at]) * _PER_DARKER_LEVEL)
        weights[at] = min(max(coloured, dark, np.int16(0)), np.int16(255))
    return weights


@kernel
def _blend(changed: np.ndarray, original: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """`changed` where the weight is 255, and `original` where it is 0."""
    result = np.empty(changed.size, np.uint8)
    for at in range(weights.size):
        weight = np.uint16(weights[at])
        for channel in range(3):
            value = 3 * at + channel
            mixed = np.uint16(weight * changed[value] + np.uint16(255 - weight) * original[value])
            result[value] = np.uint16(mixed + 127) // np.uint16(255)
    return result


def restain(image: np.ndarray, gains: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Scale and shift the density of each of the three stains (Tellez et al., 2018)."""
    mixing = np.column_stack([_STAINS * gains @ _UNMIX, -_STAINS @ offsets])
    light = cv2.exp(cv2.transform(cv2.LUT(image, _LOG_TRANSMISSION), mixing))
    return cv2.convertScaleAbs(np.maximum(light, 1 / 256, out=light), alpha=256, beta=-1)


def vary_stain_and_focus(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Any flip or quarter turn, another staining, and at times a blur scaled to the image."""
    if image.shape[0] == image.shape[1] and rng.random() < 0.5:
        image = cv2.transpose(image)
    image = random_flips(image, rng)
    image = restain(image, np.exp(rng.uniform(-_GAIN, _GAIN, 3)), rng.uniform(-_OFFSET, _OFFSET, 3))
    return gaussian_blur(image, rng.uniform(0, _BLUR * len(image))) if rng.random() < 0.5 else image
