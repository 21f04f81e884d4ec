"""How much of each box of a grid on a slide is tissue."""

import math
from dataclasses import dataclass

import numpy as np

from pass_ray.io.images import UnreadableError, resize
from pass_ray.io.slide import Slide
from pass_ray.kernels.artefacts import PICTURE_SIDE, artefact_mask
from pass_ray.kernels.tissue import covered_fraction, glass_colour, is_dark_field, tissue_mask

_MASK_SIDE = 4096
_MASK_PIXELS_PER_TILE = 16


@dataclass(frozen=True)
class SlideTissue:
    """The picture and the masks cover the slide's bounds. The fractions are a box each, by rows."""

    thumbnail: np.ndarray
    tissue: np.ndarray
    artefacts: np.ndarray
    fractions: np.ndarray
    artefact_fractions: np.ndarray


def find_tissue(
    slide: Slide, xs: np.ndarray, ys: np.ndarray, extent: int, protected: np.ndarray
) -> SlideTissue:
    """Measure the square of side `extent` at each y of `ys` and x of `xs`.

    Nothing is taken for an artefact in the boxes where `protected` is true. Raises UnreadableError
    for a slide that is not brightfield.
    """
    left, top, width, height = slide.bounds
    mask_downsample = max(1, extent / _MASK_PIXELS_PER_TILE, max(width, height) / _MASK_SIDE)
    picture_downsample = max(1, max(width, height) / PICTURE_SIDE)
    small, thumbnail = _thumbnails(slide, mask_downsample, picture_downsample)
    size = slide.thumbnail_size(mask_downsample)
    if is_dark_field(small):
        raise UnreadableError(
            "its background is black, as in fluorescence; only brightfield is supported"
        )
    glass = glass_colour(small)
    artefacts = artefact_mask(resize(thumbnail, slide.thumbnail_size(picture_downsample)), glass)
    # A pixel that is partly ink would pass for pale tissue.
    artefacts = resize(artefacts.view(np.uint8) * 255, size) > 0

    # From here on, boxes are in the masks' pixels.
    xs = (xs - left) * size[0] / width
    ys = (ys - top) * size[1] / height
    across = extent * size[0] / width
    down = extent * size[1] / height
    artefact_fractions = np.zeros(len(protected))
    if artefacts.any():
        artefact_fractions = covered_fraction(artefacts, xs, ys, across, down).ravel()
    for index in np.flatnonzero(protected & (artefact_fractions > 0)):
        row, column = divmod(index, len(xs))
        artefacts[_span(ys[row], down), _span(xs[column], across)] = False
    tissue = tissue_mask(small, glass, artefacts)
    fractions = covered_fraction(tissue, xs, ys, across, down).ravel()
    return SlideTissue(thumbnail, tissue, artefacts & ~tissue, fractions, artefact_fractions)


def tissue_fractions(
    tissue: np.ndarray, bounds: tuple[int, ...], corners: np.ndarray, extent: int
) -> np.ndarray:
    """The fraction of tissue in the square at each (x, y), by a mask that covers `bounds`."""
    scale = np.divide(tissue.shape[::-1], bounds[2:])
    across, down = extent * scale
    starts = (corners - bounds[:2]) * scale
    return np.array([tissue[_span(y, down), _span(x, across)].mean() for x, y in starts], float)


def _thumbnails(slide: Slide, downsample: float, finest: float) -> tuple[np.ndarray, np.ndarray]:
    """One at `downsample`, and one that is about as fine as `finest` if that is finer."""
    if downsample <= finest:
        return (slide.thumbnail(downsample),) * 2
    if slide.level_for(downsample) != slide.level_for(finest):
        return slide.thumbnail(downsample), slide.thumbnail(finest)
    # One reading serves both. Shrinking again by a whole factor adds no blur.
    width, height = slide.thumbnail_size(downsample)
    factor = min(math.ceil(downsample / finest), int(downsample))
    fine = slide.thumbnail(downsample, (width * factor, height * factor))
    return resize(fine, (width, height)), fine


def _span(start: float, length: float) -> slice:
    return slice(max(0, math.floor(start)), math.ceil(start + length))
