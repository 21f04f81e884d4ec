"""The picture that a slide's map is drawn on: its tissue alone, as sharp as is cheap."""

import io
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from PIL import Image

from pass_ray.io import storage
from pass_ray.io.images import decode, resize
from pass_ray.io.slide import open_slide
from pass_ray.tiling.grid import TiledSlide

Box = tuple[int, int, int, int]  # x, y, width and height, in level-0 pixels.
_SIDE = 3200
_MOST_SIDE_READ = 6000
_MARGIN = 0.02


@dataclass(frozen=True)
class TissuePicture:
    jpeg: bytes
    box: Box

    @cached_property
    def pixels(self) -> np.ndarray:
        return decode(self.jpeg)

    @classmethod
    def of(cls, path: str, tiled: TiledSlide) -> "TissuePicture":
        """Of the tiles, and of any outline that lies beside them."""
        box = _tissue_box(tiled)
        scale = min(1, _SIDE / max(box[2:]))
        pixels = _from_thumbnail(tiled, box)
        slide = open_slide(path)
        side = max(box[2:])
        # A remote slide's scanned level has been fetched once, which is enough.
        first = tiled.record["level"] + 1 if storage.is_remote(path) else 0
        cheap = [each for each in slide.downsamples[first:] if side / each <= _MOST_SIDE_READ]
        if cheap and (wanted := round(side * min(scale, 1 / cheap[0]))) > max(pixels.shape[:2]):
            ((_, square),) = slide.read_boxes(np.array([box[:2]]), side, (wanted, wanted))
            if isinstance(square, np.ndarray):  # The thumbnail stands in for a damaged slide.
                width, height = (max(1, round(length * wanted / side)) for length in box[2:])
                pixels = square[:height, :width]
        return cls(compressed(shrunk(pixels, _SIDE)), box)


def shrunk(pixels: np.ndarray, side: int) -> np.ndarray:
    """`pixels`, with neither side longer than `side`."""
    height, width = pixels.shape[:2]
    scale = min(1, side / max(width, height))
    return resize(pixels, (max(1, round(width * scale)), max(1, round(height * scale))))


def compressed(pixels: np.ndarray) -> bytes:
    """A JPEG file for looking at, a third the size of one for analysis."""
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=85)
    return file.getvalue()


def _tissue_box(tiled: TiledSlide) -> Box:
    corners = tiled.tiles[["x", "y"]].to_numpy()
    drawn = [np.reshape(area.bounds, (2, 2)) for area in tiled.areas.values() if not area.is_empty]
    points = np.concatenate([corners, corners + tiled.tiles["extent"].iloc[0], *drawn])
    margin = _MARGIN * np.ptp(points, axis=0).max()
    first = np.array(tiled.bounds[:2])
    last = first + tiled.bounds[2:]
    start = np.clip(points.min(0) - margin, first, last - 1).astype(int)
    end = np.clip(points.max(0) + margin, start + 1, last).astype(int)
    left, top, width, height = np.append(start, end - start).tolist()
    return left, top, width, height


def _from_thumbnail(tiled: TiledSlide, box: Box) -> np.ndarray:
    scale = np.array(tiled.thumbnail.shape[1::-1]) / tiled.bounds[2:]
    start = (np.array(box[:2]) - tiled.bounds[:2]) * scale
    end = start + scale * box[2:]
    size = np.maximum(np.rint(end - start), 1).astype(int).tolist()
    area = (*start, *np.minimum(end, tiled.thumbnail.shape[1::-1]))
    return np.asarray(Image.fromarray(tiled.thumbnail).resize(size, box=area))
