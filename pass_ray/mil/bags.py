"""Training bags in memory, and new bags stitched from regions of several slides."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import isqrt

import numpy as np

from pass_ray.models.affine import Affine

_GUARD_TILES = 3  # A region is judged by the mean score of this many of its highest tiles.


@dataclass(frozen=True)
class Bag:
    """A slide's tiles, or a bounded choice of them."""

    points: np.ndarray
    """(N, D) float32."""
    corners: np.ndarray
    """(N, 2): x and y."""
    is_random: np.ndarray
    """Which tiles are a fair sample of the slide. The others were added for their high scores."""
    tiles: int
    """How many the whole slide has."""
    target: int


class PackedBags:
    """Bags in one array, so that a step over all of them is one product."""

    def __init__(self, bags: Sequence[Bag]) -> None:
        lengths = np.array([len(bag.points) for bag in bags])
        self.points = np.concatenate([bag.points for bag in bags])
        self.is_random = np.concatenate([bag.is_random for bag in bags])
        self.tiles = np.array([bag.tiles for bag in bags])
        self.targets = np.array([bag.target for bag in bags])
        self.bag_of_tile = np.repeat(np.arange(len(bags)), lengths)
        self._starts = lengths.cumsum() - lengths

    def sums(self, values: np.ndarray) -> np.ndarray:
        """For each bag, the sum of its tiles' `values`."""
        return np.add.reduceat(values, self._starts)

    def means(self, values: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """For each bag, the mean of (N, D) `values` over the tiles that `mask` marks."""
        counts = np.bincount(self.bag_of_tile[mask])
        sums = np.add.reduceat(values[mask], counts.cumsum() - counts)
        return sums / counts[:, None].astype(values.dtype)

    def softmax(self, scores: np.ndarray) -> np.ndarray:
        """Weights that sum to 1 in each bag."""
        weights = np.exp(scores - np.maximum.reduceat(scores, self._starts)[self.bag_of_tile])
        return weights / self.sums(weights)[self.bag_of_tile]

    def ranks(self, scores: np.ndarray) -> np.ndarray:
        """Each tile's place in its bag, from 0 for the highest score."""
        ranks = np.empty(len(scores), np.int64)
        places = np.arange(len(scores)) - self._starts[self.bag_of_tile]
        ranks[np.lexsort((-scores, self.bag_of_tile))] = places
        return ranks


def class_weights(targets: np.ndarray) -> np.ndarray:
    """A weight for each row, so that classes weigh equally and the mean weight is 1."""
    sizes = np.bincount(targets)
    return len(targets) / np.count_nonzero(sizes) / sizes[targets]


def regions(corners: np.ndarray, parts: int) -> np.ndarray:
    """Each tile's region: rectangles of about as many tiles, in rows as near square as possible."""
    numbers = np.empty(len(corners), np.int64)
    downwards = np.lexsort(corners.T)
    slots = np.arange(len(corners)) * parts // len(corners)
    for row in np.array_split(np.arange(parts), isqrt(parts)):
        in_row = np.isin(slots, row)
        tiles = downwards[in_row]
        numbers[tiles[np.argsort(corners[tiles, 0], kind="stable")]] = slots[in_row]
    return numbers


def stitched_bags(
    bags: Sequence[Bag],
    parts: int,
    tile_scores: Affine,
    rng: np.random.Generator,
) -> list[Bag]:
    """A new bag for each of `bags`, from `parts` regions of as many slides of its class.

    A region of a positive slide may hold no lesion. So the bag itself gives the region with its
    highest (N, classes) `tile_scores`, and other slides fill the other places.
    """
    layouts = [regions(bag.corners, parts) for bag in bags]
    targets = np.array([bag.target for bag in bags])
    stitched = []
    for index, bag in enumerate(bags):
        kept = _likeliest_region(tile_scores(bag.points)[:, bag.target], layouts[index], rng)
        others = np.flatnonzero((targets == bag.target) & (np.arange(len(bags)) != index))
        others = others if len(others) else np.array([index])
        donors = rng.choice(others, parts - 1, replace=len(others) < parts - 1).tolist()
        donors.insert(kept, index)
        pieces = [(bags[donor], layouts[donor] == place) for place, donor in enumerate(donors)]
        is_random = np.concatenate([donor.is_random[mask] for donor, mask in pieces])
        stitched.append(
            Bag(
                np.concatenate([donor.points[mask] for donor, mask in pieces]),
                np.concatenate([donor.corners[mask] for donor, mask in pieces]),
                is_random | ~is_random.any(),  # Every bag needs a sample, for its mean.
                round(sum(donor.tiles * mask.mean() for donor, mask in pieces)),
                bag.target,
            )
        )
    return stitched


def _likeliest_region(scores: np.ndarray, layout: np.ndarray, rng: np.random.Generator) -> int:
    """Ties, as for a healthy class whose scores are all 0, go to a region drawn at random."""
    present = rng.permutation(np.unique(layout))
    peaks = [np.sort(scores[layout == region])[-_GUARD_TILES:].mean() for region in present]
    return int(present[np.argmax(peaks)])
