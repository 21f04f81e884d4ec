"""Scanning a slide's tiles, in full or as a cascade, and putting the results together."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import special

from pass_ray.data.feature_store import View
from pass_ray.data.predictions import PREDICTION_SCHEMA, probabilities_of
from pass_ray.inference.cascade import FEWEST_TILES, Correction, doubtful_tiles, is_probe
from pass_ray.inference.lesion_rule import (
    LesionRule,
    held_out_evidence,
    log_odds,
)
from pass_ray.inference.plan import ScanPlan
from pass_ray.inference.predictor import Predictor, Scan
from pass_ray.inference.slide_map import SlideMap
from pass_ray.inference.tile_grid import TileGrid
from pass_ray.runs.shards import Shard
from pass_ray.tiling.grid import TILE_SCHEMA

_TILE_COLUMNS = ("slide", "x", "y", "extent", "mpp", "tissue", "tumor")
TILE_FIELDS = [
    *PREDICTION_SCHEMA,
    *map(TILE_SCHEMA.field, _TILE_COLUMNS),
    pa.field("downsample", pa.int64()),
    pa.field("stain_distance", pa.float32()),
]
# `screen` is the log-odds at low resolution, or NaN in a full scan.
SCANNED_SCHEMA = pa.schema([*TILE_FIELDS, ("screen", pa.float32()), ("probe", pa.bool_())])


def screen_for(plan: ScanPlan, rows: pd.DataFrame, tiles: int) -> int | None:
    """The downsample to screen `rows` at, on a slide of so many `tiles`. None is a full scan."""
    extent = int(rows["extent"].iloc[0])
    finest = plan.scales.downsample_for((extent, extent))
    return plan.screen if plan.screen and plan.screen > finest and tiles >= FEWEST_TILES else None


def scan_tiles(
    predictor: Predictor, plan: ScanPlan, rows: pd.DataFrame, tiles: int, pixels: Shard | None
) -> Scan:
    """Classify `rows`, whose index is their numbers on a slide of so many `tiles`.

    `pixels`, if given, were read at `screen_for` these rows.
    """
    screen = screen_for(plan, rows, tiles)
    scan = predictor(rows.assign(screen=np.nan, probe=False), screen, pixels)
    if not screen:
        return scan
    scan.rows["screen"] = log_odds(scan.outputs, plan.positive)
    probes = predictor(scan.rows[is_probe(scan.rows.index.to_numpy(), tiles)])
    scan.outputs[scan.rows.index.get_indexer(probes.rows.index)] = probes.outputs
    scan.rows.loc[probes.rows.index, "downsample"] = probes.rows["downsample"]
    scan.rows.loc[probes.rows.index, "probe"] = True
    scan.rejected |= probes.rejected
    scan.counts.update(probes.counts)
    return scan


@dataclass
class ScannedSlide:
    """The tiles of one slide that could be read, of which there must be some."""

    plan: ScanPlan
    rows: pd.DataFrame
    """With the columns of `SCANNED_SCHEMA`, but for the probabilities."""
    probabilities: np.ndarray
    step: float

    @classmethod
    def of(cls, plan: ScanPlan, table: pa.Table, record: Mapping[str, Any]) -> "ScannedSlide":
        rows = table.drop_columns("probabilities").to_pandas()
        return cls(plan, rows, probabilities_of(table).copy(), record["scan"]["step"])

    @cached_property
    def grid(self) -> TileGrid:
        return TileGrid.of(self.rows[["x", "y"]].to_numpy(), self.step, self.rows["extent"][0])

    @property
    def is_screened(self) -> np.ndarray:
        """A mask of the tiles that have been seen only at low resolution."""
        return (self.rows["screen"].notna() & (self.rows["downsample"] == self.plan.screen)).values

    def to_read_again(self, detector: Any) -> pd.Series:
        """The ids of the screened tiles whose full reading could change lesions or status."""
        settings = self.plan.settings
        rule, _ = self._rules
        # Held-out lesion tiles show how low the screen puts those that could stand alone.
        _, lesion_tiles = self._held_out
        standing = np.mean(lesion_tiles > rule.lone_cut) if len(lesion_tiles) else 1.0
        view = View(self.plan.screen or 1, settings.sigma, settings.sigma > 0)
        floor = min(
            detector.screening_threshold(view, number, settings.sensitivity * standing)
            for number in self.plan.positive
        )
        may_stand_alone = special.expit(self.rows["screen"].to_numpy()) >= floor
        doubtful = doubtful_tiles(
            self._rules, self._correction(), settings.sensitivity, may_stand_alone
        )
        return self.rows["id"][doubtful & self.is_screened]

    def update(self, read_again: pa.Table) -> None:
        """Take in rows of `SCANNED_SCHEMA` that were read in full."""
        if len(read_again):
            positions = pd.Index(self.rows["id"]).get_indexer(read_again["id"].to_pandas())
            self.probabilities[positions] = probabilities_of(read_again)
            self.rows.loc[positions, "downsample"] = read_again["downsample"].to_numpy()

    def map(self) -> SlideMap:
        own = log_odds(self.probabilities, self.plan.positive)
        if self.is_screened.any():
            own = np.where(self.is_screened, self._correction().expected, own)
        classes = self.plan.config.classes
        return SlideMap(*self._rules, classes, self.plan.positive, self.probabilities, own)

    @cached_property
    def _held_out(self) -> tuple[np.ndarray, np.ndarray]:
        return held_out_evidence(self.plan.config.held_out, self.plan.positive)

    @cached_property
    def _rules(self) -> tuple[LesionRule, LesionRule]:
        """The one that calls a slide, and the wary one."""
        normal, diseased = self._held_out
        threshold = self.plan.settings.threshold
        return (
            LesionRule.of(self.grid, normal, threshold),
            LesionRule.wary(self.grid, normal, diseased, threshold),
        )

    def _correction(self) -> Correction:
        probes = np.flatnonzero(self.rows["probe"])
        full = log_odds(self.probabilities[probes], self.plan.positive)
        return Correction.fit(self.grid, self.rows["screen"].to_numpy(float), probes, full)
