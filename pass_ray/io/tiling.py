"""A slide becomes labelled boxes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import shapely

from pass_ray.io.cohort import SlideEntry
from pass_ray.io.images import UnreadableError
from pass_ray.io.rows import TEXT_COLUMNS
from pass_ray.io.slides import BLOCK, Slide, open_slide
from pass_ray.io.tile_labels import label_tiles
from pass_ray.kernels.seeds import generator
from pass_ray.kernels.tissue import covered_share, is_dark_field, tissue_mask
from pass_ray.settings.slides import TileSettings

TILE_SCHEMA = pa.schema(
    [
        *((name, pa.string()) for name in (*TEXT_COLUMNS, "slide", "slide_label")),
        *((name, pa.int64()) for name in ("x", "y", "extent", "box_size")),
        *((name, pa.float64()) for name in ("mpp", "tissue", "tumor")),
    ]
)
SLIDES_FILE = "slides.csv"
MAX_TILES = 20_000_000
_MASK_SIDE = 4096
_MOST_ENLARGED = 0.45  # A 20x scan may stand in for 40x, but no more.


@dataclass(frozen=True)
class Survey:
    """A slide's tiles, and what they were chosen from. `record` is its row of slides.csv."""

    tiles: pd.DataFrame
    record: dict[str, Any]
    thumbnail: np.ndarray
    tissue: np.ndarray
    bounds: tuple[int, ...]
    areas: dict[str, shapely.Geometry]
    step: float
    slide_label: str
    exhaustive: bool


def survey(entry: SlideEntry, settings: TileSettings, *, use_truth: bool = True) -> Survey:
    """Raises UnreadableError, with the cure, for a slide that can't be tiled as asked."""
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
    shrink = max(1, extent / 16, max(width, height) / _MASK_SIDE)
    thumbnail = slide.thumbnail(shrink)
    if is_dark_field(thumbnail):
        raise UnreadableError(
            "its background is black, as in fluorescence; only brightfield is supported"
        )
    tissue = tissue_mask(thumbnail)
    xs, ys = (
        _starts(start, length, extent, step) for start, length in ((left, width), (top, height))
    )
    across, down = tissue.shape[1] / width, tissue.shape[0] / height
    shares = covered_share(
        tissue, (xs - left) * across, (ys - top) * down, extent * across, extent * down
    )
    corners, shares = np.stack(np.meshgrid(xs, ys), -1).reshape(-1, 2), shares.ravel()

    truth = label_tiles(entry, slide.bounds, corners, extent, settings.label_threshold)
    labels, tumor = truth.labels, truth.tumor
    kept = shares >= settings.min_tissue
    if use_truth:
        kept |= (tumor > 0) & (shares > 0)
    x, y = corners[kept].T
    tiles = pd.DataFrame(
        {"x": x, "y": y, "label": labels[kept], "tissue": shares[kept], "tumor": tumor[kept]}
    )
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
        "icc_profile": slide.icc_profile,
        "unread": slide.unread,
        **truth.record,
    }
    return Survey(
        tiles,
        record,
        thumbnail,
        tissue,
        slide.bounds,
        truth.areas,
        step,
        truth.slide_label,
        truth.exhaustive,
    )


def _scale(slide: Slide, entry: SlideEntry, settings: TileSettings) -> tuple[float, float | None]:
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
    tiles: pd.DataFrame, slide: str, settings: TileSettings, by_label: bool
) -> pd.DataFrame:
    if settings.max_per_class is None:
        return tiles
    draws = pd.Series(generator(settings.seed, slide).random(len(tiles)))
    ranks = draws.groupby(tiles["label"]).rank() if by_label else draws.rank()
    return tiles[ranks <= settings.max_per_class]


def _in_block_order(tiles: pd.DataFrame, block: float) -> pd.DataFrame:
    """Consecutive rows then share a block, which is read in one call."""
    order = np.lexsort(
        (tiles["x"], tiles["y"], (tiles["x"] + 1) // block, (tiles["y"] + 1) // block)
    )
    return tiles.iloc[order].reset_index(drop=True)
