"""The tasks of `predict` on slides: tile one, scan its ranges, read some again, and finish it."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from pass_ray.data.predictions import prediction_table
from pass_ray.inference.attention_result import embedded_table
from pass_ray.inference.plan import ScanPlan
from pass_ray.inference.predictor import Predictor, Scan
from pass_ray.inference.slide_result import SlideInputs
from pass_ray.inference.slide_scan import SCANNED_SCHEMA, ScannedSlide, scan_tiles, screen_for
from pass_ray.inference.tissue_picture import TissuePicture
from pass_ray.io import storage
from pass_ray.io.images import UnreadableError
from pass_ray.io.names import file_name
from pass_ray.io.slide import open_slide
from pass_ray.pipelines.slide_tasks import TileRange, tile_slide
from pass_ray.runs.crash_guard import decoding
from pass_ray.runs.shards import Shard, ShardStore
from pass_ray.tiling.cohort import SlideEntry


@dataclass(frozen=True)
class TissuePictures:
    """Keeps each slide's picture from its tiling until it is drawn on."""

    folder: str

    def write(self, slide: str, picture: TissuePicture) -> None:
        storage.write_bytes(self._path(slide), picture.jpeg)

    def read(self, record: dict[str, Any]) -> TissuePicture:
        jpeg = storage.read_bytes(self._path(record["slide"]))
        return TissuePicture(jpeg, tuple(record["scan"]["box"]))

    def _path(self, slide: str) -> str:
        return storage.join(self.folder, f"{file_name(slide)}.jpg")


@dataclass
class SlideTiler:
    """Gives a shard of a slide's tiles. Its record's `scan` has what later tasks need."""

    plan: ScanPlan
    pictures: TissuePictures

    def __call__(self, entry: SlideEntry) -> Shard:
        settings = self.plan.tiling(self._slide_mpp(entry))
        shard, tiled = tile_slide(entry, settings, use_truth=False)
        shard.counts.clear()
        record = shard.records[0]
        if not tiled:
            # In predict, the model sets the scale.
            record["reason"] = shard.rejected[entry.path] = (
                record["reason"]
                .replace("raise --mpp", f"the model needs {settings.mpp:.3g}")
                .replace(", or tile by --level", "")
            )
            return shard
        record["scan"] = {
            "bounds": tiled.bounds,
            "step": tiled.step,
            "exhaustive": tiled.exhaustive,
        }
        if len(tiled.tiles):
            with decoding(entry.path):
                picture = TissuePicture.of(entry.path, tiled)
            self.pictures.write(entry.id, picture)
            record["scan"]["box"] = picture.box
        return shard

    def _slide_mpp(self, entry: SlideEntry) -> float | None:
        with suppress(UnreadableError), decoding(entry.path):  # Tiling will say what is wrong.
            return entry.mpp or open_slide(entry.path).mpp()
        return self.plan.settings.slide_mpp


@dataclass(frozen=True)
class SlideTask:
    """A slide whose ranges are scanned."""

    key: str
    entry: SlideEntry
    scanned: ShardStore
    read_again: ShardStore


@dataclass(frozen=True)
class ReadAgainTask:
    """The `number`th of `count` equal shares of the tiles that a slide's screen left in doubt."""

    slide: SlideTask
    number: int
    count: int


@dataclass
class TileScanner:
    """Gives shards of `SCANNED_SCHEMA` or, for a model of whole slides, `EMBEDDED_SCHEMA`."""

    predictor: Predictor
    plan: ScanPlan
    tiled: ShardStore

    def read(self, task: TileRange) -> Shard:
        rows, tiles = self._rows(task)
        return self.predictor.read(rows, screen_for(self.plan, rows, tiles))

    def scan(self, task: TileRange, pixels: Shard | None = None) -> Shard:
        """`pixels` are from `read`, if another worker has done that."""
        rows, tiles = self._rows(task)
        started = self._ready(rows, screen_for(self.plan, rows, tiles))
        return self._as_shard(scan_tiles(self.predictor, self.plan, rows, tiles, pixels), started)

    def read_again(self, task: ReadAgainTask) -> Shard:
        tiled = self.tiled.read(task.slide.key)
        boxes: pd.DataFrame = tiled.rows.to_pandas()
        started = self._ready(boxes, None)
        table = task.slide.scanned.gather(SCANNED_SCHEMA).rows
        if not len(table):
            return Shard()
        slide = ScannedSlide.of(self.plan, table, tiled.records[0])
        ids = slide.to_read_again(self.predictor.model).to_numpy()
        chosen = boxes[boxes["id"].isin(np.array_split(ids, task.count)[task.number])]
        return self._as_shard(self.predictor(chosen.assign(screen=np.nan, probe=False)), started)

    def _rows(self, task: TileRange) -> tuple[pd.DataFrame, int]:
        """A range's rows by their numbers, and how many tiles their slide has."""
        rows = task.rows(self.tiled)
        rows.index += task.start
        return rows, self.tiled.read_notes(task.slide).row_count

    def _ready(self, rows: pd.DataFrame, screen: int | None) -> float:
        """Load the model, which is no part of a scan's time, and give the time."""
        extent = int(rows["extent"].iloc[0])
        self.predictor.load(self.plan.scales.downsample_for((extent, extent)))
        if screen:
            self.predictor.load(screen)
        return time.perf_counter()

    def _as_shard(self, scan: Scan, started: float) -> Shard:
        scan.counts["milliseconds"] = round(1000 * (time.perf_counter() - started))
        if self.plan.classifies_slides:
            return Shard(embedded_table(scan), scan.rejected, scan.counts)
        classes = self.plan.config.classes
        rows = prediction_table(scan.rows, scan.outputs, classes, SCANNED_SCHEMA)
        return Shard(rows, scan.rejected, scan.counts)


@dataclass
class SlideFinisher:
    """Gives a slide's shard of the results, and writes its files."""

    write: Callable[[SlideInputs], Shard]
    schema: pa.Schema
    """That of the scanned rows."""
    tiled: ShardStore
    pictures: TissuePictures

    def __call__(self, task: SlideTask) -> Shard:
        tiled = self.tiled.read_notes(task.key)
        record = tiled.records.pop()
        scanned = task.scanned.gather(self.schema)
        again = task.read_again.gather(self.schema)
        picture = self.pictures.read(record) if len(scanned.rows) else None
        damaged = len(scanned.rejected | again.rejected)
        slide = SlideInputs(task.entry, record, scanned.rows, again.rows, picture, damaged)
        result = self.write(slide)
        for shard in (tiled, scanned, again):
            result.add_notes(shard)
        return result
