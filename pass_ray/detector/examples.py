"""Pictures of what the detector sees at each scale and noise level."""

import numpy as np
import pandas as pd

from pass_ray.data.feature_store import View
from pass_ray.data.patches import read_scales, scaled
from pass_ray.io.images import resize
from pass_ray.models.extractors import FeatureExtractor
from pass_ray.models.model_config import DetectorConfig
from pass_ray.reports.html import image_uri

_WIDEST = 320  # Twice a figure's width on the page.


def example_pictures(rows: pd.DataFrame, config: DetectorConfig, seed: int) -> list[dict[str, str]]:
    """For one patch of each of two classes: its clean, noisy and denoised pictures by caption."""
    scales = sorted({view.downsample for view in config.views})[:2]
    sigmas = sorted({view.sigma for view in config.views if view.sigma})
    chosen = rows[rows["label"] != ""].groupby("label").head(1).head(2)
    chosen, images, _ = read_scales(chosen, config.size, scales)
    extractor = FeatureExtractor(config.descriptor, {})
    examples = []
    for index, (name, label) in enumerate(zip(chosen["id"], chosen["label"], strict=True)):
        clean = {scale: extractor.pixels(images[scale][index]) for scale in scales}
        shown = {f"{label}, downsample {scale}": pixels for scale, pixels in clean.items()}
        for sigma in sorted({*sigmas[:1], *sigmas[-1:]}):
            noisy = extractor.noisy(clean[scales[-1]], View(scales[-1], sigma), seed, name)
            shown[f"σ = {sigma:g}"] = noisy
            shown[f"σ = {sigma:g}, denoised"] = extractor.denoised(noisy, sigma)
        examples.append({caption: _picture(pixels) for caption, pixels in shown.items()})
    return examples


def _picture(pixels: np.ndarray) -> str:
    image = np.rint(255 * pixels.clip(0, 1)).astype(np.uint8)
    shrink = -(-image.shape[1] // _WIDEST)
    return image_uri(resize(image, scaled((image.shape[1], image.shape[0]), shrink)))
