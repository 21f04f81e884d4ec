"""The tasks of `mil`: one for each fold, and one for the model that is saved."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import safetensors.numpy
from scipy.special import softmax

from pass_ray.evaluation.classes import means_disease, positive_class
from pass_ray.evaluation.held_out import HeldOutScores
from pass_ray.evaluation.splits import duplicates_of_held_out
from pass_ray.io import storage
from pass_ray.kernels.seeds import generator
from pass_ray.mil.fitting import Fit, Tiles, TrainingSlide, fit_classifier
from pass_ray.mil.model import BagClassifier, project
from pass_ray.mil.sources import H5Slides, StoredSlides
from pass_ray.models.appearance import Appearance
from pass_ray.models.model_config import MilConfig, SeenGroups
from pass_ray.models.model_files import MODEL_FOLDER, read_model, write_model
from pass_ray.models.model_tensors import encoder_part
from pass_ray.runs.shards import Shard
from pass_ray.settings.mil import MilSettings

_SAMPLE_VALUES = 200_000_000  # For all slides together: 800 MB.
_SAMPLE_TILES = 250_000
_FEWEST_SAMPLED = 32
_TOP_TILES = 10


@dataclass(frozen=True)
class FoldTask:
    """Fit without one fold's slides, and score them. With `saves`, that model is the result."""

    fold: int
    saves: bool


@dataclass(frozen=True)
class RefitTask:
    """Fit on all slides, and save the model."""


class _Sampled(NamedTuple):
    slide: TrainingSlide
    rows: pd.DataFrame
    """The sample's rows of the manifest."""
    digest: str


@dataclass
class MilWorker:
    """Does either kind of task. `slides` have a `target` and a `fold`."""

    slides: pd.DataFrame
    source: StoredSlides | H5Slides
    config: MilConfig
    settings: MilSettings
    out: str

    def __call__(self, task: FoldTask | RefitTask) -> Shard:
        if isinstance(task, RefitTask):
            every = np.arange(len(self.slides))
            fit = self._fit(every)
            self._save(fit, every)
            return Shard(records=[{"aggregator": fit.aggregator, "saved": True, "slides": []}])
        outside = (self.slides["fold"] != task.fold).to_numpy()
        digests = pd.Series([sampled.digest for sampled in self._samples])
        duplicates = duplicates_of_held_out(digests, outside)
        training = np.flatnonzero(outside & ~duplicates)
        fit = self._fit(training)
        if task.saves:
            fit = fit._replace(classifier=self._save(fit, training))
        record = {
            "aggregator": fit.aggregator,
            "saved": task.saves,
            "duplicates": self.slides["id"][duplicates].tolist(),
            "slides": [self._score(fit, row) for row in np.flatnonzero(~outside).tolist()],
        }
        return Shard(records=[record])

    def _read(self, row: int) -> tuple[pd.DataFrame, Tiles]:
        name = "id" if isinstance(self.source, StoredSlides) else "path"
        rows, features = self.source.read(self.slides[name].iloc[row])
        corners = rows.reindex(columns=["x", "y"]).apply(pd.to_numeric, errors="coerce")
        # Without positions, a region is a run of consecutive tiles.
        in_order = np.column_stack([np.arange(len(rows))] * 2)
        return rows, Tiles(features, in_order if corners.isna().any(axis=None) else corners.values)

    def _read_tiles(self, row: int) -> Tiles:
        return self._read(row)[1]

    @cached_property
    def _samples(self) -> list[_Sampled]:
        """Made once in each worker, and the same in all."""
        return list(map(self._sample, range(len(self.slides))))

    def _sample(self, row: int) -> _Sampled:
        rows, (features, corners) = self._read(row)
        budget = min(_SAMPLE_TILES, _SAMPLE_VALUES // features.shape[1])
        allowance = max(_FEWEST_SAMPLED, budget // len(self.slides))
        rng = generator(self.settings.seed, "tiles", self.slides["id"].iloc[row])
        positions = np.sort(rng.permutation(len(rows))[:allowance])
        slide = TrainingSlide(
            Tiles(features[positions], corners[positions]),
            positions,
            len(rows),
            features.mean(0, dtype=np.float64),
            partial(self._read_tiles, row),
            int(self.slides["target"].iloc[row]),
        )
        digest = hashlib.sha256(features[:: len(rows) // allowance + 1].tobytes())
        return _Sampled(slide, rows.iloc[positions], digest.hexdigest())

    def _fit(self, training: np.ndarray) -> Fit:
        return fit_classifier(
            [self._samples[row].slide for row in training],
            self.slides["group"].factorize()[0][training],
            len(self.config.classes),
            sought_classes(self.config),
            self.settings,
        )

    def _score(self, fit: Fit, row: int) -> dict[str, Any]:
        """A held-out slide's probabilities and top tiles, from all of its tiles."""
        slide, rows, _ = self._samples[row]
        rows, tiles = (rows, slide.sample) if slide.is_whole else self._read(row)
        points = project(tiles.features, fit.classifier.projection)
        scores = fit.classifier.score(points)
        top = np.lexsort((-scores.tile_scores, -scores.attention))[:_TOP_TILES]
        places = rows.iloc[top].filter(["id", "x", "y"]).rename(columns={"id": "tile"})
        return {
            "row": row,
            "tiles": slide.tiles,
            "probabilities": scores.probabilities.tolist(),
            "control": softmax(fit.control(slide.mean)).tolist(),
            "top_tiles": {
                **places.to_dict("list"),
                "class": [self.config.classes[scores.shown]] * len(top),
                "attention": scores.attention[top].tolist(),
                "score": scores.tile_scores[top].tolist(),
            },
        }

    def _save(self, fit: Fit, training: np.ndarray) -> BagClassifier:
        """Write the model, and return it as loaded from its files."""
        slides = self.slides.iloc[training]
        checked = slides.iloc[fit.checked]
        config = replace(
            self.config,
            aggregator=fit.aggregator,
            seen=SeenGroups.of(slides["group"]),
            held_out=HeldOutScores.of(
                checked["target"].to_numpy(), checked["group"].to_numpy(), fit.probabilities
            ),
        )
        tensors = fit.classifier.tensors()
        if isinstance(self.source, StoredSlides):
            tensors |= encoder_part(self.source.store.encoder_tensors())
            rows = pd.concat([self._samples[row].rows for row in training], ignore_index=True)
            config = replace(config, appearance=Appearance.of(rows))
        folder = storage.join(self.out, MODEL_FOLDER)
        write_model(folder, config, safetensors.numpy.save(tensors))
        return BagClassifier.load(config, safetensors.numpy.load(read_model(folder).weights))


def sought_classes(config: MilConfig) -> list[int]:
    """The classes that tiles can be evidence of. A healthy slide is one with no such tiles."""
    positive = positive_class(config.classes, config.positive)
    if positive is not None and len(config.classes) == 2:
        return [positive]
    numbers = list(range(len(config.classes)))
    diseased = [
        n for n in numbers if n == positive or means_disease(config.classes[n]) is not False
    ]
    return diseased or numbers
