"""Normalising and varying stain, for slides and scanners unseen in training."""

import cv2
import numpy as np

from pass_ray.kernels.augment import gaussian_blur, random_flips

# Optical densities of haematoxylin and eosin (Ruifrok and Johnston, 2001), and what they leave.
_HAEMATOXYLIN, _EOSIN = np.array([0.65, 0.70, 0.29]), np.array([0.07, 0.99, 0.11])
_RESIDUAL = np.cross(_HAEMATOXYLIN, _EOSIN)
_STAINS = np.stack(
    [stain / np.linalg.norm(stain) for stain in (_HAEMATOXYLIN, _EOSIN, _RESIDUAL)], 1
)
_UNMIX = np.linalg.inv(_STAINS)
_LOG_TRANSMISSION = np.log((np.arange(256, dtype=np.float32) + 1) / 256)
_GAIN, _OFFSET, _BLUR = 0.4, 0.05, 1 / 128
_LAB_MEAN, _LAB_SPREAD = np.array([150, 150, 110]), np.array([35, 8, 6])  # Typical H&E, in 8 bits.
_FLAT = 3  # Added to each spread, so that a blank patch's noise is not stretched into tissue.


def normalise_stain(image: np.ndarray) -> np.ndarray:
    """Give a patch a fixed mean and spread in CIELAB (Reinhard et al., 2001)."""
    lab = cv2.cvtColor(image, cv2.COLOR_RGB2Lab)
    mean, spread = (found.ravel() for found in cv2.meanStdDev(lab))
    table = (np.arange(256)[None, :, None] - mean) / (spread + _FLAT) * _LAB_SPREAD + _LAB_MEAN
    return cv2.cvtColor(cv2.LUT(lab, table.clip(0, 255).astype(np.uint8)), cv2.COLOR_Lab2RGB)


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
