"""What a worker does to a batch of rows: read and prepare them, and then describe them."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from pass_ray.data.feature_store import View, vector_array
from pass_ray.data.patches import pixel_digest, read_scales
from pass_ray.data.tile_index import ManifestRange
from pass_ray.io import storage
from pass_ray.io.images import Size
from pass_ray.io.names import TRAIN
from pass_ray.io.rows import is_box
from pass_ray.models.descriptors import Descriptor
from pass_ray.models.extractors import FeatureExtractor
from pass_ray.models.precision_check import CALIBRATION_PATCHES, CHECKED_PATCHES
from pass_ray.models.stored_features import read_calibration, write_calibration
from pass_ray.pipelines.slide_tasks import TileRange
from pass_ray.runs.shards import Shard, ShardStore

DIGEST_COLUMN = "digest"
Rows: TypeAlias = pd.DataFrame | ManifestRange | TileRange
"""Rows, or where a worker finds them."""


@dataclass(frozen=True)
class BatchTask:
    file: str
    """The key of the file of features that the batch belongs to."""
    key: str
    rows: Rows
    views: Sequence[View]


@dataclass
class FeatureWorker:
    """`read` and `compute` are the halves of a `SplitWork`. A batch's shard has a column a view."""

    descriptor: Descriptor
    size: Size
    seed: int
    schema: pa.Schema
    """That of the stored rows."""
    folder: str
    """Where each file has a folder of shards, until they are joined."""
    tiled: ShardStore
    """Where a `TileRange` has its rows."""
    encoder_file: str | None
    input_sizes: Mapping[View, Size]
    """For an encoder. The driver works them out, so that readers need no torch."""
    device: str
    precision: str
    batch_size: int | None
    calibration_file: str

    def shards(self, file: str, keys: Sequence[str] = ()) -> ShardStore:
        return ShardStore(storage.join(self.folder, file), keys)

    @cached_property
    def _extractor(self) -> FeatureExtractor:
        is_int8 = self.precision == "qint8"
        return self._extractor_for(read_calibration(self.calibration_file if is_int8 else None))

    def _extractor_for(self, sample: Sequence[np.ndarray]) -> FeatureExtractor:
        return FeatureExtractor(
            self.descriptor,
            self.encoder_file or {},
            self.device,
            self.precision,
            self.batch_size,
            sample,
        )

    def choose_precision(self, sources: Sequence[Rows]) -> str:
        """Check the network on a sample of these rows, which is kept if int8 is chosen."""
        is_kept = storage.exists(self.calibration_file)
        sample = read_calibration(self.calibration_file) if is_kept else self._sample(sources)
        precision = self._extractor_for(sample).choose_precision(list(self.input_sizes))
        if precision == "qint8" and not is_kept:
            write_calibration(self.calibration_file, sample)
        return precision

    def _sample(self, sources: Sequence[Rows]) -> list[np.ndarray]:
        """Patches drawn at random, from training rows alone if there are any."""
        rows = pd.concat(map(self._rows, sources), ignore_index=True)
        if "split" in rows and (rows["split"] == TRAIN).any():
            rows = rows[rows["split"] == TRAIN]
        count = CHECKED_PATCHES + CALIBRATION_PATCHES * (self.precision == "int8")
        chosen = rows.sample(min(count, len(rows)), random_state=0)
        return read_scales(chosen, self.size, [1])[1][1]

    def read(self, task: BatchTask) -> Shard:
        """Each view's column holds an encoder's inputs, or MCLBP's finished vectors."""
        downsamples = sorted({view.downsample for view in task.views})
        rows, scales, rejected = read_scales(self._rows(task.rows), self.size, downsamples)
        if rows.empty:
            return Shard(rejected=rejected)
        rows = rows.assign(**{DIGEST_COLUMN: list(map(pixel_digest, scales[downsamples[0]]))})
        table = pa.Table.from_pandas(rows, self.schema, preserve_index=False)
        extractor = self._extractor
        seconds = []
        for view in task.views:
            images = scales[view.downsample]
            if view.sigma:
                images = [
                    extractor.noisy(extractor.pixels(image), view, self.seed, name)
                    for image, name in zip(images, rows["id"], strict=True)
                ]
            started = time.perf_counter()
            if self.encoder_file:
                inputs = extractor.inputs(images, view, self.input_sizes[view])
                column = pa.FixedShapeTensorArray.from_numpy_ndarray(inputs)
            else:
                column = vector_array(extractor.encode(images, view))
            seconds.append((time.perf_counter() - started) / len(images))
            table = table.append_column(repr(view), column)
        record = {"seconds": seconds, "slide_size": _slide_size(rows)}
        return Shard(table, rejected, Counter(patches=len(rows)), [record])

    def compute(self, task: BatchTask, shard: Shard) -> str:
        """Save the batch's shard, and return the key of its file."""
        for number, view in enumerate(task.views if self.encoder_file and len(shard.rows) else ()):
            inputs = shard.rows[repr(view)].chunk(0).to_numpy_ndarray()
            self._extractor.warm_up(inputs)
            started = time.perf_counter()
            vectors = vector_array(self._extractor.embed(inputs))
            shard.records[0]["seconds"][number] += (time.perf_counter() - started) / len(inputs)
            shard.rows = shard.rows.drop_columns(repr(view)).append_column(repr(view), vectors)
        self.shards(task.file).write(task.key, shard)
        return task.file

    def _rows(self, rows: Rows) -> pd.DataFrame:
        if isinstance(rows, TileRange):
            return rows.rows(self.tiled)
        return rows.rows() if isinstance(rows, ManifestRange) else rows


def _slide_size(rows: pd.DataFrame) -> list[int] | None:
    """The width and height at level 0 of the slide that these boxes are in, which is still open."""
    if not is_box(rows).all():
        return None
    from pass_ray.io.slide import open_slide

    return np.array(open_slide(rows["path"].iloc[-1]).sizes[0]).tolist()
