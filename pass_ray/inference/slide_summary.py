"""All that the driver keeps of one scanned slide, and how a slide's map becomes that."""

from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import shapely

from pass_ray.inference.froc import Matches, match_detections
from pass_ray.inference.slide_map import SUSPICIOUS, SlideMap

FAILED = "failed"
UNFAMILIAR = "unfamiliar"
MOST_LISTED = 20
MAP_COLUMNS = (
    *("tumor_area_mm2", "largest_lesion_mm", "lesions", "suspicious_area_mm2", "suspicious_tiles"),
    *("highest_probability", "dice", "lesion_dice"),
)
_NOT_COLUMNS = (
    *("files", "tiling", "call", "is_positive", "has_outlines"),
    *("areas_mm2", "listed", "probabilities", "true_class", "hits"),
)


@dataclass
class SlideSummary:
    """Plain values, which JSON can hold. What is not known of a slide is None."""

    slide: str
    status: str
    score: float | None = None
    tumor_area_mm2: float | None = None
    largest_lesion_mm: float | None = None
    lesions: int | None = None
    suspicious_area_mm2: float | None = None
    suspicious_tiles: int | None = None
    highest_probability: float | None = None
    stain_distance: float | None = None
    label: str = ""
    split: str = ""
    group: str = ""
    seen: bool = False
    """Whether the model learned from this slide's group."""
    dice: float | None = None
    lesion_dice: float | None = None
    tiles_read: int = 0
    damaged_tiles: int = 0
    reason: str = ""
    files: dict[str, str] = field(default_factory=dict)
    """Each of its files' paths from OUT, by its column in slides.csv."""
    tiling: dict[str, Any] = field(default_factory=dict)
    """The other columns that `tile` gives a slide."""
    call: bool | None = None
    """Whether it has a lesion. None if it was not assessed, or is unfamiliar."""
    is_positive: bool | None = None
    """Whether it truly has one of the classes to detect."""
    has_outlines: bool = False
    areas_mm2: dict[str, float] = field(default_factory=dict)
    listed: list[dict[str, float]] = field(default_factory=list)
    """The `x`, `y` and `probability` of its most suspicious tiles."""
    probabilities: dict[str, float] = field(default_factory=dict)
    """Each class's, from a model of whole slides."""
    true_class: str = ""
    """Which of `probabilities` its label stands for, if any."""
    hits: list[float] | None = None
    """For the FROC, if all its lesions are known: the best score in each."""

    @property
    def is_wrong(self) -> bool:
        if self.probabilities:
            return self.call is not None and self.true_class not in ("", self.status)
        return None not in (self.call, self.is_positive) and self.call != self.is_positive

    def row(self) -> dict[str, Any]:
        """Its row of slides.csv."""
        own = {name: value for name, value in asdict(self).items() if name not in _NOT_COLUMNS}
        probabilities = {f"P({name})": value for name, value in self.probabilities.items()}
        return own | probabilities | self.files | self.tiling

    def add_map(self, result: SlideMap, tiles: pd.DataFrame, mpp: float) -> None:
        """`tiles` has each tile's `x` and `y`, and `mpp` is the slide's."""
        millimetres = mpp / 1000
        cell_mm2 = (result.grid.step * millimetres) ** 2
        counts = np.bincount(result.class_map - SUSPICIOUS, minlength=len(result.classes) + 1)
        suspicious_mm2, *class_mm2 = (counts * cell_mm2).tolist()
        own = result.probabilities[:, result.positive].sum(1).astype(float)
        suspicious = result.suspicious_tiles()
        self.tiles_read = len(tiles)
        self.status = result.status
        self.call = bool(result.lesions)
        self.score = result.score
        self.lesions = len(result.lesions)
        self.tumor_area_mm2 = sum(class_mm2[number] for number in result.positive)
        longest = max((lesion.length for lesion in result.lesions), default=0)
        self.largest_lesion_mm = longest * millimetres
        self.areas_mm2 = dict(zip(result.classes, class_mm2, strict=True))
        self.suspicious_area_mm2 = suspicious_mm2
        self.suspicious_tiles = len(suspicious)
        self.highest_probability = float(own.max())
        listed = tiles[["x", "y"]].assign(probability=own.round(4)).iloc[suspicious[:MOST_LISTED]]
        self.listed = listed.to_dict("records")

    def add_truth(self, result: SlideMap | None, truth: shapely.Geometry, mpp: float) -> np.ndarray:
        """Score the map against all of the slide's true lesions. None is a slide with no tiles.

        Returns:
            A mask of the tiles that are false detections.
        """
        if result is None:
            self.hits = match_detections(np.empty((0, 2)), np.empty(0), truth, mpp).hits
            self.dice = self.lesion_dice = None if truth.is_empty else 0.0
            return np.empty(0, bool)
        is_detection, matches = detect(result, truth, mpp)
        self.hits = matches.hits
        if not truth.is_empty:
            lesions = shapely.union_all([lesion.outline for lesion in result.lesions])
            self.lesion_dice = _dice(lesions, truth)
            # The call has scores of its own, so a slide that is not called is scored by its map.
            self.dice = _dice(lesions if result.lesions else result.suspicious_area, truth)
        is_detection[is_detection] = matches.is_false
        return is_detection


def detect(result: SlideMap, truth: shapely.Geometry, mpp: float) -> tuple[np.ndarray, Matches]:
    """A mask of the map's detections, and how they match the true lesions."""
    peaks = result.detections()
    points = result.grid.centres[peaks]
    return peaks, match_detections(points, result.map_probability[peaks], truth, mpp)


def _dice(found: shapely.Geometry, truth: shapely.Geometry) -> float:
    return float(2 * found.intersection(truth).area / (found.area + truth.area))
