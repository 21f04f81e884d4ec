"""How large patches are, in pixels and in µm."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pandas as pd

from pass_ray.data.patches import Row, patch_size
from pass_ray.io import storage
from pass_ray.io.images import Size, UnreadableError
from pass_ray.io.rows import is_box
from pass_ray.messages import InputError, require, say
from pass_ray.settings.common import MAX_SIZE

# `tile` uses a level within 5% of the scale asked for, so one cohort's fields differ by this much.
FIELD_TOLERANCE = 1.05 / 0.95
_SIZE_SAMPLE = 1000


def commonest_size(rows: pd.DataFrame, announce: bool = True) -> Size:
    """The commonest size among up to 1,000 rows. Refuses data of which none can be read."""

    def probe(row: Row) -> Size | str:
        try:
            return patch_size(row)
        except UnreadableError as error:
            return f"{row['path']}: {error}"

    sample = rows.sample(min(len(rows), _SIZE_SAMPLE), random_state=0).to_dict("records")
    with ThreadPoolExecutor(16 if storage.is_remote(sample[0]["path"]) else 1) as threads:
        found = list(threads.map(probe, sample))
    sizes = Counter(size for size in found if isinstance(size, tuple))
    if not sizes:
        raise InputError(
            f"No patch can be read. For example, {found[0]}. "
            "A manifest's relative paths start from its own folder."
        )
    width, height = max(sizes, key=lambda size: (sizes[size], size))
    if announce and len(sizes) > 1:
        say(f"The patches differ in size. Using the commonest, {width} x {height} px.")
    return width, height


def working_size(native: Size, side: int | None) -> Size:
    """The size that a job works at: a square of `side` if given, and else the patches' own."""
    size = (side, side) if side else native
    require(max(size) <= MAX_SIZE, f"The patches are over {MAX_SIZE} px a side. Give a --size.")
    return size


def field_width(rows: pd.DataFrame, pixels: int, mpp: float | None) -> float | None:
    """The width in µm that the patches show, or None if nothing says.

    Args:
        rows: A manifest.
        pixels: The width of its image files. A box in a slide has its own.
        mpp: The files' µm/px, which outranks the manifest's.

    Raises:
        InputError: If the rows show different fields, since a model learns only one.
    """
    if mpp is not None:
        return mpp * pixels
    if "mpp" not in rows or rows["mpp"].isna().all():
        return None
    widths = rows["box_size"].fillna(pixels) if is_box(rows).any() else pixels
    fields = (rows["mpp"] * widths).dropna().astype(float)
    require(
        fields.max() <= FIELD_TOLERANCE * fields.min(),
        f"The patches show fields from {fields.min():.4g} to {fields.max():.4g} µm wide, and a "
        "model learns one. Tile every slide at one --mpp and --tile-size, or keep the rows of one "
        "scale. If the manifest's mpp column is wrong, give the true --mpp.",
    )
    return float(fields.mode().iloc[0])
