"""Rows to probabilities, with each patch resampled once."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pass_ray.data.patches import scaled
from pass_ray.inference.load_model import from_saved
from pass_ray.inference.patch_batches import packed, read_batches, unpacked
from pass_ray.inference.plan import Scales
from pass_ray.models.model_config import DetectorConfig, MilConfig
from pass_ray.models.model_files import read_model
from pass_ray.runs.shards import Shard


@dataclass
class Scan:
    """The rows that could be read, each with its `downsample` and its `stain_distance`."""

    rows: pd.DataFrame
    outputs: np.ndarray
    """Each row's probabilities or, from a model of whole slides, its embedding."""
    rejected: dict[str, str] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)


@dataclass
class Predictor:
    """Applies the model in `folder`, which it loads where it is first used."""

    folder: str
    scales: Scales
    device: str = "cpu"
    precision: str = "auto"
    batch_size: int | None = None
    mpp: float | None = None
    """The µm/px of patches, if the user gave it."""
    _loaded: set[int] = field(default_factory=set, init=False)

    @property
    def on_gpu(self) -> bool:
        return self.device != "cpu"

    @cached_property
    def model(self) -> Any:
        return from_saved(read_model(self.folder), self.device, self.precision, self.batch_size)

    def load(self, downsample: int) -> None:
        """Get ready for this scale. A network is otherwise loaded when it meets its first patch."""
        if downsample not in self._loaded:
            width, height = scaled(self.scales.config.size, downsample)
            self._apply([np.zeros((height, width, 3), np.uint8)], downsample)
            self._loaded.add(downsample)

    def read(self, rows: pd.DataFrame, downsample: int | None = None) -> Shard:
        """The pixels of `rows`, for another worker to classify. This loads no model."""
        shard = Shard()
        shard.rows = packed(read_batches(rows, self.scales, downsample, self.mpp, shard.rejected))
        return shard

    def __call__(
        self, rows: pd.DataFrame, downsample: int | None = None, pixels: Shard | None = None
    ) -> Scan:
        """Classify `rows`, in their order.

        Args:
            downsample: The scale to read boxes at. By default, as `scales` says.
            pixels: What `read` gave for these rows. By default they are read here.

        Raises:
            InputError: If a box shows another field than the model's.
        """
        config = self.scales.config
        scan = Scan(rows, np.empty((0, len(config.classes)), np.float32))
        if pixels:
            batches = unpacked(pixels.rows)
            scan.rejected |= pixels.rejected
        else:
            batches = read_batches(rows, self.scales, downsample, self.mpp, scan.rejected)
        downsamples = np.zeros(len(rows), np.int64)  # 0 for a row that can't be read.
        distances = np.full(len(rows), np.nan, np.float32)
        order = []
        outputs = []
        for positions, images, scale in batches:
            order += positions
            outputs.append(self._apply(images, scale))
            downsamples[positions] = scale
            if config.appearance:
                distances[positions] = config.appearance.distances(images)
            scan.counts["pixels_read"] += len(images) * int(np.prod(scaled(config.size, scale)))
        scan.rows = rows.assign(downsample=downsamples, stain_distance=distances)[downsamples > 0]
        if outputs:
            scan.outputs = np.concatenate(outputs)[np.argsort(order)]
        return scan

    def _apply(self, images: list[np.ndarray], downsample: int) -> np.ndarray:
        if isinstance(self.scales.config, MilConfig):
            return self.model.embed(images)
        if isinstance(self.scales.config, DetectorConfig):
            return self.model.predict(images, downsample, self.scales.sigma)
        return self.model.predict(images)
