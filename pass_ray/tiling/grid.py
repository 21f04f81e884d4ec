"""A slide becomes labelled boxes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import shapely

from pass_ray.io.images import UnreadableError
from pass_ray.io.names import TRAIN, TUMOR
from pass_ray.io.rows import TEXT_COLUMNS, capped
from pass_ray.io.slide import BLOCK, Slide, open_slide
from pass_ray.kernels.seeds import generator
from pass_ray.settings.slides import GridSettings
from pass_ray.tiling.annotations import coverage
from pass_ray.tiling.cohort import SlideEntry
from pass_ray.tiling.lesion_tiles import centred_corners
from pass_ray.tiling.slide_tissue import SlideTissue, find_tissue, tissue_fractions
from pass_ray.tiling.tile_labels import label_tiles

TILE_SCHEMA = pa.schema(
    [
        *((name, pa.string()) for name in (*TEXT_COLUMNS, "slide", "slide_label")),
        *((name, pa.int64()) for name in ("x", "y", "extent", "box_size")),
        *((name, pa.float64()) for name in ("mpp", "tissue", "tumor")),
        ("centred", pa.bool_()),
    ]
)
SLIDES_FILE = "slides.csv"
MAX_TILES = 20_000_000
_MOST_ENLARGED = 0.45  # A 20x scan may stand in for 40x, but no more.


@dataclass(frozen=True)
class TiledSlide:
    """A slide's tiles, and what they were chosen from."""

    tiles: pd.DataFrame
    """A row of `TILE_SCHEMA` for each tile."""
    record: dict[str, Any]
    """The slide's row of slides.csv."""
    thumbnail: np.ndarray
    """The picture of `bounds`. The two masks cover the same area, at a size of their own."""
    tissue: np.ndarray
    bounds: tuple[int, ...]
    areas: dict[str, shapely.Geometry]
    """Each outlined class, in level-0 pixels."""
    step: float
    """Level-0 pixels from one tile to the next."""
    slide_label: str
    exhaustive: bool
    """Whether all of the slide's tumour is known, be it none."""
    artefacts: np.ndarray
    """The pen and coverslip edge that were left out of `tissue`."""


def find_tiles(entry: SlideEntry, settings: GridSettings, *, use_truth: bool = True) -> TiledSlide:
    """Find a slide's tissue, cut it into tiles, and label them.

    Args:
        entry: The slide, and what is known about it.
        settings: The tiles' scale, size and spacing.
        use_truth: Whether outlines and labels may keep or add tiles. Prediction must pass
            False. The tiles have their labels either way.

    Raises:
        UnreadableError: The slide can't be tiled as asked. The message gives the fix.
    """
    slide = open_slide(entry.path)
    downsample, slide_mpp = _scale(slide, entry, settings)
    extent = round(settings.tile_size * downsample)
    # Whole pixels of the level that is read, so that the grid lines up with the file's tiles.
    level = slide.level_for(downsample)
    step = (
        max(1, round(settings.step * downsample / slide.downsamples[level]))
        * slide.downsamples[level]
    )
    left, top, width, height = slide.bounds
    if width * height / step**2 > MAX_TILES:
        raise UnreadableError(f"it would make over {MAX_TILES:,} tiles; raise --stride or --mpp")
    xs = _starts(left, width, extent, step)
    ys = _starts(top, height, extent, step)
    corners = np.stack(np.meshgrid(xs, ys), -1).reshape(-1, 2)
    truth = label_tiles(entry, slide.bounds, corners, extent, settings.label_threshold)
    is_tumor = (truth.tumor > 0) & use_truth
    found = find_tissue(slide, xs, ys, extent, protected=is_tumor)

    kept = (found.fractions >= settings.min_tissue) | (is_tumor & (found.fractions > 0))
    tiles = pd.DataFrame(
        {
            "x": corners[kept, 0],
            "y": corners[kept, 1],
            "label": truth.labels[kept],
            "tissue": found.fractions[kept],
            "tumor": truth.tumor[kept],
            "centred": False,
        }
    )
    if use_truth and entry.split == TRAIN and TUMOR in truth.areas:
        tiles = _with_centred(tiles, truth.areas[TUMOR], found, slide.bounds, extent, settings)
    tiles = _in_block_order(_capped(tiles, entry.id, settings, use_truth), BLOCK * downsample)
    tiles = tiles.assign(
        id=[f"{entry.id}/{y:06d}_{x:06d}" for x, y in zip(tiles["x"], tiles["y"], strict=True)],
        path=entry.path,
        split=entry.split,
        group=entry.group,
        slide=entry.id,
        slide_label=truth.slide_label,
        extent=extent,
        box_size=settings.tile_size,
        mpp=slide_mpp * extent / settings.tile_size if slide_mpp else np.nan,
    )
    record = {
        "status": "ok" if len(tiles) else "no tissue",
        "tiles": len(tiles),
        "width": width,
        "height": height,
        "slide_mpp": slide_mpp,
        "level": level,
        "reader": slide.reader.name,
        "centred_tiles": int(tiles["centred"].sum()),
        "artefact_tiles": int((~kept & (found.artefact_fractions >= settings.min_tissue)).sum()),
        "icc_profile": slide.icc_profile,
        "unread": slide.unread,
        **truth.record,
    }
    return TiledSlide(
        tiles=tiles,
        record=record,
        thumbnail=found.thumbnail,
        tissue=found.tissue,
        bounds=slide.bounds,
        areas=truth.areas,
        step=step,
        slide_label=truth.slide_label,
        exhaustive=truth.exhaustive,
        artefacts=found.artefacts,
    )


def _with_centred(
    tiles: pd.DataFrame,
    tumor: shapely.Geometry,
    found: SlideTissue,
    bounds: tuple[int, ...],
    extent: int,
    settings: GridSettings,
) -> pd.DataFrame:
    """`tiles`, and the tumour tiles about lesions that --lesion-tiles asks for."""
    if settings.lesion_tiles == "none":
        return tiles
    is_labelled = (tiles["label"] == TUMOR) & (settings.lesion_tiles == "auto")
    labelled = tiles.loc[is_labelled, ["x", "y"]].to_numpy()
    corners = centred_corners(tumor, labelled, extent, extent / settings.tile_size, bounds)
    centred = pd.DataFrame(
        {
            "x": corners[:, 0],
            "y": corners[:, 1],
            "label": TUMOR,
            "tissue": tissue_fractions(found.tissue, bounds, corners, extent),
            "tumor": coverage(tumor, corners, extent),
            "centred": True,
        }
    )
    centred = centred[centred["tissue"] > 0]
    if centred.empty:
        return tiles
    # Where one falls on the grid, it labels the grid's tile.
    both = pd.concat([tiles, centred], ignore_index=True)
    repeats = both.duplicated(["x", "y"])
    both.loc[both.duplicated(["x", "y"], keep="last"), "label"] = TUMOR
    return both[~repeats].reset_index(drop=True)


def _scale(slide: Slide, entry: SlideEntry, settings: GridSettings) -> tuple[float, float | None]:
    """Level-0 pixels to a tile's pixel, and the slide's µm/px if it is known."""
    try:
        slide_mpp = entry.mpp or slide.mpp()
    except UnreadableError as error:
        if settings.slide_mpp is None and settings.level is None:
            raise UnreadableError(f"{error}, or tile by --level") from None
        slide_mpp = settings.slide_mpp or 0
    if settings.level is not None:
        if settings.level >= len(slide.downsamples):
            raise UnreadableError(
                f"its last level is {len(slide.downsamples) - 1}; lower --level, or use --mpp"
            )
        return slide.downsamples[settings.level], slide_mpp or None
    wanted = (settings.mpp or 0.5) / slide_mpp
    if wanted < _MOST_ENLARGED:
        raise UnreadableError(f"it was scanned at only {slide_mpp:.3g} µm/px; raise --mpp")
    return slide.snapped(wanted), slide_mpp


def _starts(start: int, length: int, extent: int, step: float) -> np.ndarray:
    """A grid from the file's own origin, so that it lines up with the file's tiles."""
    first = int(start // step)
    last = max(first, int(np.ceil((start + length - extent) / step - 0.01)))
    return np.rint(np.arange(first, last + 1) * step).astype(np.int64)


def _capped(
    tiles: pd.DataFrame, slide: str, settings: GridSettings, by_label: bool
) -> pd.DataFrame:
    strata = tiles["label"] if by_label else pd.Series("", tiles.index)
    return tiles[capped(strata, settings.max_per_class, generator(settings.seed, slide))]


def _in_block_order(tiles: pd.DataFrame, block: float) -> pd.DataFrame:
    """Consecutive rows then lie in one block, which is read in one call."""
    order = np.lexsort(
        (tiles["x"], tiles["y"], (tiles["x"] + 1) // block, (tiles["y"] + 1) // block)
    )
    return tiles.iloc[order].reset_index(drop=True)
