"""One slide's page: its map to pan and zoom, and its top tiles. The file holds all it needs."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import shapely
from PIL import Image

from pass_ray.data.patches import read_rows
from pass_ray.inference.colours import Colour
from pass_ray.inference.slide_summary import SlideSummary
from pass_ray.inference.tile_grid import TileGrid
from pass_ray.inference.tissue_picture import TissuePicture, compressed
from pass_ray.reports.html import write_page

TILES_SHOWN = 12
_MOST_TILE_SIDE = 1024


@dataclass(frozen=True)
class Layer:
    """An RGBA picture with a pixel for each cell, to lay over the tissue."""

    title: str
    pixels: np.ndarray
    is_smooth: bool
    legend: Sequence[tuple[str, Colour]]


@dataclass(frozen=True)
class Outline:
    title: str
    area: shapely.Geometry
    colour: Colour
    is_dashed: bool = False

    @property
    def svg_path(self) -> str:
        rings = shapely.get_rings(shapely.get_parts(shapely.get_parts(self.area)))
        points = (shapely.get_coordinates(ring).round().astype(int).tolist() for ring in rings)
        return "".join("M" + " ".join(f"{x},{y}" for x, y in ring) + "Z" for ring in points)


def tile_pictures(path: str, tiles: pd.DataFrame) -> list[dict[str, object]]:
    """The first few `tiles`, which have a `caption`, each with a full-resolution `picture`."""
    tiles = tiles[["x", "y", "extent", "caption"]].head(TILES_SHOWN)
    boxes = tiles.assign(path=path, box_size=tiles["extent"].clip(upper=_MOST_TILE_SIDE))
    boxes, images, _ = read_rows(boxes)  # A damaged one is simply not shown.
    return [
        {**tile, "picture": _jpeg_uri(compressed(image))}
        for tile, image in zip(boxes.to_dict("records"), images, strict=True)
    ]


def write_slide_page(
    path: str,
    summary: SlideSummary,
    model: str,
    tissue: TissuePicture,
    grid: TileGrid,
    layers: Sequence[Layer],
    outlines: Sequence[Outline],
    galleries: dict[str, list[dict[str, object]]],
) -> None:
    """`model` describes the model in words. `galleries` are `tile_pictures`, by their titles."""
    rows, columns = grid.shape
    write_page(
        path,
        "predict_slide.html",
        slide=summary,
        model=model,
        tissue=_jpeg_uri(tissue.jpeg),
        box=tissue.box,
        grid_box=(*grid.origin.tolist(), columns * grid.step, rows * grid.step),
        layers=[(layer, _png_uri(layer.pixels)) for layer in layers],
        outlines=[outline for outline in outlines if not outline.area.is_empty],
        galleries={title: tiles for title, tiles in galleries.items() if tiles},
    )


def _jpeg_uri(content: bytes) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(content).decode()}"


def _png_uri(pixels: np.ndarray) -> str:
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
