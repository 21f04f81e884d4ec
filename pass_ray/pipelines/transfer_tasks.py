"""The tasks of `transfer` that follow its features: each repeat's scores, and the detector."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import combinations

import numpy as np
import pandas as pd
import safetensors.numpy

from pass_ray.data.feature_store import View, read_view
from pass_ray.data.predictions import PREDICTIONS_FILE, prediction_table, write_predictions
from pass_ray.detector.experiment import Study, has_own_splits, split_for
from pass_ray.detector.model import ENCODER, Detector
from pass_ray.detector.report import example_pictures
from pass_ray.evaluation.classes import positive_class
from pass_ray.io import storage
from pass_ray.models.extractors import FeatureExtractor
from pass_ray.models.model_config import DetectorConfig
from pass_ray.models.model_files import MODEL_FOLDER, write_model
from pass_ray.runs.shards import Shard
from pass_ray.settings import TransferSettings


def views_needed(settings: TransferSettings) -> list[View]:
    """The finest clean view comes first."""
    lows = {low for _, low in _scale_pairs(settings)}
    sigmas = sorted({0.0, *map(float, settings.sigma)})
    return [
        View(downsample, sigma, denoised)
        for downsample in sorted(settings.downsample)
        for sigma in sigmas
        for denoised in ((False, True) if sigma else (False,))
        if denoised or not sigma or downsample in lows
    ]


def _scale_pairs(settings: TransferSettings) -> list[tuple[int, int]]:
    """(HR, LR). With one scale, the study is of noise alone."""
    return list(combinations(sorted(settings.downsample), 2)) or [(settings.downsample[0],) * 2]


@dataclass
class Student:
    """Studies (repeat, LR view) or, given None, fits and saves the detector."""

    rows: pd.DataFrame
    config: DetectorConfig
    views: Sequence[View]
    settings: TransferSettings
    files: list[str]
    encoder_file: str | None
    out: str

    def tasks(self) -> list[tuple[int, View] | None]:
        repeats = 1 if has_own_splits(self.rows) else self.settings.repeats
        scales = sorted({low for _, low in _scale_pairs(self.settings)})
        views = [View(low, float(sigma)) for low in scales for sigma in self.settings.sigma]
        return [None, *((repeat, view) for repeat in range(repeats) for view in views)]

    def __call__(self, task: tuple[int, View] | None) -> Shard:
        if task is None:
            self._save_detector()
            examples = example_pictures(self.rows, self.config, self.views, self.settings.seed)
            return Shard(records=[{"examples": examples}])
        repeat, low = task
        highs = [
            View(high) for high, scale in _scale_pairs(self.settings) if scale == low.downsample
        ]
        found = [row for high in highs for row in self._study(repeat).results(high, low)]
        return Shard(records=[{"repeat": repeat, **row} for row in found])

    def _features(self, view: View) -> np.ndarray:
        """Read afresh each time, since keeping 200,000 rows would take a gigabyte a view."""
        features = read_view(self.files, view, len(self.rows))
        return FeatureExtractor(self.config.descriptor, {}).for_learning(features)

    @cached_property
    def _study(self) -> Callable[[int], Study]:
        @lru_cache(1)  # Tasks come repeat by repeat, and share its high-resolution fits.
        def study(repeat: int) -> Study:
            splits = split_for(self.rows, self.settings.seed, repeat)
            positive = positive_class(self.config.classes, self.config.positive)
            return Study(self.rows, splits, self._features, len(self.config.classes), positive)

        return study

    def _save_detector(self) -> None:
        study = self._study(0)
        views = self.config.views
        tensors = study.detector(views)
        tested = np.concatenate(list(study.tests.values()))
        probabilities = Detector(self.config, tensors).from_features(
            self._features(views[0])[tested], views[0]
        )
        rows = self.rows.assign(split=split_for(self.rows, self.settings.seed, 0)).iloc[tested]
        write_predictions(
            storage.join(self.out, PREDICTIONS_FILE),
            prediction_table(rows, probabilities, self.config.classes),
        )
        if self.encoder_file:
            encoder = safetensors.numpy.load(storage.read_bytes(self.encoder_file))
            tensors |= {ENCODER + name: value for name, value in encoder.items()}
        write_model(
            storage.join(self.out, MODEL_FOLDER), self.config, safetensors.numpy.save(tensors)
        )
