"""Computing files of features: workers describe batches of rows, and the driver joins them."""

from collections import ChainMap, Counter
from collections.abc import Callable, Collection, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property

import pandas as pd
import pyarrow as pa

from pass_ray.data.feature_store import View
from pass_ray.io import storage
from pass_ray.io.slide import copied_slides
from pass_ray.messages import require
from pass_ray.models.descriptors import EncoderDescriptor
from pass_ray.models.extractors import FeatureExtractor
from pass_ray.pipelines.features_join import join_batches
from pass_ray.pipelines.features_plan import FeaturePlan
from pass_ray.pipelines.features_worker import BatchTask, FeatureWorker, Rows
from pass_ray.pipelines.precision import settle_precision
from pass_ray.runs.run_folder import Run
from pass_ray.runs.shards import Shard, ShardStore
from pass_ray.runtime.actor_pool import SplitWork, map_tasks, run_tasks
from pass_ray.runtime.estimates import require_disk
from pass_ray.runtime.resources import nodes_possible, wants_gpu
from pass_ray.runtime.session import Session
from pass_ray.settings.common import batch_size_of

TILED_STAGE = "tiled"
GPU_DEVICE = "cuda"
_SAMPLED_FILES = 8  # The slides that a network is checked on. Each may have to be fetched whole.
_LARGEST_SHARING_BYTES = 2e9  # A network with more weights than this keeps a card busy alone.


@dataclass(frozen=True)
class FeatureFile:
    """A file of features to compute."""

    name: str
    """Its path from OUT."""
    views: Sequence[View]
    rows: Rows
    slide_path: str | None
    """The slide that the rows are boxes in, if they are."""
    notes: Shard = field(default_factory=Shard)
    """What is already known, such as how the slide was tiled."""

    def batch_keys(self, size: int) -> list[str]:
        """They name the size too, since a run may resume on a device that takes another."""
        return [f"{number}x{size}" for number in range(-(-self.length // size))]

    def tasks(self, key: str, size: int, pending: Collection[str]) -> Iterator[BatchTask]:
        """A task for each of the batches `pending`, if this file has that key."""
        for number, batch in enumerate(self.batch_keys(size)):
            if batch in pending:
                yield BatchTask(key, batch, self._batch(number, size), self.views)

    def _batch(self, number: int, size: int) -> Rows:
        start = number * size
        if isinstance(self.rows, pd.DataFrame):
            return self.rows.iloc[start : start + size]
        length = min(size, self.length - start)
        return replace(self.rows, start=self.rows.start + start, length=length)

    @property
    def length(self) -> int:
        return len(self.rows) if isinstance(self.rows, pd.DataFrame) else self.rows.length


@dataclass
class FileComputer:
    """Computes `files`, whose rows are stored with `schema`, in `folder`."""

    plan: FeaturePlan
    files: Mapping[str, FeatureFile]
    schema: pa.Schema
    folder: str
    run: Run
    session: Session

    def completed(self) -> Generator[tuple[str, Shard], None, None]:
        """Yield the key and the shard of each file as it is written. A stopped run resumes.

        A shard has the rows that could be read and, if there are any, a record whose `seconds`
        is the time of a patch in each view.
        """
        started = {name.partition("/")[0] for name in storage.list_files(self._worker.folder)}
        pending = {
            key: self._batches(key).pending() if key in started else self._batches(key).keys
            for key in self.files
        }
        waiting = Counter({key: len(batches) for key, batches in pending.items()})
        for key in [key for key in self.files if not waiting[key]]:
            yield from self._finish(key)
        with closing(self._described(pending)) as described:
            for number, key in enumerate(described):
                if not number:
                    self._require_disk(key, [key for key in pending if pending[key]])
                waiting[key] -= 1
                if not waiting[key]:
                    yield from self._finish(key)

    def describe_ahead(
        self, tile: Callable[[str], FeatureFile], keys: Sequence[str], views: Sequence[View]
    ) -> None:
        """Tile and describe other slides, each in one task, so that it is fetched only once.

        A computer that is then given their files finds every batch done. `tile` takes a key.
        """
        worker = self._worker
        if worker.encoder_file and not worker.input_sizes:
            return  # These files have no tiles, so no precision has been chosen.
        size = self.plan.batch_rows(views, self._gpu)

        def describe(key: str) -> None:
            file = tile(key)
            for task in file.tasks(key, size, set(file.batch_keys(size))):
                worker.compute(task, worker.read(task))

        run_tasks(describe, keys, self.session, "Describing copied slides", self._gpu)

    def _require_disk(self, described: str, keys: Sequence[str]) -> None:
        """Refuse early if these files can't fit. The first batch shows how long a vector is."""
        batches = self._batches(described)
        saved = set(batches.keys) - set(batches.pending())
        table = batches.read(min(saved)).rows
        if len(table):
            view_bytes = table.nbytes / len(table) / len(self.files[described].views)
            vectors = sum(self.files[key].length * len(self.files[key].views) for key in keys)
            fix = "Free some space, or ask for fewer scales, noise levels or tiles."
            require_disk(self.folder, vectors * view_bytes, "The features", fix)

    def _described(self, pending: Mapping[str, Sequence[str]]) -> Generator[str, None, None]:
        """Yield a file's key for each of its batches."""
        weights = self._worker.encoder_file
        actors_per_gpu = 1 if weights and storage.info(weights).size > _LARGEST_SHARING_BYTES else 2
        work = SplitWork(self._worker.read, self._worker.compute, actors_per_gpu)
        copied = self._copied([key for key in pending if pending[key]])
        spread = [key for key in pending if key not in copied]
        tasks = (task for key in spread for task in self._tasks(key, pending[key]))
        total = sum(len(pending[key]) for key in spread)
        yield from map_tasks(work, tasks, self.session, "Describing", self._gpu, total)
        slides = (list(self._tasks(key, pending[key])) for key in copied)
        whole = map_tasks(
            lambda slide: list(map(work, slide)),
            slides,
            self.session,
            "Describing copied slides",
            self._gpu,
            len(copied),
        )
        with closing(whole):
            for keys in whole:
                yield from keys

    def _copied(self, keys: list[str]) -> list[str]:
        """The files whose batches go to one worker, lest every node fetch their slide whole."""
        if sum(nodes.count for nodes in nodes_possible() if nodes.cpus) == 1:
            return []
        paths = copied_slides([path for key in keys if (path := self.files[key].slide_path)])
        return [key for key in keys if self.files[key].slide_path in paths]

    def _tasks(self, key: str, pending: Sequence[str]) -> Iterator[BatchTask]:
        file = self.files[key]
        return file.tasks(key, self.plan.batch_rows(file.views, self._gpu), set(pending))

    def _batches(self, key: str) -> ShardStore:
        file = self.files[key]
        return self._worker.shards(
            key, file.batch_keys(self.plan.batch_rows(file.views, self._gpu))
        )

    def _finish(self, key: str) -> Iterator[tuple[str, Shard]]:
        batches = self._batches(key)
        file = self.files[key]
        shard = join_batches(batches, file.views, self.schema, self.folder, file.name)
        records = [*file.notes.records, *shard.records]
        shard.add_notes(file.notes)
        shard.records = [dict(ChainMap(*reversed(records)))] if records else []
        yield key, shard
        storage.remove_folder(batches.folder)  # Not before the caller has saved the shard.

    @cached_property
    def _gpu(self) -> bool:
        is_encoder = isinstance(self.plan.descriptor, EncoderDescriptor)
        return is_encoder and wants_gpu(getattr(self.session.options, "device", "auto"))

    @cached_property
    def _worker(self) -> FeatureWorker:
        plan = self.plan
        worker = FeatureWorker(
            descriptor=plan.descriptor,
            size=plan.size,
            seed=plan.settings.seed,
            schema=self.schema,
            folder=storage.join(self.run.work, "batches"),
            tiled=self.run.shards(TILED_STAGE, []),
            encoder_file=plan.stage_encoder(self.run),
            input_sizes={},
            device=GPU_DEVICE if self._gpu else "cpu",
            precision=plan.settings.precision,
            batch_size=batch_size_of(self.session.options),
            calibration_file=plan.calibration_file(self.run),
        )
        files = [file for file in self.files.values() if file.length]
        if not (worker.encoder_file and files):
            return worker
        extractor = FeatureExtractor(plan.descriptor, worker.encoder_file)
        views = sorted({view for file in files for view in file.views})
        worker.input_sizes = {view: extractor.input_size(view) for view in views}
        sources = [file.rows for file in files[:: -(-len(files) // _SAMPLED_FILES)]]
        precision = settle_precision(
            lambda _: worker.choose_precision(sources), self.run, self.session, self._gpu
        )
        require(
            precision != "qint8" or storage.exists(worker.calibration_file),
            f"{self.run.out} has lost the patches that int8 was calibrated on. Choose another OUT.",
        )
        return replace(worker, precision=precision)
