"""A slide's map as pictures: layers with a pixel for each cell, and figures with a legend."""

import cv2
import numpy as np
import shapely
from PIL import Image, ImageDraw

from pass_ray.inference.colours import (
    ANNOTATION,
    LEAST_HEAT,
    LESION,
    SUSPECTED,
    Colour,
    class_colours,
    heat_colours,
)
from pass_ray.inference.slide_map import SUSPICIOUS_NAME, SlideMap
from pass_ray.inference.slide_page import Layer
from pass_ray.inference.tile_grid import TileGrid
from pass_ray.inference.tissue_picture import TissuePicture
from pass_ray.reports.drawing import font
from pass_ray.tiling.overview import Canvas

LEGEND_LEVELS = (1.0, 0.75, 0.5, LEAST_HEAT)
_CLASS_OPACITY = 150
_TYPICAL_TISSUE = np.array([235, 205, 220])


def heat_layer(grid: TileGrid, probabilities: np.ndarray) -> np.ndarray:
    """An RGBA picture with a pixel for each cell."""
    return heat_colours(grid.paint(probabilities))


def class_layer(result: SlideMap) -> np.ndarray:
    """An RGBA picture with a pixel for each cell."""
    colours = class_colours(result.classes, result.positive)
    tints = np.zeros((len(result.grid), 4), np.uint8)
    for number, colour in colours.items():
        tints[result.class_map == number] = (*colour, _CLASS_OPACITY)
    return result.grid.paint(tints)


def heat_swatch(probability: float) -> Colour:
    """How the heat layer looks over typical tissue."""
    *colour, opacity = heat_colours(np.array(probability))
    red, green, blue = _TYPICAL_TISSUE + (colour - _TYPICAL_TISSUE) * (opacity / 255)
    return round(red), round(green), round(blue)


def draw_layer(tissue: TissuePicture, grid: TileGrid, layer: np.ndarray, smooth: bool) -> Canvas:
    """The tissue under a layer, whose cells blend into each other if `smooth`."""
    canvas = Canvas(tissue.pixels, tissue.box)
    scale = canvas.size[0] / tissue.box[2]
    cell = grid.step * scale
    shift = (grid.origin - tissue.box[:2]) * scale + (cell - 1) / 2  # To a cell's centre.
    placing = np.column_stack([cell * np.eye(2), shift - cell])
    padded = np.pad(layer, ((1, 1), (1, 1), (0, 0)), "edge")
    padded[[0, -1], :, 3] = padded[:, [0, -1], 3] = 0
    method = cv2.INTER_LINEAR if smooth else cv2.INTER_NEAREST
    placed = cv2.warpAffine(padded, placing, canvas.size, flags=method)
    picture = Image.fromarray(canvas.pixels)
    picture.paste(overlay := Image.fromarray(placed), mask=overlay)
    canvas.pixels = np.array(picture)
    return canvas


def draw_heatmap(
    title: str, tissue: TissuePicture, result: SlideMap, truth: shapely.Geometry, mpp: float
) -> tuple[np.ndarray, np.ndarray]:
    """The map with its lesions and any annotation: bare, and with a scale bar and a legend."""
    canvas = draw_layer(tissue, result.grid, heat_layer(result.grid, result.map_probability), True)
    name = " or ".join(result.classes[number] for number in result.positive)
    legend = [(f"P({name}) = {level:g}", heat_swatch(level), False) for level in LEGEND_LEVELS]
    if not truth.is_empty:
        canvas.outline(truth, ANNOTATION, 2)
        legend.append(("annotation", ANNOTATION, True))
    if not result.suspicious_area.is_empty:
        canvas.outline(result.suspicious_area, SUSPECTED, 2)
        legend.append((SUSPICIOUS_NAME, SUSPECTED, True))
    for lesion in result.lesions:
        canvas.outline(lesion.outline, LESION, 3)
    legend.append(("lesion", LESION, True))
    bare = canvas.pixels
    return bare, _finished(canvas, title, legend, mpp * tissue.box[2])


def draw_attention(
    title: str,
    tissue: TissuePicture,
    grid: TileGrid,
    layer: Layer,
    truth: shapely.Geometry,
    mpp: float,
) -> tuple[np.ndarray, np.ndarray]:
    """As `draw_heatmap`, for a model of whole slides."""
    canvas = draw_layer(tissue, grid, layer.pixels, layer.is_smooth)
    legend = [(layer.title, (255, 255, 255), False)]
    legend += [(caption, colour, False) for caption, colour in layer.legend]
    if not truth.is_empty:
        canvas.outline(truth, ANNOTATION, 2)
        legend.append(("annotation", ANNOTATION, True))
    return canvas.pixels, _finished(canvas, title, legend, mpp * tissue.box[2])


def draw_classes(title: str, tissue: TissuePicture, result: SlideMap, mpp: float) -> np.ndarray:
    """The class map, with each class's fraction of the tissue."""
    canvas = draw_layer(tissue, result.grid, class_layer(result), False)
    legend = [
        (f"{result.class_name(number)}: {np.mean(result.class_map == number):.1%}", colour, False)
        for number, colour in class_colours(result.classes, result.positive).items()
    ]
    return _finished(canvas, title, legend, mpp * tissue.box[2])


def _finished(
    canvas: Canvas, title: str, legend: list[tuple[str, Colour, bool]], width_um: float
) -> np.ndarray:
    """`canvas` with a legend beside it, and a scale bar below it."""
    drawn = canvas.with_legend(title, legend)
    picture = Image.fromarray(np.pad(drawn, ((0, 36), (0, 0), (0, 0)), constant_values=255))
    um_per_pixel = width_um / canvas.size[0]
    decade = 10 ** np.floor(np.log10(200 * um_per_pixel))
    length = max(each * decade for each in (1, 2, 5) if each * decade <= 200 * um_per_pixel)
    right = 12 + round(length / um_per_pixel)
    middle = picture.height - 18
    draw = ImageDraw.Draw(picture)
    draw.rectangle((12, middle - 2, right, middle + 2), "black")
    caption = f"{length / 1000:g} mm" if length >= 1000 else f"{length:g} µm"
    draw.text((right + 8, middle), caption, "black", font(14), "lm")
    return np.asarray(picture)
