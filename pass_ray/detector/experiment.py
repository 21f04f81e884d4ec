"""The low-resolution study on one split of the rows. Every fit sees training rows alone."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from pass_ray.data.feature_store import View
from pass_ray.detector.arrays import Affine, RbfSvm
from pass_ray.detector.estimators import (
    EXACT_SVM_ROWS,
    PCA_RANKS,
    Choice,
    choose,
    fit_calibration,
    fit_mapping,
    fit_projection,
    fit_svm,
    folds,
    some_of,
)
from pass_ray.detector.model import view_name
from pass_ray.evaluation.intervals import Blocks, standard_errors
from pass_ray.evaluation.metrics import Scorer
from pass_ray.evaluation.splits import draw_held_out, has_groups
from pass_ray.io.names import TRAIN, VALIDATION, in_split_order
from pass_ray.kernels.seeds import generator

CONDITIONS = ("hr", "lr", "pls", "bm3d", "bm3d+pls", "lr-retrained", "pls-retrained")
SCORES = ("accuracy", "auc", "sensitivity", "specificity")
_CALIBRATION_ROWS = 20_000


def has_own_splits(rows: pd.DataFrame) -> bool:
    return bool((rows["split"][rows["label"] != ""] != TRAIN).any())


def split_for(rows: pd.DataFrame, seed: int, repeat: int) -> pd.Series:
    """Each row's split in one repeat: DATA's own, or else 2:1. "" marks a row left out."""
    splits, labelled = rows["split"], rows[rows["label"] != ""]
    if not has_own_splits(rows):
        held = labelled[draw_held_out(labelled, 1 / 3, generator(seed, "split", repeat))]
        chosen = rows.index.isin(held.index)
        if has_groups(labelled):  # A held-out slide's unlabelled rows go with it.
            chosen |= rows["group"].isin(set(held["group"]) - {""})
        splits = splits.mask(chosen, "test")
    twins = (splits == TRAIN) & rows["digest"].isin(rows["digest"][splits != TRAIN])
    return splits.mask(twins, "")


class Study:
    """`rows` have a `target` (-1 if unlabelled) and a `group`; `load` gives a view's features."""

    def __init__(
        self,
        rows: pd.DataFrame,
        splits: pd.Series,
        load: Callable[[View], np.ndarray],
        classes: int,
        positive: int | None,
    ) -> None:
        self._classes, self._positive = classes, positive
        self._load, self._bootstrap = load, has_own_splits(rows)
        self._targets, self._names = rows["target"].to_numpy(), rows["group"].to_numpy()
        self._groups = rows["group"].factorize()[0]
        self._pairs = np.flatnonzero(splits == TRAIN)  # PLS needs no labels.
        self._train = self._pairs[self._targets[self._pairs] >= 0]
        self._exact = len(self._train) <= EXACT_SVM_ROWS
        scored = in_split_order(set(splits[self._targets >= 0]) - {TRAIN, ""})
        scored = [split for split in scored if split != VALIDATION] or scored
        self.tests = {
            split: np.flatnonzero((splits == split) & (self._targets >= 0)) for split in scored
        }
        self._subspace = lru_cache(8)(self._fit_subspace)
        self._own = cache(self._fit_own)

    def _fit_subspace(self, view: View) -> tuple[Affine, np.ndarray]:
        features = self._load(view)
        projection = fit_projection(features[self._pairs[some_of(len(self._pairs), 50_000)]])
        return projection, projection(features)

    def _fit(self, points: np.ndarray, ranks: tuple[int, ...]) -> tuple[Choice, RbfSvm]:
        points, targets = points[self._train], self._targets[self._train]
        choice = choose(points, targets, self._groups[self._train], self._classes, ranks)
        return choice, fit_svm(points, targets, self._classes, choice, self._exact)

    def _fit_own(self, view: View) -> tuple[Choice, RbfSvm]:
        """The classifier that is trained on this view."""
        return self._fit(self._subspace(view)[1], PCA_RANKS)

    def _mapping(self, low: View, high: View, pairs: np.ndarray) -> Affine:
        """From the subspace of `low` to the columns that the classifier of `high` uses."""
        source, rank = self._subspace(low)[1], self._own(high)[0].rank
        if low == high:
            return Affine(
                np.eye(source.shape[1], rank, dtype=np.float32), np.zeros(rank, np.float32)
            )
        return fit_mapping(
            source[pairs], self._subspace(high)[1][pairs, :rank], self._groups[pairs]
        )

    def results(self, high: View, low: View) -> Iterator[dict[str, Any]]:
        """A row for each condition and test split."""
        (projection, clean), (choice, svm) = self._subspace(high), self._own(high)
        denoised = low._replace(denoised=low.sigma > 0)
        views = dict.fromkeys((low, denoised))
        direct = {view: projection(self._load(view)) for view in views}
        mapped = {
            view: self._mapping(view, high, self._pairs)(self._subspace(view)[1]) for view in views
        }
        trials = (
            (svm, clean),
            (svm, direct[low]),
            (svm, mapped[low]),
            (svm, direct[denoised]),
            (svm, mapped[denoised]),
            (self._own(low)[1], self._subspace(low)[1]),
            (self._fit(mapped[low], (choice.rank,))[1], mapped[low]),
        )
        at = {"hr": high.downsample, "lr": low.downsample, "sigma": low.sigma}
        for condition, (machine, points) in zip(CONDITIONS, trials, strict=True):
            for split, rows in self.tests.items():
                scores = self._scores(rows, machine(points[rows]))
                yield {
                    **at,
                    "condition": condition,
                    "split": split,
                    **scores,
                    "pca_rank": clean.shape[1],
                }

    def _scores(self, rows: np.ndarray, decisions: np.ndarray) -> dict[str, float]:
        scorer = Scorer(self._targets[rows], softmax(decisions.astype(float), axis=1))
        scores = scorer.detection(self._positive)
        if self._bootstrap:
            errors = standard_errors(
                lambda weights: scorer.detection(self._positive, weights),
                Blocks.of(self._names[rows]),
            )
            scores |= {f"{name}_sd": float(error) for name, error in errors.items()}
        return scores

    def detector(self, views: Sequence[View]) -> dict[str, np.ndarray]:
        """The tensors of a detector for the first view, with a mapping from each of `views`.

        Calibration and screening thresholds come from training rows, each predicted by a fold's
        mapping and SVM that never saw it. Test rows play no part.
        """
        high = views[0]
        (choice, svm), clean = self._own(high), self._subspace(high)[1]
        rows = self._train[some_of(len(self._train), _CALIBRATION_ROWS)]
        rows = np.union1d(
            rows, self._train[np.unique(self._targets[self._train], return_index=True)[1]]
        )
        targets, tensors = self._targets[rows], svm.tensors("svm")
        inner_folds = [
            (
                rows[inner],
                held,
                fit_svm(clean[rows[inner]], targets[inner], self._classes, choice, self._exact),
            )
            for inner, held in folds(targets, self._groups[rows])
        ]
        for view in views:
            (projection, points), name = self._subspace(view), view_name(view)
            decisions = np.empty((len(rows), self._classes), np.float32)
            for inner, held, machine in inner_folds:
                decisions[held] = machine(self._mapping(view, high, inner)(points[rows[held]]))
            calibration = fit_calibration(decisions, targets)
            probabilities = softmax(calibration(decisions), axis=1)
            if view == high:
                found = probabilities.argmax(1) == targets
            tensors |= projection.then(self._mapping(view, high, self._pairs)).tensors(
                f"{name}/mapping"
            )
            tensors |= calibration.tensors(f"{name}/calibration")
            for target in range(self._classes):
                tensors[f"{name}/finds/{target}"] = np.sort(
                    probabilities[found & (targets == target), target]
                )
        return {name: np.ascontiguousarray(value, np.float32) for name, value in tensors.items()}
