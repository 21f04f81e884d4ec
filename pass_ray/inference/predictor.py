"""Rows to probabilities, at one scale or from coarse to fine."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from pass_ray.data.patches import read_scales, scaled
from pass_ray.inference.lesions import grid_cells
from pass_ray.inference.load_model import from_saved
from pass_ray.io import storage
from pass_ray.io.rows import row_batches
from pass_ray.messages import require
from pass_ray.models.model_config import AnyConfig, DetectorConfig
from pass_ray.models.model_files import MODEL_FOLDER, SavedModel, read_model, write_model
from pass_ray.runs.run_folder import Run
from pass_ray.settings import PredictSettings

_PIXELS_AT_ONCE = 8 << 20


@dataclass
class Scan:
    """The rows that could be read, each with the `downsample` of its probabilities."""

    rows: pd.DataFrame
    probabilities: np.ndarray
    rejected: dict[str, str] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)


def scales_for(config: AnyConfig, settings: PredictSettings) -> tuple[int, int]:
    """The downsample to read all rows at, and the model's finest. Refuses what it can't do."""
    if not isinstance(config, DetectorConfig):
        require(
            not (settings.cascade or settings.sigma or (settings.downsample or 1) > 1),
            "--cascade, --downsample and --sigma are for the detectors that transfer saves.",
        )
        return 1, 1
    from pass_ray.detector.model import fitted_view

    finest, *coarser = sorted({view.downsample for view in config.views})
    first = settings.downsample or (coarser[0] if settings.cascade and coarser else finest)
    require(
        first > finest or not settings.cascade,
        "--cascade needs a --downsample above the detector's finest.",
    )
    return fitted_view(config, first, settings.sigma).downsample, finest


def stage_model(saved: SavedModel, run: Run) -> str:
    """A copy in OUT, which every node can see."""
    staged = storage.join(run.work, MODEL_FOLDER)
    write_model(staged, saved.config, saved.weights)
    return staged


@dataclass
class Predictor:
    """Loads the model where it is first used."""

    folder: str
    settings: PredictSettings
    positive: int | None
    device: str = "cpu"

    @cached_property
    def model(self) -> Any:
        return from_saved(read_model(self.folder), self.device)

    def __call__(self, rows: pd.DataFrame) -> Scan:
        first, finest = scales_for(self.model.config, self.settings)
        scan = self._at(rows, first)
        if self.settings.cascade and len(scan.rows):
            self._refine(scan, first, finest)
        scan.counts["full_pixels"] = len(scan.rows) * int(np.prod(scaled(self.model.size, finest)))
        return scan

    def _at(self, rows: pd.DataFrame, downsample: int) -> Scan:
        model, read, found = self.model, [], []
        scan, size = Scan(rows, np.empty(0)), scaled(model.size, downsample)
        held = size if "box_size" in rows else model.size
        for batch in row_batches(rows, max(1, _PIXELS_AT_ONCE // (held[0] * held[1]))):
            batch, scales, rejected = read_scales(batch, model.size, [downsample])
            options = (
                (downsample, self.settings.sigma)
                if isinstance(model.config, DetectorConfig)
                else ()
            )
            found.append(model.predict(scales[downsample], *options))
            read.append(batch)
            scan.rejected |= rejected
        scan.rows = pd.concat(read).assign(downsample=downsample)
        scan.probabilities = np.concatenate(found)
        scan.counts["pixels_read"] = len(scan.rows) * size[0] * size[1]
        return scan

    def _refine(self, scan: Scan, coarse: int, fine: int) -> None:
        """Read finely what the screen can't rule out, and follow the lesions so found."""
        from pass_ray.detector.model import fitted_view

        view = fitted_view(self.model.config, coarse, self.settings.sigma)
        floor = self.model.screening_threshold(view, self.positive, self.settings.sensitivity)
        scan.rows = scan.rows.reset_index(drop=True)
        doubtful = scan.probabilities[:, self.positive] >= floor
        self._rule_out(scan.probabilities, floor)
        if doubtful.any():
            self._read_again(scan, doubtful, fine)
            self.follow_lesions(scan, fine)

    def follow_lesions(self, scan: Scan, fine: int) -> None:
        """Read finely each tile that touches two finds, until none is left.

        Lesions are contiguous, so this recovers most of what the screen misses. False alarms are
        scattered, so they seldom spread. Any order of reading ends with the same tiles.
        """
        corners = scan.rows[["x", "y"]].to_numpy()
        cells = grid_cells(corners - corners.min(0), scan.rows["extent"][0])
        grid, finds_touched = KDTree(cells), np.zeros(len(cells), int)
        latest = scan.rows["downsample"].to_numpy() == fine
        unread = ~latest
        while latest.any():
            found = latest & (scan.probabilities[:, self.positive] >= self.settings.threshold)
            for neighbours in grid.query_ball_point(cells[found], 1.5):
                finds_touched[neighbours] += 1
            latest = unread & (finds_touched >= 2)
            if latest.any():
                unread &= ~latest
                self._read_again(scan, latest, fine)

    def _read_again(self, scan: Scan, wanted: np.ndarray, fine: int) -> None:
        closer = self._at(scan.rows[wanted], fine)
        scan.probabilities[closer.rows.index] = closer.probabilities
        scan.rows.loc[closer.rows.index, "downsample"] = fine
        scan.rejected |= closer.rejected
        scan.counts.update(closer.counts)

    def _rule_out(self, probabilities: np.ndarray, floor: float) -> None:
        """Lower the screen's odds, if need be, so that what is under `floor` is not a find."""
        threshold = self.settings.threshold
        if floor > threshold:
            probabilities[:, self.positive] *= threshold * (1 - floor) / (floor * (1 - threshold))
            probabilities /= np.maximum(probabilities.sum(1, keepdims=True), 1e-30)
