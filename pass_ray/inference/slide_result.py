"""One scanned slide: its lesions, heatmap, outlines and row of slides.csv."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import shapely

from pass_ray.data.predictions import PREDICTION_SCHEMA, probabilities_of
from pass_ray.inference.heatmap import as_geojson, draw_heatmap
from pass_ray.inference.lesions import find_lesions, match_lesions
from pass_ray.io import storage
from pass_ray.io.images import decode, encode
from pass_ray.io.names import NORMAL, TUMOR, file_name
from pass_ray.runs.shards import Shard
from pass_ray.tiling.cohort import SlideEntry
from pass_ray.tiling.grid import TILE_SCHEMA
from pass_ray.tiling.overview import Canvas

SCAN_SCHEMA = pa.schema(
    [
        *PREDICTION_SCHEMA,
        *(
            TILE_SCHEMA.field(name)
            for name in ("slide", "x", "y", "extent", "mpp", "tissue", "tumor")
        ),
        ("downsample", pa.int64()),
    ]
)


def thumbnail_path(work: str, slide: str) -> str:
    return storage.join(work, "thumbnails", f"{file_name(slide)}.png")


@dataclass
class SlideResultWriter:
    """Writes one slide's heatmap and outlines, and completes its record."""

    work: str
    out: str
    classes: list[str]
    positive: int
    threshold: float

    def __call__(self, entry: SlideEntry, record: dict[str, Any], scanned: Shard) -> None:
        if record["status"] == "failed":
            return
        bounds, step, name = record.pop("bounds"), record.pop("step"), self.classes[self.positive]
        tiles = scanned.rows
        scores = probabilities_of(tiles)[:, self.positive] if len(tiles) else np.empty(0)
        corners = np.column_stack([tiles["x"], tiles["y"]])
        lesions = find_lesions(corners, step, scores, self.threshold)
        areas = entry.outlines.on_slide(bounds) if entry.outlines else {}
        truth = areas.get(name, areas.get(TUMOR, shapely.Polygon()))

        canvas = Canvas(decode(storage.read_bytes(thumbnail_path(self.work, entry.id))), bounds)
        picture = draw_heatmap(entry.id, name, canvas, corners, round(step), scores, lesions, truth)
        files = {"heatmap": "heatmap.jpg", "outlines": "outlines.geojson"}
        files = {key: f"slides/{file_name(entry.id)}.{ending}" for key, ending in files.items()}
        scanned.write_file(self.out, files["heatmap"], encode(picture, "jpg"))
        scanned.write_file(self.out, files["outlines"], as_geojson(lesions, name, bounds))

        record |= files | {"damaged_tiles": len(scanned.rejected)}
        complete = entry.label == NORMAL or bool(entry.outlines and entry.exhaustive)
        record["label"] = entry.label or (
            name if not truth.is_empty else NORMAL if complete else ""
        )
        if len(tiles):
            millimetres = record["slide_mpp"] / 1000
            record |= {
                "status": name if lesions else NORMAL if NORMAL in self.classes else f"no {name}",
                "score": float(scores.max()),
                "tumor_area_mm2": sum(lesion.outline.area for lesion in lesions) * millimetres**2,
                "largest_lesion_mm": max((lesion.length for lesion in lesions), default=0)
                * millimetres,
                "lesions": len(lesions),
            }
        elif record["tiles"]:
            record |= {"status": "failed", "reason": "no tile could be read"}
        if complete:  # Elsewhere, a find outside the outlines may well be right.
            record["matches"] = match_lesions(lesions, truth, record["slide_mpp"])
