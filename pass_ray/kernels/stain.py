"""Normalising and varying stain, for slides and scanners unseen in training."""

import cv2
import numpy as np

from pass_ray.kernels.augment import gaussian_blur, random_flips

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


def normalise_whole_patch(image: np.ndarray) -> np.ndarray:
    """Give a patch, glass and all, a fixed mean and std in CIELAB, as format 1's models expect."""
    lab = cv2.cvtColor(image, cv2.COLOR_RGB2Lab)
    mean, std = (found.ravel() for found in cv2.meanStdDev(lab))
    table = (np.arange(256)[None, :, None] - mean) / (std + _FLAT) * _LAB_STD + _LAB_MEAN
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
