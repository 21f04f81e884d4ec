"""A slide's tiles as cells of a grid, on which neighbours are averaged and regions are found."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
import shapely
from scipy import ndimage

# The standard deviation of the averaging, in tiles. A model's errors are shared by near tiles, so
# a wider average blurs borders and removes little more noise.
_SMOOTHING_TILES = 1.0
_TOUCHING = np.ones((3, 3), bool)


@dataclass(frozen=True)
class TileGrid:
    """Each tile stands for the square of side `step` about its centre. All is in level-0 pixels.

    Every array that a method takes or gives has a value for each tile, unless it says otherwise.
    """

    cells: np.ndarray
    """Each tile's (column, row), from 0."""
    origin: np.ndarray
    """The (x, y) of the first cell's corner."""
    step: float
    extent: int
    """A tile's side."""

    @classmethod
    def of(cls, corners: np.ndarray, step: float, extent: int) -> "TileGrid":
        """From the (x, y) corners of one or more tiles."""
        steps = np.rint(corners / step).astype(np.int64)
        first = steps.min(0)
        return cls(steps - first, first * step + (extent - step) / 2, step, extent)

    def __len__(self) -> int:
        return len(self.cells)

    @cached_property
    def shape(self) -> tuple[int, int]:
        columns, rows = (self.cells.max(0) + 1).tolist()
        return rows, columns

    @property
    def centres(self) -> np.ndarray:
        return self.origin + self.step * (self.cells + 0.5)

    @property
    def cells_per_tile(self) -> float:
        """How many cells lie along a tile's side: over 1 if tiles overlap."""
        return max(self.extent / self.step, 1.0)

    def paint(self, values: np.ndarray, fill: float = 0) -> np.ndarray:
        """A picture of `values` with a pixel for each cell, and `fill` where there is no tile."""
        picture = np.full(self.shape + values.shape[1:], fill, values.dtype)
        picture[self.cells[:, 1], self.cells[:, 0]] = values
        return picture

    def smooth(self, values: np.ndarray) -> np.ndarray:
        """The Gaussian-weighted mean of the tiles around each. Glass has no say."""
        return self._weighted_sum(values, self._kernel) / self._total_weight

    @cached_property
    def noise_left(self) -> np.ndarray:
        """The fraction of independent errors' variance that `smooth` leaves: 1 for a lone tile."""
        squares = self._weighted_sum(np.ones(len(self)), self._kernel**2)
        return np.minimum(self.cells_per_tile**2 * squares / self._total_weight**2, 1.0)

    def regions(self, mask: np.ndarray) -> np.ndarray:
        """Numbers the sets of `mask`'s tiles that share an edge or a corner, from 1. Others: 0."""
        return self._at_tiles(ndimage.label(self.paint(mask), _TOUCHING)[0])

    def local_maxima(self, values: np.ndarray) -> np.ndarray:
        """A mask of the tiles that no other exceeds within one tile's side."""
        side = 2 * round(self.cells_per_tile) + 1
        return values >= self._at_tiles(ndimage.maximum_filter(self.paint(values, -np.inf), side))

    def outlines(self, numbers: np.ndarray) -> dict[int, shapely.Geometry]:
        """The area of the cells that have each of `numbers`, other than 0."""
        padded = np.pad(self.paint(numbers), ((0, 0), (1, 1)))
        rows, columns = np.nonzero(np.diff(padded, axis=1))
        # A run of equal cells goes from one change to the next. The last in each row is blank.
        owners = padded[rows, columns + 1]
        starts = np.flatnonzero(owners)
        starts = starts[np.argsort(owners[starts], kind="stable")]
        edges = np.array([columns[starts], rows[starts], columns[starts + 1], rows[starts] + 1])
        runs = shapely.box(*np.rint(self.step * edges + np.tile(self.origin, 2)[:, None]))
        present, firsts = np.unique(owners[starts], return_index=True)
        return {
            number: shapely.union_all(pieces).simplify(0)
            for number, pieces in zip(present.tolist(), np.split(runs, firsts)[1:], strict=True)
        }

    @cached_property
    def _kernel(self) -> np.ndarray:
        sigma = _SMOOTHING_TILES * self.extent / self.step
        return cv2.getGaussianKernel(2 * round(3 * sigma) + 1, sigma)

    @cached_property
    def _total_weight(self) -> np.ndarray:
        return self._weighted_sum(np.ones(len(self)), self._kernel)

    def _weighted_sum(self, values: np.ndarray, kernel: np.ndarray) -> np.ndarray:
        picture = self.paint(values.astype(np.float64))
        summed = cv2.sepFilter2D(picture, -1, kernel, kernel, borderType=cv2.BORDER_CONSTANT)
        return self._at_tiles(summed)

    def _at_tiles(self, picture: np.ndarray) -> np.ndarray:
        return picture[self.cells[:, 1], self.cells[:, 0]]
