"""Computing files of features: workers describe batches of rows, and the driver joins them."""

import time
from collections import Counter
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa

from pass_ray.data.feature_store import View, vector_array, write_features
from pass_ray.data.patches import pixel_digest, read_scales
from pass_ray.io import storage
from pass_ray.io.images import Size
from pass_ray.models.descriptors import Descriptor
from pass_ray.models.extractors import FeatureExtractor
from pass_ray.models.stored_features import read_tensors
from pass_ray.runs.inventory import file_checksum
from pass_ray.runs.shards import Shard, ShardStore
from pass_ray.runtime.actor_pool import map_tasks
from pass_ray.runtime.session import Session

DIGEST_COLUMN = "digest"
_ROW_GROUP_BYTES = 32 << 20


@dataclass(frozen=True)
class FeatureFile:
    """A file to compute: its path from OUT, its views, and its rows in batches."""

    name: str
    views: Sequence[View]
    batches: Sequence[pd.DataFrame]


@dataclass(frozen=True)
class _BatchTask:
    file: str
    """The key of the file that the batch belongs to."""
    number: int
    rows: pd.DataFrame
    views: Sequence[View]


@dataclass
class FeatureWorker:
    """Describes a batch of rows, and saves their shard. `schema` is that of the stored rows."""

    descriptor: Descriptor
    size: Size
    seed: int
    schema: pa.Schema
    encoder_file: str | None
    gpu: bool
    folder: str
    """Where each file has a folder of shards, until they are joined."""

    def shards(self, file: str, batches: int = 0) -> ShardStore:
        return ShardStore(storage.join(self.folder, file), [str(n) for n in range(batches)])

    @cached_property
    def _extractor(self) -> FeatureExtractor:
        device = "cuda" if self.gpu else "cpu"
        return FeatureExtractor(self.descriptor, read_tensors(self.encoder_file), device)

    def __call__(self, task: _BatchTask) -> str:
        self.shards(task.file).write(str(task.number), self._describe(task.rows, task.views))
        return task.file

    def _describe(self, rows: pd.DataFrame, views: Sequence[View]) -> Shard:
        downsamples = sorted({view.downsample for view in views})
        rows, scales, rejected = read_scales(rows, self.size, downsamples)
        if rows.empty:
            return Shard(rejected=rejected)
        rows = rows.assign(**{DIGEST_COLUMN: list(map(pixel_digest, scales[downsamples[0]]))})
        table = pa.Table.from_pandas(rows, self.schema, preserve_index=False)
        extractor = self._extractor
        seconds = []
        for view in views:
            images = scales[view.downsample]
            if view.sigma:
                images = [
                    extractor.noisy(extractor.pixels(image), view, self.seed, name)
                    for image, name in zip(images, rows["id"], strict=True)
                ]
            started = time.perf_counter()
            table = table.append_column(repr(view), vector_array(extractor.encode(images, view)))
            seconds.append((time.perf_counter() - started) / len(images))
        return Shard(table, rejected, Counter(patches=len(rows)), [{"seconds": seconds}])


def compute_files(
    worker: FeatureWorker, files: Mapping[str, FeatureFile], folder: str, session: Session
) -> Generator[tuple[str, Shard], None, None]:
    """Write `files` in `folder`, and yield the key and shard of each as it is completed.

    A shard has the rows that could be read, and one record of the seconds a patch in each view.
    Batches that an earlier attempt described are not done again.
    """
    tasks = [
        _BatchTask(key, int(number), file.batches[int(number)], file.views)
        for key, file in files.items()
        for number in worker.shards(key, len(file.batches)).pending()
    ]
    waiting = Counter(task.file for task in tasks)

    def completed() -> Generator[str, None, None]:
        yield from [key for key in files if key not in waiting]
        with closing(map_tasks(worker, tasks, session, "Describing", worker.gpu)) as outcomes:
            for key in outcomes:
                waiting[key] -= 1
                if not waiting[key]:
                    yield key

    with closing(completed()) as keys:
        for key in keys:
            shards = worker.shards(key, len(files[key].batches))
            yield key, _join(shards, files[key], worker.schema, folder)
            storage.remove_folder(shards.folder)


def _join(shards: ShardStore, file: FeatureFile, schema: pa.Schema, folder: str) -> Shard:
    total = Shard()
    rows = [schema.empty_table()]

    def row_groups() -> Iterator[pa.Table]:
        held: list[pa.Table] = []
        for shard in shards:
            total.add_notes(shard)
            if len(shard.rows):
                held.append(shard.rows)
                # A copy, since a selection would keep the vectors' buffer alive.
                rows.append(shard.rows.select(schema.names).take(np.arange(len(shard.rows))))
            if sum(table.nbytes for table in held) > _ROW_GROUP_BYTES:
                yield pa.concat_tables(held)
                held = []
        if held:
            yield pa.concat_tables(held)

    batches = (
        (table.select(schema.names), {view: table[repr(view)] for view in file.views})
        for table in row_groups()
    )
    path = storage.join(folder, file.name)
    if write_features(path, batches):
        total.files[file.name] = file_checksum(path)
        seconds = np.median([record["seconds"] for record in total.records], axis=0)
        total.records = [{"seconds": seconds.tolist()}]
    total.rows = pa.concat_tables(rows)
    return total
