"""A saved detector: one high-resolution SVM, and a mapping into it from each scale and σ."""

from collections.abc import Sequence

import numpy as np
import safetensors.numpy
from numpy.typing import ArrayLike
from scipy.special import softmax

from pass_ray.data.feature_store import View
from pass_ray.data.patches import scaled
from pass_ray.detector.arrays import Affine, RbfSvm
from pass_ray.io.images import resize
from pass_ray.messages import require
from pass_ray.models.extractors import FeatureExtractor
from pass_ray.models.model_config import DetectorConfig

ENCODER = "encoder/"


def view_name(view: View) -> str:
    return f"downsample{view.downsample}-sigma{view.sigma:g}"


def fitted_view(config: DetectorConfig, downsample: int | None, sigma: float) -> View:
    """The view that a detector has for this scale and noise, or a refusal that lists its own."""
    views = config.views
    wanted = View(downsample or views[0].downsample, sigma, sigma > 0)
    fitted = ", ".join(f"({view.downsample}, {view.sigma:g})" for view in views)
    require(
        wanted in views, f"This detector was fitted only for these (downsample, sigma): {fitted}."
    )
    return wanted


class Detector:
    """`predict` gives a calibrated probability for each of `classes`."""

    def __init__(
        self, config: DetectorConfig, tensors: dict[str, np.ndarray], device: str = "cpu"
    ) -> None:
        self.config = config
        self.classes = list(config.classes)
        self.size = config.size
        self._tensors = tensors
        encoder = {
            name.removeprefix(ENCODER): tensors[name]
            for name in tensors
            if name.startswith(ENCODER)
        }
        self._describe = FeatureExtractor(config.descriptor, encoder, device)
        self._svm = RbfSvm.load(tensors, "svm")

    @classmethod
    def from_saved(cls, config: DetectorConfig, weights: bytes, device: str) -> "Detector":
        return cls(config, safetensors.numpy.load(weights), device)

    def predict(
        self, images: Sequence[ArrayLike], downsample: int | None = None, sigma: float = 0.0
    ) -> np.ndarray:
        """(N, classes) probabilities for N grey or RGB patches: uint8, or floats from 0 to 1.

        Each patch shows the model's whole field, and is resized to `downsample` times less than its
        full size. `sigma` is the noise that they have, which is removed first.
        """
        view = fitted_view(self.config, downsample, sigma)
        size = scaled(self.size, view.downsample)
        found = [np.empty((0, len(self.classes)), np.float32)]
        for start in range(0, len(images), 256):
            batch = [resize(np.asarray(image), size) for image in images[start : start + 256]]
            features = self._describe(list(map(self._describe.pixels, batch)), view)
            found.append(self.from_features(self._describe.for_learning(features), view))
        return np.concatenate(found)

    def from_features(self, features: np.ndarray, view: View) -> np.ndarray:
        mapping, calibration = (
            Affine.load(self._tensors, f"{view_name(view)}/{part}")
            for part in ("mapping", "calibration")
        )
        return softmax(calibration(self._svm(mapping(features))), axis=1)

    def screening_threshold(self, view: View, positive: int, sensitivity: float) -> float:
        """The probability at `view` that this share of held-out true finds reach."""
        passed = self._tensors[f"{view_name(view)}/finds/{positive}"]
        require(
            len(passed), "The detector found no held-out patch of this class, so it can't screen."
        )
        return (
            float(np.quantile(passed, 1 - sensitivity, method="lower")) if sensitivity < 1 else 0.0
        )
