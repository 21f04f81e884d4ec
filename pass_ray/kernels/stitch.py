"""Patch stitching (Wang et al., arXiv 2502.16162): region i of the result comes from donor i."""

import math
from collections.abc import Callable, Iterator, Sequence

import cv2
import numpy as np
from numpy.typing import ArrayLike

from pass_ray.kernels.arrays import as_rgb
from pass_ray.kernels.regions import merge_superpixels, rectangles
from pass_ray.kernels.seeds import Seed, from_seed
from pass_ray.kernels.slic import Superpixels, find_superpixels

MAX_PARTS = 256  # A region map is one byte a pixel.


def stitch(
    images: Sequence[ArrayLike], method: str = "slic", seed: Seed | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Stitch P images into one.

    Args:
        images: From 2 to 256 (H, W, 3) uint8 RGB images of one size.
        method: "rec" for equal rectangles, or "slic" for regions made of the superpixels of
            whichever image has the most.
        seed: Chooses the layout. Without it each call draws afresh, following
            `np.random.seed`.

    Returns:
        The (H, W, 3) uint8 image and its (H, W) uint8 region map:
        `image[regions == i]` comes from `images[i]`.

    Raises:
        ValueError: The images differ in size, are too small or too many, or are not uint8 RGB.
    """
    donors = [as_rgb(image) for image in images]
    if len(shapes := {donor.shape for donor in donors}) > 1:
        raise ValueError(f"The images must have one size, not {sorted(shapes)}.")
    stitcher = Stitcher(donors.__getitem__, method, len(donors))
    return stitcher(range(len(donors)), from_seed(seed))


def smallest_side(parts: int) -> int:
    """The fewest pixels a side that leave room for `parts` regions."""
    return 4 * math.ceil(math.sqrt(parts))


def shuffled(count: int, expected: int, rng: np.random.Generator) -> Iterator[int]:
    """0..count-1 in random order. Taking just `expected` of them costs no full shuffle."""
    first = rng.choice(count, min(expected, count), replace=False)
    yield from first.tolist()
    yield from rng.permutation(np.delete(np.arange(count), first)).tolist()


class Stitcher:
    """Stitches donors that `read` fetches by number, holding two at a time."""

    def __init__(self, read: Callable[[int], np.ndarray], method: str, parts: int) -> None:
        if method not in ("rec", "slic"):
            raise ValueError(f"The method must be 'rec' or 'slic', not {method!r}.")
        if not 2 <= parts <= MAX_PARTS:
            raise ValueError(f"Stitching takes from 2 to {MAX_PARTS} images, not {parts}.")
        self._read = read
        self._method = method
        self._parts = parts
        self._segments = max(200, 20 * parts)
        self._counts: dict[int, int] = {}

    def __call__(
        self, donors: Sequence[int], rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        image = self._read(donors[0]).copy()
        if min(image.shape[:2]) < (needed := smallest_side(self._parts)):
            raise ValueError(f"{self._parts} regions need images of at least {needed} px a side.")
        if self._method == "rec":
            regions = rectangles(image.shape[:2], self._parts, rng)
        else:
            guide, labels = self.guide(donors)
            regions = merge_superpixels(labels, as_rgb(self._read(guide)), self._parts, rng)
        for region, donor in enumerate(donors[1:], 1):
            cv2.copyTo(self._read(donor), (regions == region).view(np.uint8), image)
        return image, regions

    def guide(self, donors: Sequence[int]) -> tuple[int, np.ndarray]:
        """The first of the donors with the most superpixels, and its superpixels."""
        guide = donors[0]
        found: Superpixels | None = None  # The guide's, if they have just been counted.
        for place, donor in enumerate(donors):
            counted = None if donor in self._counts else self._superpixels(donor)
            if not place or self._counts[donor] > self._counts[guide]:
                guide, found = donor, counted
        return guide, (found or self._superpixels(guide)).labels()

    def _superpixels(self, donor: int) -> Superpixels:
        found = find_superpixels(as_rgb(self._read(donor)), self._segments)
        self._counts[donor] = found.count
        return found
