"""The tasks of `predict` on slides: survey a slide, scan a slice of its tiles, and finish it."""

import time
from dataclasses import dataclass
from typing import Any

from pass_ray.data.predictions import prediction_table, probabilities_of
from pass_ray.inference.predictor import Predictor, Scan
from pass_ray.inference.slide_result import SCAN_SCHEMA, SlideResultWriter, thumbnail_path
from pass_ray.io import storage
from pass_ray.io.images import encode
from pass_ray.pipelines.slide_tasks import TileRange, tile_slide
from pass_ray.runs.shards import Shard, ShardStore
from pass_ray.settings import TileSettings
from pass_ray.tiling.cohort import SlideEntry
from pass_ray.tiling.overview import Canvas


@dataclass
class Surveyor:
    settings: TileSettings
    work: str

    def __call__(self, entry: SlideEntry) -> Shard:
        part, found = tile_slide(entry, self.settings)
        if found:
            part.records[0].update(bounds=found.bounds, step=found.step)
            storage.write_bytes(
                thumbnail_path(self.work, entry.id),
                encode(Canvas(found.thumbnail, found.bounds).pixels, "png"),
            )
        return part


@dataclass
class TilePredictor:
    scanner: Predictor
    surveys: ShardStore

    def __call__(self, task: TileRange) -> Shard:
        started = self.ready()
        return self.as_part(self.scanner(task.rows(self.surveys)), started)

    def ready(self) -> float:
        """Load the model, which is no part of a scan's time, and give the time."""
        _ = self.scanner.model
        return time.perf_counter()

    def as_part(self, scan: Scan, started: float) -> Shard:
        scan.counts["milliseconds"] = round(1000 * (time.perf_counter() - started))
        classes = self.scanner.model.classes
        rows = prediction_table(scan.rows, scan.probabilities, classes, SCAN_SCHEMA)
        return Shard(rows, scan.rejected, scan.counts)


@dataclass
class SlideFinisher:
    """Follows a cascade's lesions across the borders between slices, and then draws the slide."""

    predictor: TilePredictor
    scans: str
    outliner: SlideResultWriter
    finest: int

    def __call__(self, task: tuple[str, SlideEntry, list[str]]) -> Shard:
        key, entry, pieces = task
        tiled = self.predictor.surveys.read(key)
        scanned = ShardStore(self.scans, pieces).gather(SCAN_SCHEMA)
        if self.predictor.scanner.settings.cascade and len(pieces) > 1 and len(scanned.rows):
            self._follow_lesions(tiled.rows.to_pandas(), scanned)
        tiled.counts.clear()
        self.outliner(entry, tiled.records[0], scanned)
        scanned.add_notes(tiled)
        return scanned

    def _follow_lesions(self, boxes: Any, scanned: Shard) -> None:
        rows = scanned.rows.select(["id", "downsample"]).to_pandas().merge(boxes, "left", "id")
        scan, started = Scan(rows, probabilities_of(scanned.rows).copy()), self.predictor.ready()
        self.predictor.scanner.follow_lesions(scan, self.finest)
        followed = self.predictor.as_part(scan, started)
        scanned.add_notes(followed)
        scanned.rows = followed.rows
