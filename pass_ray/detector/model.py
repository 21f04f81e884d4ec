"""A saved detector: one high-resolution SVM, and a mapping into it from each scale and σ."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from pass_ray.data.feature_store import View
from pass_ray.data.patches import scaled
from pass_ray.detector.arrays import Classifier
from pass_ray.io.images import Size, resize
from pass_ray.messages import require
from pass_ray.models.feature_model import IMAGES_AT_ONCE, FeatureModel
from pass_ray.models.model_config import DetectorConfig

_MOST_ENLARGEMENT = 1.05  # Enlarging by more blurs the texture that a view was fitted on.


def view_name(view: View) -> str:
    """The prefix of a view's tensors."""
    return f"downsample{view.downsample}-sigma{view.sigma:g}"


def screening_name(view: View, target: int) -> str:
    """The tensor of probabilities at `view` for held-out rows that the finest view detects."""
    return f"{view_name(view)}/finds/{target}"


def fitted_view(config: DetectorConfig, downsample: int | None, sigma: float) -> View:
    """The detector's view for this scale (by default its finest) and noise.

    Raises:
        InputError: If it has none. The message lists those that it has.
    """
    views = config.views
    wanted = View(downsample or views[0].downsample, sigma, sigma > 0)
    fitted = ", ".join(f"({view.downsample}, {view.sigma:g})" for view in views)
    require(
        wanted in views, f"This detector was fitted only for these (downsample, sigma): {fitted}."
    )
    return wanted


def view_for_size(config: DetectorConfig, size: Size, sigma: float = 0.0) -> View:
    """The finest view that images of `size` have the pixels for, or else the coarsest.

    Raises:
        InputError: If the detector was not fitted for `sigma`.
    """
    downsamples = sorted({view.downsample for view in config.views})
    for downsample in downsamples:
        full = np.array(scaled(config.size, downsample))
        if config.native_size is None:
            # Format 1 may have enlarged its training files, so only a view's own size is a sign.
            if np.allclose(size, full, rtol=_MOST_ENLARGEMENT - 1):
                return fitted_view(config, downsample, sigma)
        # Training patches that were themselves enlarged had no more detail than their files.
        elif (np.minimum(full, config.native_size) <= _MOST_ENLARGEMENT * np.array(size)).all():
            return fitted_view(config, downsample, sigma)
    return fitted_view(config, downsamples[-1] if config.native_size else None, sigma)


class Detector(FeatureModel[DetectorConfig]):
    """Gives a probability for each of `classes`, as if all were equally common."""

    def choose_precision(self) -> str:
        """The precision that the encoder would run in, for all of its views."""
        return self._extractor.choose_precision(self.config.views)

    def predict(
        self, images: Sequence[ArrayLike], downsample: int | None = None, sigma: float = 0.0
    ) -> np.ndarray:
        """Classify patches that each show the model's whole field.

        Args:
            images: N grey or RGB patches: uint8, or floats from 0 to 1. Each is resized once.
            downsample: The scale to classify at. By default, for each patch, the finest that it
                has the pixels for.
            sigma: The noise that the patches have, which is removed first.

        Returns:
            (N, classes) float32 probabilities. The likeliest class is the call.

        Raises:
            InputError: If the detector was not fitted for this scale and noise.
        """
        given = fitted_view(self.config, downsample, sigma)
        probabilities = np.empty((len(images), len(self.classes)), np.float32)
        for start in range(0, len(images), IMAGES_AT_ONCE):
            by_size: dict[Size, dict[int, np.ndarray]] = defaultdict(dict)
            for index, image in enumerate(images[start : start + IMAGES_AT_ONCE], start):
                pixels = np.asarray(image)
                by_size[pixels.shape[1], pixels.shape[0]][index] = pixels
            for size, batch in by_size.items():
                view = given if downsample else view_for_size(self.config, size, sigma)
                probabilities[list(batch)] = self._predict_at(list(batch.values()), view)
        return probabilities

    def from_features(self, features: np.ndarray, view: View) -> np.ndarray:
        """Probabilities for features that have been through `FeatureExtractor.for_learning`."""
        return Classifier.load(self._tensors, view_name(view))(features)

    def screening_threshold(self, view: View, positive: int, sensitivity: float) -> float:
        """The probability at `view` that this fraction of held-out true detections reach.

        Raises:
            InputError: If no held-out patch of the class `positive` was detected.
        """
        reached = self._tensors[screening_name(view, positive)]
        require(
            len(reached), "The detector found no held-out patch of this class, so it can't screen."
        )
        if sensitivity >= 1:
            return 0.0
        return float(np.quantile(reached, 1 - sensitivity, method="lower"))

    def _predict_at(self, images: Sequence[np.ndarray], view: View) -> np.ndarray:
        size = scaled(self.size, view.downsample)
        features = self._extractor.encode([resize(image, size) for image in images], view)
        return self.from_features(self._extractor.for_learning(features), view)
