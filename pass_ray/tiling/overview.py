"""Pictures of a whole slide, with a legend."""

from collections.abc import Iterable, Sequence

import cv2
import numpy as np
import shapely
from PIL import Image, ImageDraw

from pass_ray.io.images import resize
from pass_ray.io.names import NORMAL, TUMOR
from pass_ray.messages import printable
from pass_ray.reports.drawing import COLOURS, font
from pass_ray.tiling.grid import TiledSlide

Colour = tuple[int, int, int]
_SIDE = 1200
_LEGEND_WIDTH = 260
_LINE = 24
_FEW_TILES = 1000
_LEFT_OUT = COLOURS[3]
_FIXED = {TUMOR: COLOURS[5], NORMAL: COLOURS[1], "": COLOURS[8]}
_SPARE = [COLOURS[index] for index in (0, 4, 6, 7)]


class Canvas:
    """A thumbnail to draw on in level-0 coordinates."""

    def __init__(self, thumbnail: np.ndarray, bounds: Sequence[int]) -> None:
        self._origin = np.array(bounds[:2])
        self._scale = _SIDE / max(bounds[2:])
        self.size = max(1, round(bounds[2] * self._scale)), max(1, round(bounds[3] * self._scale))
        self.pixels = resize(thumbnail, self.size).copy()

    def _at(self, points: np.ndarray) -> np.ndarray:
        return np.rint((points - self._origin) * self._scale).astype(np.int32)

    def tint(self, corners: np.ndarray, extent: int, colours: np.ndarray, strength: float) -> None:
        """Later tiles cover earlier ones. Tiles that are large enough to see have a gap between."""
        if len(corners) > _FEW_TILES:  # Of tiles that nearly coincide, only the last is painted.
            cells = corners[::-1] // max(1, extent // 4)
            lasts = np.sort(len(corners) - 1 - np.unique(cells, axis=0, return_index=True)[1])
            corners = corners[lasts]
            colours = colours[lasts]
        painted = self.pixels.copy()
        gap = int(extent * self._scale > 8)
        starts = self._at(corners).clip(0).tolist()
        ends = self._at(corners + extent).tolist()
        for (left, top), (right, bottom), colour in zip(starts, ends, colours, strict=True):
            painted[top : max(bottom - gap, top + 1), left : max(right - gap, left + 1)] = colour
        self.pixels = cv2.addWeighted(painted, strength, self.pixels, 1 - strength, 0)

    def outline(self, area: shapely.Geometry, colour: Colour, width: int = 2) -> None:
        """Draw all of an area's rings."""
        rings = shapely.get_rings(shapely.get_parts(area))
        lines = [self._at(shapely.get_coordinates(ring)) for ring in rings]
        cv2.polylines(self.pixels, lines, True, colour, width, cv2.LINE_AA)

    def outline_mask(self, mask: np.ndarray, colour: Colour, hatched: bool = False) -> None:
        """`mask` covers the thumbnail, at any size."""
        inside = resize(mask.view(np.uint8) * 255, self.size) > 127
        borders = cv2.findContours(inside.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]
        cv2.drawContours(self.pixels, borders, -1, colour, 1)
        if hatched:
            diagonals = np.add.outer(*map(np.arange, inside.shape))
            self.pixels[inside & (diagonals % 8 < 3)] = colour

    def with_legend(self, title: str, entries: Iterable[tuple[str, Colour, bool]]) -> np.ndarray:
        """Each entry is a caption, a colour, and whether it is a line."""
        entries = list(entries)
        width, height = self.size
        picture = Image.new(
            "RGB", (width + _LEGEND_WIDTH, max(height, _LINE * (len(entries) + 2))), "white"
        )
        picture.paste(Image.fromarray(self.pixels))
        draw = ImageDraw.Draw(picture)
        draw.text((width + 10, 6), printable(title)[:32], "black", font(14))
        for line, (caption, colour, is_line) in enumerate(entries, 1):
            top = 10 + line * _LINE
            inset = 7 * is_line
            draw.rectangle((width + 10, top + inset, width + 26, top + 16 - inset), colour)
            draw.text((width + 34, top), printable(caption), "black", font(13))
        return np.asarray(picture)


def draw_overview(slide: str, tiled: TiledSlide) -> np.ndarray:
    """An RGB picture of a slide's tissue, artefacts, outlines and kept tiles, under its name."""
    canvas = Canvas(tiled.thumbnail, tiled.bounds)
    tiles = tiled.tiles.sort_values("centred", kind="stable")  # Those lie over the grid's.
    names = sorted({*tiles["label"].unique(), *tiled.areas})
    colours = {
        name: _FIXED.get(name, _SPARE[index % len(_SPARE)]) for index, name in enumerate(names)
    }
    if len(tiles):
        codes, labels = tiles["label"].factorize()
        tints = np.array([colours[label] for label in labels])[codes]
        canvas.tint(tiles[["x", "y"]].to_numpy(), tiles["extent"][0], tints, 0.4)
    canvas.outline_mask(tiled.tissue, COLOURS[2])
    legend = [("tissue", COLOURS[2], True)]
    if tiled.artefacts.any():
        canvas.outline_mask(tiled.artefacts, _LEFT_OUT, hatched=True)
        legend.append(("pen or coverslip edge: left out", _LEFT_OUT, False))
    for name, area in tiled.areas.items():
        red, green, blue = (channel * 2 // 3 for channel in colours[name])
        canvas.outline(area, (red, green, blue))
        legend.append((f"{name} outline", (red, green, blue), True))
    for name, count in tiles["label"].value_counts().items():
        legend.append((f"{name or 'unlabelled'}: {count:,} tiles", colours[name], False))
    return canvas.with_legend(slide, legend)
