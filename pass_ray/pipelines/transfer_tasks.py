"""The tasks of `transfer` that follow its features: scoring, and saving the detector."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
import safetensors.numpy

from pass_ray.data.feature_store import View
from pass_ray.data.predictions import (
    FOLD_SCHEMA,
    PREDICTION_SCHEMA,
    PREDICTIONS_FILE,
    prediction_table,
    write_predictions,
)
from pass_ray.detector.examples import example_pictures
from pass_ray.detector.experiment import TransferExperiment
from pass_ray.detector.model import Detector
from pass_ray.detector.scores import in_batches, score_partition
from pass_ray.detector.split_plan import Partition, SplitPlan, held_out_rows, training_rows
from pass_ray.evaluation.classes import positive_class
from pass_ray.evaluation.metrics import evaluate_splits
from pass_ray.io import storage
from pass_ray.models.appearance import Appearance
from pass_ray.models.extractors import FeatureExtractor
from pass_ray.models.model_config import DetectorConfig, SeenGroups
from pass_ray.models.model_files import MODEL_FOLDER, read_model, write_model
from pass_ray.models.model_tensors import encoder_part
from pass_ray.pipelines.features_extraction import FeatureReader
from pass_ray.runs.shards import Shard
from pass_ray.settings import TransferSettings


@dataclass(frozen=True)
class TransferTask:
    """Score every condition for one low-resolution view, on one partition's held-out folds."""

    partition: Partition
    low: View


@dataclass(frozen=True)
class DetectorTask:
    """Save the detector, and its predictions for the held-out folds of `partition`."""

    partition: Partition
    refit: bool
    """Whether the saved detector learns from all rows, rather than being the one that is tested."""
    has_folds: bool
    sample: pd.DataFrame
    """Some training rows of the manifest, for the model's appearance and the page's examples."""


def scale_pairs(settings: TransferSettings) -> list[tuple[int, int]]:
    """(HR, LR) downsamples. With one scale, the experiment is on noise alone."""
    return list(combinations(sorted(settings.downsample), 2)) or [(settings.downsample[0],) * 2]


def views_needed(settings: TransferSettings) -> list[View]:
    """The finest clean view comes first."""
    lows = {low for _, low in scale_pairs(settings)}
    sigmas = sorted({0.0, *map(float, settings.sigma)})
    return [
        View(downsample, sigma, denoised)
        for downsample in sorted(settings.downsample)
        for sigma in sigmas
        for denoised in ((False, True) if sigma else (False,))
        if denoised or not sigma or downsample in lows
    ]


def transfer_tasks(plan: SplitPlan, settings: TransferSettings) -> list[TransferTask]:
    """Partition by partition, so that a worker can reuse its high-resolution fits."""
    scales = sorted({low for _, low in scale_pairs(settings)})
    return [
        TransferTask(partition, View(low, float(sigma)))
        for partition in plan.partitions
        for low in scales
        for sigma in settings.sigma
    ]


@dataclass
class TransferWorker:
    """Does either kind of task. `table_file` holds a SplitPlan's table."""

    table_file: str
    features: FeatureReader
    config: DetectorConfig
    settings: TransferSettings
    out: str

    def __call__(self, task: TransferTask | DetectorTask) -> Shard:
        return self._save_detector(task) if isinstance(task, DetectorTask) else self._score(task)

    @cached_property
    def _table(self) -> pd.DataFrame:
        with storage.open_file(self.table_file) as file:
            return pd.read_parquet(file)

    def _read(self, view: View, positions: np.ndarray) -> np.ndarray:
        extractor = FeatureExtractor(self.config.descriptor, {})
        return extractor.for_learning(self.features.read(view, self._table.iloc[positions]))

    def _experiment(self, training: np.ndarray) -> TransferExperiment:
        return TransferExperiment(self._table, training, self._read, len(self.config.classes))

    @cached_property
    def _experiments(self) -> Callable[[Partition], list[TransferExperiment]]:
        @lru_cache(1)
        def experiments(partition: Partition) -> list[TransferExperiment]:
            masks = (training_rows(self._table, partition, k) for k in range(partition.tested))
            return list(map(self._experiment, masks))

        return experiments

    def _score(self, task: TransferTask) -> Shard:
        positive = positive_class(self.config.classes, self.config.positive)
        experiments = self._experiments(task.partition)
        records: list[dict[str, Any]] = []
        for high, low in scale_pairs(self.settings):
            if low == task.low.downsample:
                views = (View(high), task.low)
                records += score_partition(
                    self._table, task.partition, experiments, self._read, views, positive
                )
        return Shard(records=records)

    def _save_detector(self, task: DetectorTask) -> Shard:
        experiments = self._experiments(task.partition)
        if task.refit:
            learned = np.ones(len(self._table), bool)
            final = self._experiment(learned)
            finest = self.config.views[:1]
            tested = [Detector(self.config, each.detector(finest)[0]) for each in experiments]
            self._write_model(final, learned, task.sample)
        else:
            (final,) = experiments
            tested = [
                self._write_model(final, training_rows(self._table, task.partition, 0), task.sample)
            ]
        summary = {
            "metrics": self._write_predictions(task, tested),
            "examples": example_pictures(task.sample, self.config, self.settings.seed),
            "inner_folds": min(len(each.training.folds) for each in (*experiments, final)),
        }
        return Shard(records=[summary])

    def _write_model(
        self, experiment: TransferExperiment, learned: np.ndarray, sample: pd.DataFrame
    ) -> Detector:
        """Save the experiment's detector, and return it as loaded from its files."""
        tensors, held_out = experiment.detector(self.config.views)
        tensors |= encoder_part(self.features.encoder_tensors())
        config = replace(
            self.config,
            seen=SeenGroups.of(self._table["group"][learned].unique()),
            held_out=held_out,
            appearance=Appearance.of(sample),
        )
        folder = storage.join(self.out, MODEL_FOLDER)
        write_model(folder, config, safetensors.numpy.save(tensors))
        saved = read_model(folder)
        assert isinstance(saved.config, DetectorConfig)
        return Detector.from_saved(saved.config, saved.weights, "cpu")

    def _write_predictions(self, task: DetectorTask, detectors: list[Detector]) -> dict[str, Any]:
        """Write what each fold's detector gives its held-out rows, and return their metrics."""
        view = self.config.views[0]
        classes = self.config.classes
        tested = [held_out_rows(self._table, task.partition, k) for k in range(len(detectors))]
        probabilities = np.concatenate(
            [
                detector.from_features(self._read(view, batch), view)
                for detector, positions in zip(detectors, tested, strict=True)
                for batch in in_batches(positions)
            ]
        )
        rows = self._table.iloc[np.concatenate(tested)]
        rows = rows.assign(
            label=pd.Categorical.from_codes(rows["target"], pd.Index(classes)),
            fold=rows[task.partition.column],
        )
        schema = FOLD_SCHEMA if task.has_folds else PREDICTION_SCHEMA
        table = prediction_table(rows, probabilities, classes, schema)
        write_predictions(storage.join(self.out, PREDICTIONS_FILE), table)
        return evaluate_splits(rows.astype({"label": "str"}), probabilities, classes)
