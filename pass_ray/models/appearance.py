"""The stains of a model's training patches, by which it knows input that it was not made for.

A patch's hue is the direction of its mean colour's optical density. That follows which dyes are
there, and hardly how much of them, how much glass the patch shows, or its resolution.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from pass_ray.data.patches import read_rows
from pass_ray.io import storage
from pass_ray.io.rows import is_box

_SAMPLE = 400
_MOST_COPIED_SLIDES = 16
_SIDE = 32
_PALEST = 0.3  # Under this optical density, the glass's tint outweighs the dyes.
_NEIGHBOUR = 5  # So that a few odd training patches make nothing familiar.
# Haematoxylin and eosin from other laboratories lies up to 2° away, and other stains 4° or more.
_LEAST_LIMIT_DEGREES = 3.0


@dataclass(frozen=True)
class Appearance:
    """The hues of a sample of training patches, and how far from them familiar tissue lies."""

    hues: tuple[tuple[float, ...], ...]
    limit_degrees: float

    @classmethod
    def of(cls, rows: pd.DataFrame) -> "Appearance | None":
        """Reads a bounded sample of the manifest `rows`. None if too few show any stain."""
        hues = stain_hues(read_rows(_sample(rows), (_SIDE, _SIDE))[1])
        hues = hues[~np.isnan(hues[:, 0])].round(3)
        if len(hues) <= _NEIGHBOUR:
            return None
        usual = np.median(_degrees_to_neighbour(hues, hues, _NEIGHBOUR + 1))
        limit = max(_LEAST_LIMIT_DEGREES, round(2 * float(usual), 1))
        return cls(tuple(map(tuple, hues.tolist())), limit)

    def distances(self, images: Sequence[np.ndarray]) -> np.ndarray:
        """Each RGB patch's distance from the training hues, where 1 is the limit. NaN if pale."""
        degrees = _degrees_to_neighbour(stain_hues(images), np.array(self.hues), _NEIGHBOUR)
        return degrees / self.limit_degrees


def _sample(rows: pd.DataFrame) -> pd.DataFrame:
    """Rows drawn at random, but from only a few of the slides that would be fetched whole."""
    rows = rows.sort_values("id")
    sample = _drawn(rows)
    remote = list(filter(storage.is_remote, sample["path"][is_box(sample)].unique()))
    if len(remote) <= _MOST_COPIED_SLIDES:
        return sample
    from pass_ray.io.slide import copied_slides

    copied = copied_slides(remote)
    unwanted = [path for path in remote if path in copied][_MOST_COPIED_SLIDES:]
    kept = set(sample["path"]) - set(unwanted)
    return _drawn(rows[rows["path"].isin(kept)]) if unwanted else sample


def _drawn(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.sample(min(len(rows), _SAMPLE), random_state=0)


def stain_hues(images: Sequence[np.ndarray]) -> np.ndarray:
    """An (N, 3) unit vector for each uint8 RGB patch, or NaN for one that is too pale."""
    colours = np.array([cv2.mean(image)[:3] for image in images]).reshape(-1, 3)
    densities = -np.log((colours + 1) / 256)
    lengths = np.linalg.norm(densities, axis=1, keepdims=True)
    return densities / np.where(lengths >= _PALEST, lengths, np.nan)


def is_unfamiliar(distances: np.ndarray) -> bool:
    """Whether most of the stained patches with these `distances` lie past the limit."""
    return bool((distances > 1).sum() > (distances <= 1).sum())


def _degrees_to_neighbour(hues: np.ndarray, known: np.ndarray, rank: int) -> np.ndarray:
    return np.degrees(np.partition(cdist(hues, known), rank - 1, axis=1)[:, rank - 1])
