"""Rows to probabilities, with each patch resampled once."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from pass_ray.data.patches import read_rows, scaled
from pass_ray.inference.load_model import from_saved
from pass_ray.inference.plan import Scales
from pass_ray.io.rows import is_box, row_batches
from pass_ray.models.model_config import DetectorConfig, MilConfig
from pass_ray.models.model_files import read_model

_PIXELS_AT_ONCE = 8 << 20
_FILES_AT_ONCE = 8  # Files read at their own size may be of any size, so few are read ahead.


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

    @property
    def on_gpu(self) -> bool:
        return self.device != "cpu"

    @cached_property
    def model(self) -> Any:
        return from_saved(read_model(self.folder), self.device, self.precision, self.batch_size)

    def __call__(self, rows: pd.DataFrame, downsample: int | None = None) -> Scan:
        """Classify `rows`, in their order. Boxes are read at `downsample`, if it is given.

        Raises:
            InputError: If a row shows another field than the model's.
        """
        config = self.scales.config
        scan = Scan(rows, np.empty((0, len(config.classes)), np.float32))
        downsamples = np.zeros(len(rows), np.int64)  # 0 for a row that can't be read.
        distances = np.full(len(rows), np.nan, np.float32)
        numbered = rows.reset_index(drop=True)
        boxes = is_box(numbered)
        order = []
        outputs = []
        for positions, images, scale in chain(
            self._read_boxes(numbered[boxes], downsample, scan.rejected),
            self._read_files(numbered[~boxes], scan.rejected),
        ):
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

    def _read_boxes(
        self, rows: pd.DataFrame, downsample: int | None, rejected: dict[str, str]
    ) -> Iterator[tuple[list[int], list[np.ndarray], int]]:
        """Batches of row numbers, their pixels, and their downsample."""
        if rows.empty:
            return
        config = self.scales.config
        self.scales.require_field(rows, rows["box_size"], self.mpp)
        for _, same in rows.groupby("extent"):
            extent = int(same["extent"].iloc[0])
            scale = downsample or self.scales.downsample_for((extent, extent))
            size = scaled(config.size, scale)
            for batch in row_batches(same, max(1, _PIXELS_AT_ONCE // (size[0] * size[1]))):
                batch, images, lost = read_rows(batch, size)
                rejected |= lost
                if images:
                    yield batch.index.tolist(), images, scale

    def _read_files(
        self, rows: pd.DataFrame, rejected: dict[str, str]
    ) -> Iterator[tuple[list[int], list[np.ndarray], int]]:
        """As `_read_boxes`. The pixels are the files' own, which the model resizes."""
        held: dict[int, dict[int, np.ndarray]] = {}
        pixels = 0
        batches = row_batches(rows, _FILES_AT_ONCE)
        for number, batch in enumerate(batches, 1):
            batch, images, lost = read_rows(batch)
            rejected |= lost
            widths = pd.Series([image.shape[1] for image in images], batch.index)
            self.scales.require_field(batch, widths, self.mpp)
            for position, image in zip(batch.index, images, strict=True):
                height, width = image.shape[:2]
                held.setdefault(self.scales.downsample_for((width, height)), {})[position] = image
                pixels += width * height
            if pixels >= _PIXELS_AT_ONCE or number == len(batches):
                for scale, same in held.items():
                    yield list(same), list(same.values()), scale
                held = {}
                pixels = 0
