"""The tasks of `predict` on slides: survey a slide, scan a slice of its tiles, and finish it."""

import time
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from pass_ray.io import storage
from pass_ray.io.cohort import SlideEntry
from pass_ray.io.images import encode
from pass_ray.io.parts import Part, Parts
from pass_ray.io.predictions import prediction_table, probabilities_of
from pass_ray.models.scanning import Scan, Scanner
from pass_ray.pipelines.tile import surveyed
from pass_ray.reports.outlining import SCAN_SCHEMA, Outliner, thumbnail_path
from pass_ray.reports.overview import Canvas
from pass_ray.settings import TileSettings


@dataclass
class Surveyor:
    settings: TileSettings
    work: str

    def __call__(self, entry: SlideEntry) -> Part:
        part, found = surveyed(entry, self.settings)
        if found:
            part.records[0].update(bounds=found.bounds, step=found.step)
            storage.write_bytes(
                thumbnail_path(self.work, entry.id),
                encode(Canvas(found.thumbnail, found.bounds).pixels, "png"),
            )
        return part


@dataclass
class TilePredictor:
    scanner: Scanner
    surveys: Parts

    def __call__(self, task: tuple[int, int, int]) -> Part:
        started = self.ready()
        return self.as_part(self.scanner(self.surveys.slice(*task)), started)

    def ready(self) -> float:
        """Load the model, which is no part of a scan's time, and give the time."""
        _ = self.scanner.model
        return time.perf_counter()

    def as_part(self, scan: Scan, started: float) -> Part:
        scan.counts["milliseconds"] = round(1000 * (time.perf_counter() - started))
        classes = self.scanner.model.classes
        rows = prediction_table(scan.rows, scan.probabilities, classes, SCAN_SCHEMA)
        return Part(rows, scan.rejected, scan.counts)


@dataclass
class SlideFinisher:
    """Follows a cascade's lesions across the borders between slices, and then draws the slide."""

    predictor: TilePredictor
    scans: Parts
    outliner: Outliner
    finest: int

    def __call__(self, task: tuple[int, SlideEntry, dict[str, Any], list[int]]) -> Part:
        slide, entry, record, pieces = task
        parts = {number: self.scans.read(number) for number in pieces}
        if self.predictor.scanner.settings.cascade and len(parts) > 1:
            self._follow_lesions(slide, parts)
        return self.outliner(entry, record, list(parts.values()))

    def _follow_lesions(self, slide: int, parts: dict[int, Part]) -> None:
        """Update `parts`, and store those that change. The first takes the notes."""
        tiles = pa.concat_tables([part.rows for part in parts.values()])
        if not len(tiles):
            return
        boxes = self.predictor.surveys.read(slide).rows.to_pandas()
        rows = tiles.select(["id", "downsample"]).to_pandas().merge(boxes, "left", "id")
        scan, started = Scan(rows, probabilities_of(tiles).copy()), self.predictor.ready()
        self.predictor.scanner.follow_lesions(scan, self.finest)
        followed, start = self.predictor.as_part(scan, started), 0
        first = min(parts)
        parts[first].add_notes(followed)
        for number, part in parts.items():
            before, part.rows = part.rows, followed.rows.slice(start, len(part.rows))
            start += len(before)
            if number == first or not part.rows.equals(before):
                self.scans.write(number, part)
