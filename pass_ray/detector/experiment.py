"""The classifiers of every condition, and the detector, fitted on one set of training rows."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from pass_ray.data.feature_store import View
from pass_ray.detector.arrays import Classifier
from pass_ray.detector.model import screening_name, view_name
from pass_ray.detector.selection import (
    PCA_RANKS,
    Calibration,
    ChosenSvm,
    TrainingRows,
    calibrate,
    choose_mapping,
    choose_svm,
    sample_by_class,
)
from pass_ray.evaluation.held_out import HeldOutScores
from pass_ray.models.affine import Affine, fit_projection

CONDITIONS = (
    *("hr", "lr", "pls", "bm3d", "bm3d+pls"),
    *("lr-retrained", "pls-retrained", "bm3d-retrained"),
)
MOST_TRAINING_ROWS = 40_000
ReadFeatures = Callable[[View, np.ndarray], np.ndarray]
"""The (N, D) features of one view, for N row positions in rising order."""


class Condition(NamedTuple):
    """A classifier, and the view that it is given."""

    view: View
    classifier: Classifier


class _Subspace(NamedTuple):
    projection: Affine
    points: np.ndarray
    """The training rows, projected."""


class _Calibrated(NamedTuple):
    classifier: Classifier
    calibration: Calibration


class TransferExperiment:
    """Fits on a bounded sample of the rows that the mask `training` marks, and sees no others.

    `rows` have a `group` and a `target`, which is -1 if unlabelled. Those rows serve PCA and PLS.
    """

    def __init__(
        self, rows: pd.DataFrame, training: np.ndarray, read: ReadFeatures, classes: int
    ) -> None:
        targets = rows["target"].to_numpy()
        self._positions = np.flatnonzero(training)
        self._positions = self._positions[sample_by_class(targets[training], MOST_TRAINING_ROWS)]
        groups = rows["group"].iloc[self._positions].to_numpy(str)
        self.training = TrainingRows.of(targets[self._positions].astype(int), groups, classes)
        self._read = read
        # A pair of scales uses three views, and the next pair shares most of them.
        self._subspace = lru_cache(4)(self._fit_subspace)
        self._svm = cache(self._fit_svm)

    def pca_rank(self, view: View) -> int:
        return self._subspace(view).points.shape[1]

    def conditions(self, high: View, low: View) -> dict[str, Condition]:
        """Each of CONDITIONS. Without noise, those that denoise equal those that do not."""
        denoised = low._replace(denoised=low.sigma > 0)
        own = self._trained_on(high).classifier
        mapped = {view: self._mapped(view, high).classifier for view in {low, denoised}}
        return {
            "hr": Condition(high, own),
            "lr": Condition(low, own),
            "pls": Condition(low, mapped[low]),
            "bm3d": Condition(denoised, own),
            "bm3d+pls": Condition(denoised, mapped[denoised]),
            "lr-retrained": Condition(low, self._trained_on(low).classifier),
            "pls-retrained": Condition(low, self._retrained(low, mapped[low].mapping)),
            "bm3d-retrained": Condition(denoised, self._trained_on(denoised).classifier),
        }

    def detector(self, views: Sequence[View]) -> tuple[dict[str, np.ndarray], HeldOutScores | None]:
        """A detector's tensors, and its scores on inner folds if there are any.

        It is the condition `hr` for the first of `views`, and `bm3d+pls` for each of the others.
        """
        fits = {view: self._mapped(view, views[0]) for view in views}
        _, positions, probabilities = fits[views[0]].calibration
        targets = self.training.targets[positions]
        detected = probabilities.argmax(1) == targets
        tensors: dict[str, np.ndarray] = {}
        for view, (classifier, calibration) in fits.items():
            tensors |= classifier.tensors(view_name(view))
            for target in range(self.training.classes):
                found = calibration.probabilities[detected & (targets == target), target]
                tensors[screening_name(view, target)] = np.sort(found)
        tensors = {name: np.ascontiguousarray(value, np.float32) for name, value in tensors.items()}
        if not len(positions):
            return tensors, None
        return tensors, HeldOutScores.of(targets, self.training.groups[positions], probabilities)

    def _fit_subspace(self, view: View) -> _Subspace:
        features = self._read(view, self._positions)
        projection = fit_projection(features, max(PCA_RANKS))
        return _Subspace(projection, projection(features))

    def _fit_svm(self, view: View) -> ChosenSvm:
        return choose_svm(self._subspace(view).points, self.training)

    def _calibrated(
        self, mapping: Affine, chosen: ChosenSvm, points_by_fold: Sequence[np.ndarray]
    ) -> _Calibrated:
        calibration = calibrate(self.training, chosen.by_fold, points_by_fold)
        return _Calibrated(Classifier(mapping, chosen.svm, calibration.affine), calibration)

    def _trained_on(self, view: View) -> _Calibrated:
        projection, points = self._subspace(view)
        return self._calibrated(projection, self._svm(view), [points] * len(self.training.folds))

    def _mapped(self, low: View, high: View) -> _Calibrated:
        """The SVM of `high`, given `low` through PLS, with an operating point for that view."""
        if low == high:
            return self._trained_on(high)
        chosen = self._svm(high)
        projection, points = self._subspace(low)
        wanted = self._subspace(high).points[:, : chosen.svm.rank]
        mapping, by_fold = choose_mapping(points, wanted, self.training)
        points_by_fold = [fold_mapping(points) for fold_mapping in by_fold]
        return self._calibrated(projection.then(mapping), chosen, points_by_fold)

    def _retrained(self, view: View, mapping: Affine) -> Classifier:
        """A new SVM on the features of `view`, after `mapping`."""
        points = mapping(self._read(view, self._positions))
        chosen = choose_svm(points, self.training, [points.shape[1]])
        return self._calibrated(mapping, chosen, [points] * len(self.training.folds)).classifier
