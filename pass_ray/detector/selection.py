"""Ranks, penalties and operating points, chosen on inner folds of the training rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from pass_ray.detector.arrays import RbfSvm
from pass_ray.detector.estimators import SvmSettings, fit_pls, fit_svm
from pass_ray.evaluation.operating_point import OperatingPoint
from pass_ray.evaluation.splits import inner_folds, split_units
from pass_ray.io.rows import capped
from pass_ray.kernels.seeds import generator
from pass_ray.models.affine import Affine

PCA_RANKS = (20, 60, 150)
EXACT_SVM_ROWS = 10_000
_PLS_RANKS = (20, 5, 10, 40, 60)  # The first of each list serves where there are no folds.
_PENALTIES = (1.0, 8.0)
_SEARCH_ROWS = 3000
_MARGIN_LOGITS = 2.0  # Before calibration, a row on the margin has about this logit.


def sample_by_class(targets: np.ndarray, most: int) -> np.ndarray:
    """The positions of at most `most` rows. Past that, each class has an equal allowance."""
    if len(targets) <= most:
        return np.arange(len(targets))
    allowance = max(1, most // len(np.unique(targets)))
    return np.flatnonzero(capped(pd.Series(targets), allowance, generator("sample")))


@dataclass(frozen=True)
class TrainingRows:
    """Each training row's class number (-1 if unlabelled) and group, and their inner folds."""

    targets: np.ndarray
    groups: np.ndarray
    classes: int
    folds: list[np.ndarray]
    """A mask of each fold's held-out rows. Groups are whole, so there may be no folds at all."""

    @classmethod
    def of(cls, targets: np.ndarray, groups: np.ndarray, classes: int) -> "TrainingRows":
        positions = np.arange(len(targets))
        units = split_units(pd.DataFrame({"id": positions.astype(str), "group": groups}))
        folds = [np.isin(positions, held) for _, held in inner_folds(targets + 1, units)]
        return cls(targets, groups, classes, folds).subset(positions)

    def subset(self, positions: np.ndarray) -> "TrainingRows":
        """Some of the rows, with those folds that still leave two classes to learn."""
        targets = self.targets[positions]
        folds = [held[positions] for held in self.folds]
        folds = [held for held in folds if len(set(targets[~held]) - {-1}) > 1]
        return TrainingRows(targets, self.groups[positions], self.classes, folds)

    @property
    def labelled(self) -> np.ndarray:
        return self.targets >= 0

    def fit_svm(
        self, points: np.ndarray, settings: SvmSettings, without: np.ndarray | None = None
    ) -> RbfSvm:
        """An SVM on the labelled rows, but for the mask `without`."""
        rows = self.labelled if without is None else self.labelled & ~without
        exact = self.labelled.sum() <= EXACT_SVM_ROWS
        return fit_svm(points[rows], self.targets[rows], self.classes, settings, bool(exact))


class Calibration(NamedTuple):
    """An operating point, and the probabilities that it gives to the held-out rows that set it."""

    affine: Affine
    positions: np.ndarray
    probabilities: np.ndarray


class ChosenSvm(NamedTuple):
    svm: RbfSvm
    by_fold: list[RbfSvm]
    """The same, fitted without each inner fold."""


class ChosenMapping(NamedTuple):
    mapping: Affine
    by_fold: list[Affine]


def calibrate(
    rows: TrainingRows, svms: Sequence[RbfSvm], points: Sequence[np.ndarray]
) -> Calibration:
    """From each fold's SVM, and all the rows' `points` as that fold computes them."""
    positions = [np.empty(0, np.int64)]
    scores = [np.empty((0, rows.classes), np.float32)]
    for held, svm, fold_points in zip(rows.folds, svms, points, strict=True):
        learned = np.unique(rows.targets[rows.labelled & ~held])
        positions.append(np.flatnonzero(held & np.isin(rows.targets, learned)))
        scores.append(svm(fold_points[positions[-1]]))
    checked = np.concatenate(positions)
    logits = np.concatenate(scores)
    # Two classes' scores mirror each other, so their difference already doubles the margin.
    scale = _MARGIN_LOGITS / 2 if rows.classes == 2 else _MARGIN_LOGITS
    point = OperatingPoint(scale, (0.0,) * rows.classes)
    point = point.refined(logits, rows.targets[checked], rows.groups[checked])
    affine = Affine(
        point.scale * np.eye(rows.classes, dtype=np.float32), np.array(point.offsets, np.float32)
    )
    return Calibration(affine, checked, point(logits))


def choose_svm(
    points: np.ndarray, rows: TrainingRows, ranks: Sequence[int] = PCA_RANKS
) -> ChosenSvm:
    """The SVM whose rank and penalty give the least class-balanced log loss on inner folds."""
    labelled = np.flatnonzero(rows.labelled)
    positions = labelled[sample_by_class(rows.targets[labelled], _SEARCH_ROWS)]
    sample = rows.subset(positions)
    sample_points = points[positions]
    fits = {
        settings: [sample.fit_svm(sample_points, settings, held) for held in sample.folds]
        for rank in sorted({min(rank, points.shape[1]) for rank in ranks})
        for settings in (SvmSettings(rank, penalty) for penalty in _PENALTIES)
    }

    def loss(settings: SvmSettings) -> float:
        found = calibrate(sample, fits[settings], [sample_points] * len(sample.folds))
        targets = sample.targets[found.positions]
        likelihoods = found.probabilities[np.arange(len(targets)), targets]
        return float(-np.sum(np.log(likelihoods + 1e-12) / np.bincount(targets)[targets]))

    best = min(fits, key=loss)
    by_fold = fits[best]
    if len(positions) < len(labelled):
        by_fold = [rows.fit_svm(points, best, held) for held in rows.folds]
    return ChosenSvm(rows.fit_svm(points, best), by_fold)


def choose_mapping(low: np.ndarray, high: np.ndarray, rows: TrainingRows) -> ChosenMapping:
    """PLS from `low` to `high`, at the rank that predicts inner folds best. It takes no labels."""
    fits = [fit_pls(low[~held], high[~held], _PLS_RANKS) for held in rows.folds]
    errors = np.zeros(len(_PLS_RANKS))
    for held, by_rank in zip(rows.folds, fits, strict=True):
        errors += [np.sum((mapping(low[held]) - high[held]) ** 2) for mapping in by_rank]
    best = int(errors.argmin())
    (mapping,) = fit_pls(low, high, [_PLS_RANKS[best]])
    return ChosenMapping(mapping, [by_rank[best] for by_rank in fits])
