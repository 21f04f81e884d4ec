"""One slide's results from a model of whole slides: its class, and where the model looked."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import shapely
from scipy.stats import rankdata

from pass_ray.data.predictions import list_column, matrix_of
from pass_ray.inference import heatmap, qupath
from pass_ray.inference.colours import ANNOTATION, LEAST_HEAT
from pass_ray.inference.plan import ScanPlan
from pass_ray.inference.predictor import Predictor, Scan
from pass_ray.inference.slide_files import SlideFiles
from pass_ray.inference.slide_page import TILES_SHOWN, Layer, Outline
from pass_ray.inference.slide_result import SlideInputs, SlideTruth, add_stains, start_summary
from pass_ray.inference.slide_scan import TILE_FIELDS
from pass_ray.inference.tile_grid import TileGrid
from pass_ray.inference.truth import class_names
from pass_ray.runs.shards import Shard

_FIELDS = [each for each in TILE_FIELDS if each.name not in ("predicted", "probabilities")]
EMBEDDED_SCHEMA = pa.schema([*_FIELDS, ("embedding", pa.list_(pa.float32()))])
ATTENTION_SCHEMA = pa.schema([*_FIELDS, ("attention", pa.float32()), ("tile_score", pa.float32())])


def embedded_table(scan: Scan) -> pa.Table:
    """Rows of `EMBEDDED_SCHEMA`."""
    known = pa.Table.from_pandas(scan.rows, pa.schema(_FIELDS), preserve_index=False)
    return known.append_column("embedding", list_column(scan.outputs)).cast(EMBEDDED_SCHEMA)


@dataclass
class AttentionResultWriter:
    """As `SlideResultWriter`. The predictor's encoder is never run."""

    plan: ScanPlan
    out: str
    predictor: Predictor

    def __call__(self, slide: SlideInputs) -> Shard:
        record = slide.record
        truth = SlideTruth.of(slide.entry, record, self.plan)
        summary = start_summary(record, truth, slide.damaged)
        shard = Shard()
        if slide.tissue:
            classes = self.plan.config.classes
            bag = self.predictor.model.score_bag(matrix_of(slide.scanned["embedding"]))
            called = int(bag.probabilities.argmax())
            summary.status = classes[called]
            summary.call = called in self.plan.positive
            summary.score = float(bag.probabilities[list(self.plan.positive or [called])].sum())
            summary.probabilities = dict(zip(classes, bag.probabilities.tolist(), strict=True))
            summary.true_class = class_names(classes).get(truth.label, "")
            summary.tiles_read = len(slide.scanned)
            tiles = slide.scanned.drop_columns("embedding").to_pandas()
            tiles = tiles.assign(attention=bag.attention, tile_score=bag.tile_scores)
            add_stains(summary, tiles)
            shard.rows = pa.Table.from_pandas(tiles, ATTENTION_SCHEMA, preserve_index=False)
            corners = tiles[["x", "y"]].to_numpy()
            grid = TileGrid.of(corners, record["scan"]["step"], tiles["extent"][0])
            files = SlideFiles(self.out, shard, summary, slide.tissue, self.plan.describe())
            _write(files, grid, tiles, classes[bag.shown], truth.lesions, record["scan"]["bounds"])
        shard.records = [vars(summary)]
        return shard


def _write(
    files: SlideFiles,
    grid: TileGrid,
    tiles: pd.DataFrame,
    shown: str,
    truth: shapely.Geometry,
    bounds: Sequence[int],
) -> None:
    """`shown` is the class that the tiles' attention and scores are for."""
    relative = (tiles["attention"] / tiles["attention"].max()).to_numpy()
    # Attention may be very peaked, so its scale is logarithmic, from the average to the highest.
    above_average = np.log(np.maximum(relative / relative.mean(), 1))
    strengths = above_average / max(above_average.max(), 1e-6)
    captions = [f"{relative.mean() ** -power:,.1f} x average" for power in (1, 0.5)]
    attention = _layer(f"Attention, for {shown}", grid, strengths, [*captions, "average"])
    upper_half = 2 * rankdata(tiles["tile_score"]) / len(tiles) - 1
    ranks = _layer(f"Tiles most like {shown}", grid, upper_half, ("most", "top quarter", "median"))

    title = f"{files.summary.slide}: {files.summary.status}"
    mpp = files.summary.tiling["slide_mpp"]
    files.write_pictures(*heatmap.draw_attention(title, files.tissue, grid, attention, truth, mpp))
    measured = {"relative attention": relative, "tile score": tiles["tile_score"].to_numpy()}
    files.write("tile_objects", qupath.measured_tiles_geojson(grid, bounds, measured))
    top = tiles.nlargest(TILES_SHOWN, "attention")
    top = top.assign(caption=[f"{weight:.1%} of attention" for weight in top["attention"]])
    outlines = [Outline("annotation", truth, ANNOTATION, True)]
    files.write_page(grid, [attention, ranks], outlines, {"The tiles that mattered most": top})


def _layer(title: str, grid: TileGrid, strengths: np.ndarray, captions: Sequence[str]) -> Layer:
    """`strengths` are clear up to 0, and strongest at 1. `captions` go evenly from 1 to 0."""
    levels = np.linspace(1, LEAST_HEAT, len(captions))
    legend = list(zip(captions, map(heatmap.heat_swatch, levels), strict=True))
    pixels = heatmap.heat_layer(grid, LEAST_HEAT + (1 - LEAST_HEAT) * strengths)
    return Layer(title, pixels, False, legend)
