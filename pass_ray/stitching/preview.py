"""preview.png: for each class, one stitched patch and how it was made."""

from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageOps

from pass_ray.data.donors import DonorPool
from pass_ray.messages import printable
from pass_ray.reports.drawing import COLOURS, font

MAX_CLASSES = 64
_CELL, _GAP, _CAPTION, _FRAME = 224, 8, 22, 4
_MAX_DONORS = len(COLOURS)


def draw_preview(pool: DonorPool, labels: Sequence[str]) -> np.ndarray:
    """A row for each class, showing its first stitched patch."""
    return np.vstack([_row(pool, label) for label in labels[:MAX_CLASSES]])


def _row(pool: DonorPool, label: str) -> np.ndarray:
    made = pool.make(label, 0)
    colours = np.array(COLOURS, np.uint8)[made.regions % len(COLOURS)]
    cells = [
        (f"donor {index + 1} of {pool.parts}", _framed(pool.read(donor), COLOURS[index]))
        for index, donor in enumerate(made.donors[:_MAX_DONORS])
    ]
    if pool.method == "slic":
        guide, superpixels = pool.stitcher.guide(made.donors)
        caption = f"{superpixels.max() + 1} superpixels, donor {made.donors.index(guide) + 1}"
        cells.append((caption, _outlined(pool.read(guide), superpixels)))
        colours = cv2.addWeighted(colours, 0.4, pool.read(guide), 0.6, 0)
    cells += [("regions", _outlined(colours, made.regions)), ("result", _fitted(made.image))]
    height = 2 * _CAPTION + cells[0][1].height + _GAP
    row = Image.new("RGB", (len(cells) * (_CELL + _GAP) + _GAP, height), "white")
    draw = ImageDraw.Draw(row)
    draw.text((_GAP, 3), printable(label)[:200].replace("\n", " "), "black", font(17))
    for index, (caption, picture) in enumerate(cells):
        left = _GAP + index * (_CELL + _GAP)
        draw.text((left, _CAPTION + 3), caption, "dimgray", font(13))
        row.paste(picture, (left, 2 * _CAPTION))
    return np.asarray(row)


def _fitted(
    image: np.ndarray, resample: Image.Resampling = Image.Resampling.BILINEAR
) -> Image.Image:
    return ImageOps.contain(Image.fromarray(image), (_CELL, _CELL), resample)


def _framed(image: np.ndarray, colour: tuple[int, int, int]) -> Image.Image:
    picture = _fitted(image)
    ImageDraw.Draw(picture).rectangle(
        (0, 0, picture.width - 1, picture.height - 1), None, colour, _FRAME
    )
    return picture


def _outlined(image: np.ndarray, labels: np.ndarray) -> Image.Image:
    picture = np.array(_fitted(image))
    labels = np.asarray(_fitted(labels.astype(np.int32), Image.Resampling.NEAREST))
    picture[1:][labels[1:] != labels[:-1]] = 0
    picture[:, 1:][labels[:, 1:] != labels[:, :-1]] = 0
    return Image.fromarray(picture)
