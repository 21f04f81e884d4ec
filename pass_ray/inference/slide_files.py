"""The files that `predict` writes for each slide."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import shapely

from pass_ray.inference import heatmap, qupath
from pass_ray.inference.colours import ANNOTATION, LESION, SUSPECTED, class_colours
from pass_ray.inference.slide_map import SUSPICIOUS, SUSPICIOUS_NAME, SlideMap
from pass_ray.inference.slide_page import (
    TILES_SHOWN,
    Layer,
    Outline,
    tile_pictures,
    write_slide_page,
)
from pass_ray.inference.slide_summary import SlideSummary
from pass_ray.inference.tile_grid import TileGrid
from pass_ray.inference.tissue_picture import TissuePicture, compressed, shrunk
from pass_ray.io import storage
from pass_ray.io.images import encode
from pass_ray.io.names import file_name
from pass_ray.runs.inventory import file_checksum
from pass_ray.runs.shards import Shard

# The end of each file's name, by its column in slides.csv.
_ENDINGS = {
    "page": "html",
    "heatmap": "heatmap.jpg",
    "thumbnail": "thumbnail.jpg",
    "class_map": "classes.jpg",
    "outlines": "outlines.geojson",
    "class_outlines": "classes.geojson",
    "tile_objects": "tiles.geojson",
}
_THUMBNAIL_SIDE = 240


@dataclass
class SlideFiles:
    """Writes under `out`, and notes each file in `shard` and in `summary`."""

    out: str
    shard: Shard
    summary: SlideSummary
    tissue: TissuePicture
    model: str
    """The model, in words."""

    def write_map(
        self, result: SlideMap, tiles: pd.DataFrame, truth: shapely.Geometry, bounds: Sequence[int]
    ) -> None:
        title = f"{self.summary.slide}: {self.summary.status}"
        mpp = self.summary.tiling["slide_mpp"]
        self.write_pictures(*heatmap.draw_heatmap(title, self.tissue, result, truth, mpp))
        if len(result.classes) > 2:
            picture = heatmap.draw_classes(title, self.tissue, result, mpp)
            self.write("class_map", encode(picture, "jpg"))
        self.write("outlines", qupath.lesions_geojson(result, bounds))
        self.write("class_outlines", qupath.classes_geojson(result, bounds, mpp))
        self.write("tile_objects", qupath.tiles_geojson(result, bounds))

        own = result.probabilities[:, result.positive].sum(1)
        galleries = {
            title: tiles.iloc[chosen].assign(caption=[f"P = {own[at]:.3f}" for at in chosen])
            for title, chosen in (
                ("Top tiles in lesions", result.top_tiles()[:TILES_SHOWN]),
                (
                    "Suspicious tiles, which are in no lesion",
                    result.suspicious_tiles()[:TILES_SHOWN],
                ),
            )
        }
        lesions = shapely.GeometryCollection([lesion.outline for lesion in result.lesions])
        outlines = [
            Outline("lesion", lesions, LESION),
            Outline(SUSPICIOUS_NAME, result.suspicious_area, SUSPECTED),
            Outline("annotation", truth, ANNOTATION, True),
        ]
        self.write_page(result.grid, self._layers(result), outlines, galleries)

    def write(self, column: str, content: bytes) -> None:
        self.shard.write_file(self.out, self._name(column), content)

    def write_pictures(self, bare: np.ndarray, with_legend: np.ndarray) -> None:
        self.write("heatmap", encode(with_legend, "jpg"))
        self.write("thumbnail", compressed(shrunk(bare, _THUMBNAIL_SIDE)))

    def write_page(
        self,
        grid: TileGrid,
        layers: Sequence[Layer],
        outlines: Sequence[Outline],
        galleries: dict[str, pd.DataFrame],
    ) -> None:
        """Call this last, since the page links to the other files."""
        slide = self.summary.tiling["path"]
        pictures = {title: tile_pictures(slide, tiles) for title, tiles in galleries.items()}
        name = self._name("page")
        path = storage.join(self.out, name)
        write_slide_page(
            path, self.summary, self.model, self.tissue, grid, layers, outlines, pictures
        )
        self.shard.files[name] = file_checksum(path)

    def _name(self, column: str) -> str:
        self.summary.files[column] = f"slides/{file_name(self.summary.slide)}.{_ENDINGS[column]}"
        return self.summary.files[column]

    def _layers(self, result: SlideMap) -> list[Layer]:
        levels = [(f"{level:g}", heatmap.heat_swatch(level)) for level in heatmap.LEGEND_LEVELS]
        own = result.probabilities[:, result.positive].sum(1)
        areas = self.summary.areas_mm2
        areas_legend = []
        for number, colour in class_colours(result.classes, result.positive).items():
            name = result.class_name(number)
            area = self.summary.suspicious_area_mm2 if number == SUSPICIOUS else areas[name]
            fraction = np.mean(result.class_map == number)
            areas_legend.append((f"{name}: {area:.3g} mm², {fraction:.1%}", colour))
        name = " or ".join(result.classes[number] for number in result.positive)
        smoothed = heatmap.heat_layer(result.grid, result.map_probability)
        return [
            Layer(f"Probability of {name}", smoothed, True, levels),
            Layer("Each tile's own", heatmap.heat_layer(result.grid, own), False, levels),
            Layer("Classes", heatmap.class_layer(result), False, areas_legend),
        ]
