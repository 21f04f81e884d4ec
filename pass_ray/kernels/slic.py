"""SLIC superpixels (Achanta et al., 2012), from coarse to fine.

Clustering and connectivity run on a copy shrunk until a superpixel is about nine pixels wide.
That settles how many superpixels there are, which is all that stitching needs from most images.
One more pass then redraws the borders at full resolution.
"""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import ArrayLike

from pass_ray.kernels.arrays import as_rgb, read_only
from pass_ray.kernels.jit import kernel
from pass_ray.kernels.slic_connectivity import drop_small_pieces, keep_largest_pieces

COMPACTNESS = 20.0
_COARSE_WIDTH = 9  # Pixels across a superpixel in the shrunk copy.
_ITERATIONS = 4
_SMALLEST_FRACTION = 0.25  # Of a grid cell. Smaller pieces are absorbed.
_BORDER_STIFFNESS = 6000.0  # Squared RGB distance that is worth one coarse pixel of distance.


def slic(image: ArrayLike, n_segments: int = 200, compactness: float = COMPACTNESS) -> np.ndarray:
    """Divide an image into superpixels.

    Args:
        image: (H, W, 3) uint8 RGB.
        n_segments: About how many superpixels to make.
        compactness: The CIELAB distance that is worth one superpixel's width. Higher is squarer.

    Returns:
        (H, W) int32 labels 0..n-1. Each label is one 4-connected piece.

    Raises:
        ValueError: The image is not uint8 RGB, or a setting is out of range.
    """
    return find_superpixels(as_rgb(image), n_segments, compactness).labels()


@dataclass(frozen=True)
class Superpixels:
    """An image's superpixels, found on a copy that is `factor` times smaller."""

    image: np.ndarray
    factor: int
    coarse_image: np.ndarray
    coarse_labels: np.ndarray
    count: int

    def labels(self) -> np.ndarray:
        """The same `count` superpixels at full resolution."""
        if self.factor == 1:
            return self.coarse_labels
        colours = superpixel_means(self.coarse_labels, self.coarse_image, self.count)[:3]
        labels = _redraw_borders(self.image, self.coarse_labels, colours, self.factor)
        keep_largest_pieces(labels, self.image, self.count)
        return labels


def find_superpixels(
    image: np.ndarray, n_segments: int, compactness: float = COMPACTNESS
) -> Superpixels:
    """The coarse stage of `slic`, for an image from `as_rgb`."""
    if n_segments < 1 or not 0 < compactness < 1e6:
        raise ValueError("n_segments must be at least 1, and compactness between 0 and 1e6.")
    height, width = image.shape[:2]
    step = max(1.0, math.sqrt(height * width / n_segments))
    factor = max(1, min(round(step / _COARSE_WIDTH), height, width, 256))
    coarse = image if factor == 1 else read_only(_shrink(image, factor))
    rows = max(1, min(round(height / step), n_segments, coarse.shape[0]))
    columns = max(1, min(round(n_segments / rows), coarse.shape[1]))
    cell_area = coarse.shape[0] * coarse.shape[1] / (rows * columns)
    lab = read_only(cv2.cvtColor(coarse, cv2.COLOR_RGB2Lab))
    labels = _cluster(lab, rows, columns, compactness**2 / cell_area)
    count = drop_small_pieces(labels, coarse, int(cell_area * _SMALLEST_FRACTION))
    return Superpixels(image, factor, coarse, labels, count)


@kernel
def superpixel_means(labels: np.ndarray, image: np.ndarray, count: int) -> np.ndarray:
    """(6, count) float32: each label's three mean channels, mean y, mean x, and area."""
    sums = np.zeros((count, 6), np.int64)
    for y in range(labels.shape[0]):
        for x in range(labels.shape[1]):
            label = np.uint32(labels[y, x])
            sums[label, 0] += image[y, x, 0]
            sums[label, 1] += image[y, x, 1]
            sums[label, 2] += image[y, x, 2]
            sums[label, 3] += y
            sums[label, 4] += x
            sums[label, 5] += 1
    means = np.empty((6, count), np.float32)
    for index in range(count):
        area = sums[index, 5]
        for feature in range(5):  # An empty cluster goes out of every pixel's reach.
            means[feature, index] = sums[index, feature] / area if area else 1e9
        means[5, index] = area
    return means


@kernel
def _shrink(image: np.ndarray, factor: int) -> np.ndarray:
    """Block means. Twice as fast as OpenCV's, which is vectorised only for a factor of 2."""
    height, width = image.shape[0] // factor, image.shape[1] // factor
    coarse = np.empty((height, width, 3), np.uint8)
    sums = np.empty(image.shape[1] * 3, np.uint16)
    scale = 1.0 / (factor * factor)
    for y in range(height):
        sums[:] = 0
        for line in range(y * factor, (y + 1) * factor):
            row = image[line].ravel()
            for at in range(sums.size):
                sums[at] += row[at]
        for x in range(width):
            red = green = blue = 0
            for at in range(x * factor, (x + 1) * factor):
                red += sums[np.uint32(3 * at)]
                green += sums[np.uint32(3 * at + 1)]
                blue += sums[np.uint32(3 * at + 2)]
            coarse[y, x, 0] = np.uint8(red * scale + 0.5)
            coarse[y, x, 1] = np.uint8(green * scale + 0.5)
            coarse[y, x, 2] = np.uint8(blue * scale + 0.5)
    return coarse


@kernel
def _cluster(lab: np.ndarray, rows: int, columns: int, spatial_weight: float) -> np.ndarray:
    """k-means in which each pixel chooses among the clusters of the nine nearest grid cells."""
    height, width = lab.shape[:2]
    planes = np.empty((height, 4, width), np.float32)
    labels = np.empty((height, width), np.int32)
    cell = np.empty(width, np.int32)
    for x in range(width):
        cell[x] = x * columns // width
    for y in range(height):
        for x in range(width):
            for channel in range(3):
                planes[y, channel, x] = lab[y, x, channel]
            planes[y, 3, x] = x
            labels[y, x] = y * rows // height * columns + cell[x]
    # Each candidate is repeated along a whole row, so that the inner loop is contiguous.
    candidate_rows = np.empty((3, 3, 6, width), np.float32)
    nearest = np.empty(width, np.float32)
    for _ in range(_ITERATIONS):
        centres = superpixel_means(labels, lab, rows * columns)
        ready = 0
        for y in range(height):
            row = y * rows // height
            while ready <= min(row + 1, rows - 1):
                for side in range(3):
                    for x in range(width):
                        label = np.uint32(
                            ready * columns + min(max(cell[x] + side - 1, 0), columns - 1)
                        )
                        for feature in range(5):
                            candidate_rows[ready % 3, side, feature, x] = centres[feature, label]
                        candidate_rows[ready % 3, side, 5, x] = label
                ready += 1
            nearest[:] = np.inf
            for near in range(max(row - 1, 0), min(row + 2, rows)):
                for side in range(3):
                    candidates = candidate_rows[near % 3, side]
                    _claim(planes[y], y, candidates, spatial_weight, nearest, labels[y])
    return labels


@kernel
def _claim(
    pixels: np.ndarray,
    y: int,
    centres: np.ndarray,
    spatial_weight: float,
    nearest: np.ndarray,
    labels: np.ndarray,
) -> None:
    """Give each pixel of a row to its candidate in `centres`, if that is the nearest so far."""
    weight = np.float32(spatial_weight)
    row = np.float32(y)
    for x in range(labels.size):
        light = (pixels[0, x] - centres[0, x]) * np.float32(100 / 255)  # OpenCV stretches L.
        a, b = pixels[1, x] - centres[1, x], pixels[2, x] - centres[2, x]
        dy, dx = row - centres[3, x], pixels[3, x] - centres[4, x]
        distance = light * light + a * a + b * b + weight * (dy * dy + dx * dx)
        offered = np.int32(centres[5, x])
        held = labels[x]
        labels[x] = offered if distance < nearest[x] else held
        nearest[x] = min(distance, nearest[x])


@kernel
def _redraw_borders(
    image: np.ndarray, coarse: np.ndarray, colours: np.ndarray, factor: int
) -> np.ndarray:
    """Each pixel chooses, by colour and distance, among the four coarse pixels around it."""
    height, width = image.shape[:2]
    labels = np.empty((height, width), np.int32)
    stiffness = _BORDER_STIFFNESS / factor**2
    centre = (factor - 1) / 2
    # corners[line % 2, side]: red, green, blue, horizontal cost, label, for each x.
    corners = np.empty((2, 2, 5, width), np.float32)
    cell = np.empty((2, width), np.uint32)
    for side in range(2):
        for x in range(width):
            cell[side, x] = min(
                max(math.floor((x - centre) / factor) + side, 0), coarse.shape[1] - 1
            )
            corners[0, side, 3, x] = stiffness * (x - centre - cell[side, x] * factor) ** 2
            corners[1, side, 3, x] = corners[0, side, 3, x]
    ready = 0
    for y in range(height):
        line = math.floor((y - centre) / factor)
        top, bottom = min(max(line, 0), len(coarse) - 1), min(line + 1, len(coarse) - 1)
        while ready <= bottom:
            for side in range(2):
                corner = corners[ready % 2, side]
                for x in range(width):
                    label = np.uint32(coarse[ready, cell[side, x]])
                    for channel in range(3):
                        corner[channel, x] = colours[channel, label]
                    corner[4, x] = label
            ready += 1
        extra_cost = stiffness * (
            (y - centre - bottom * factor) ** 2 - (y - centre - top * factor) ** 2
        )
        _choose(image[y].ravel(), corners[top % 2], corners[bottom % 2], extra_cost, labels[y])
    for y in range(coarse.shape[0]):  # Anchors, so that no superpixel vanishes.
        for x in range(coarse.shape[1]):
            labels[y * factor + factor // 2, x * factor + factor // 2] = coarse[y, x]
    return labels


@kernel
def _choose(
    pixels: np.ndarray, top: np.ndarray, bottom: np.ndarray, extra_cost: float, labels: np.ndarray
) -> None:
    """Label one row. The `bottom` corners cost `extra_cost` more than the `top` ones."""
    for x in range(labels.size):
        red = np.float32(pixels[3 * x])
        green = np.float32(pixels[3 * x + 1])
        blue = np.float32(pixels[3 * x + 2])
        best = np.float32(np.inf)
        label = np.float32(0)
        for side in range(2):
            r, g, b = red - top[side, 0, x], green - top[side, 1, x], blue - top[side, 2, x]
            upper = r * r + g * g + b * b + top[side, 3, x]
            r = red - bottom[side, 0, x]
            g = green - bottom[side, 1, x]
            b = blue - bottom[side, 2, x]
            lower = r * r + g * g + b * b + bottom[side, 3, x] + np.float32(extra_cost)
            above = top[side, 4, x]
            below = bottom[side, 4, x]
            offered = above if upper <= lower else below
            cost = min(upper, lower)
            label = offered if cost < best else label
            best = min(cost, best)
        labels[x] = np.int32(label)
