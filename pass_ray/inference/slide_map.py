"""From the probabilities of a slide's tiles to its lesions, its classes and its call."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import shapely
from scipy import special
from scipy.spatial.distance import pdist

from pass_ray.evaluation.classes import means_disease
from pass_ray.inference.lesion_rule import LesionRule, Lesions
from pass_ray.inference.tile_grid import TileGrid
from pass_ray.io.names import NORMAL

SUSPICIOUS = -1  # In a class map: tissue that reaches the threshold, and is in no lesion.
SUSPICIOUS_NAME = "suspicious"


@dataclass(frozen=True)
class Lesion:
    """Touching tiles of the classes to detect, in level-0 pixels."""

    outline: shapely.Geometry
    score: float
    """The map's highest probability in it."""
    name: str
    """The class that most of it has."""

    @property
    def length(self) -> float:
        return float(pdist(shapely.get_coordinates(self.outline.convex_hull)).max())


@dataclass(frozen=True)
class SlideMap:
    """One slide's result. Each array has a value for each tile."""

    rule: LesionRule
    wary_rule: LesionRule
    """Its cuts are lower. A slide that passes them alone is neither called nor cleared."""
    classes: Sequence[str]
    positive: Sequence[int]
    probabilities: np.ndarray
    """The model's own, for each class."""
    own: np.ndarray
    """Each tile's log-odds of `positive`, before its neighbours have a say."""

    @property
    def grid(self) -> TileGrid:
        return self.rule.grid

    @cached_property
    def found(self) -> Lesions:
        return self.rule(self.own, self.grid.smooth(self.own))

    @cached_property
    def map_probability(self) -> np.ndarray:
        return special.expit(self.found.evidence).astype(np.float32)

    @property
    def score(self) -> float:
        """From 0 to 1, and over 0.5 just if there is a lesion. It allows for the slide's size."""
        return float(special.expit(self.found.excess))

    @cached_property
    def lesions(self) -> list[Lesion]:
        """The highest score first."""
        scores = np.zeros(self.found.numbers.max() + 1)
        np.maximum.at(scores, self.found.numbers, self.map_probability)
        counts = np.zeros((len(scores), len(self.classes)), int)
        np.add.at(counts, (self.found.numbers, self.class_map), 1)
        lesions = [
            Lesion(outline, float(scores[number]), self.classes[counts[number].argmax()])
            for number, outline in self.grid.outlines(self.found.numbers).items()
        ]
        return sorted(lesions, key=lambda lesion: -lesion.score)

    @cached_property
    def class_map(self) -> np.ndarray:
        """Each tile's class number, or `SUSPICIOUS`. Lesions alone have the classes to detect."""
        logs = np.log(np.maximum(self.probabilities, 1e-6))
        smoothed = np.column_stack([self.grid.smooth(column) for column in logs.T])
        in_lesion = self.found.numbers > 0
        allowed = np.isin(np.arange(len(self.classes)), self.positive) == in_lesion[:, None]
        likeliest = np.where(allowed, smoothed, -np.inf).argmax(1)
        reaches = self.found.evidence >= self.rule.border
        return np.where(reaches & ~in_lesion, SUSPICIOUS, likeliest)

    def class_name(self, number: int) -> str:
        return SUSPICIOUS_NAME if number == SUSPICIOUS else self.classes[number]

    @cached_property
    def class_areas(self) -> dict[int, shapely.Geometry]:
        """The outline of each value that `class_map` has."""
        outlines = self.grid.outlines(self.class_map - SUSPICIOUS + 1)
        return {number + SUSPICIOUS - 1: outline for number, outline in outlines.items()}

    @property
    def suspicious_area(self) -> shapely.Geometry:
        return self.class_areas.get(SUSPICIOUS, shapely.Polygon())

    @property
    def status(self) -> str:
        """The class that most of the lesions' area has, `suspicious`, `normal` or `no CLASS`.

        A slide is `normal` only if every class on its map has a name for healthy tissue.
        """
        counts = np.bincount(self.class_map[self.class_map != SUSPICIOUS], None, len(self.classes))
        if self.lesions:
            return self.classes[max(self.positive, key=lambda number: counts[number])]
        if self.wary_rule(self.own, self.grid.smooth(self.own)).excess > 0:
            return SUSPICIOUS_NAME
        present = [name for name, count in zip(self.classes, counts, strict=True) if count]
        healthy = [means_disease(name) is False for name in present]
        if healthy and all(healthy):
            return NORMAL
        return "no " + " or ".join(self.classes[number] for number in self.positive)

    def detections(self) -> np.ndarray:
        """A mask of the map's local maxima, however low, for the FROC.

        Averaging merges small lesions that lie close, so a maximum of the tiles' own evidence
        counts too, if it is beyond normal tissue's.
        """
        stands_out = self.grid.local_maxima(self.own) & (self.own > self.rule.beyond_normal)
        return self.grid.local_maxima(self.found.evidence) | stands_out

    def suspicious_tiles(self) -> np.ndarray:
        """The index of the strongest tile in each patch of tiles that reach the threshold alone.

        Patches that touch a lesion are its fringe, and are left out. The strongest comes first.
        """
        in_lesion = self.found.numbers > 0
        regions = self.grid.regions((self.own >= self.rule.border) | in_lesion)
        apart = np.flatnonzero((regions > 0) & ~np.isin(regions, regions[in_lesion]))
        apart = apart[np.argsort(-self.own[apart], kind="stable")]
        return apart[np.sort(np.unique(regions[apart], return_index=True)[1])]

    def top_tiles(self) -> np.ndarray:
        """The indices of the lesions' local maxima of own evidence, the strongest first."""
        inside = self.found.numbers > 0
        peaks = np.flatnonzero(inside & self.grid.local_maxima(np.where(inside, self.own, -np.inf)))
        return peaks[np.argsort(-self.own[peaks], kind="stable")]
