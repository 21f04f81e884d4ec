"""A slide's features as the HDF5 file that CLAM and TRIDENT read."""

from collections.abc import Sequence

import h5py
import numpy as np
import pandas as pd

from pass_ray.data.feature_store import FEATURES_COLUMN, open_files, vector_matrix
from pass_ray.io import storage
from pass_ray.io.names import file_name
from pass_ray.io.rows import is_centred

H5_FOLDER = "h5"
_POWER_AT_1_UM = 10  # TRIDENT takes 0.5 µm/px as 20x.
_OBJECTIVES = np.array([2.5, 5, 10, 20, 40, 60, 80, 100])
_OBJECTIVE_TOLERANCE = 0.2  # Scanners' 40x runs from 0.22 to 0.27 µm/px.


def h5_file(slide: str) -> str:
    """The path from OUT."""
    return f"{H5_FOLDER}/{file_name(slide)}.h5"


def write_h5(path: str, features_file: str, rows: pd.DataFrame, slide_size: Sequence[int]) -> None:
    """Write the one view in `features_file`, whose rows are `rows`.

    Tiles that were centred on lesions are left out, since they would give the label away.

    Args:
        slide_size: The slide's width and height at level 0.
    """
    on_grid = ~is_centred(rows).to_numpy()
    stored = open_files([features_file])
    width = stored.schema.field(FEATURES_COLUMN).type.list_size
    with storage.writing(path) as partial, h5py.File(partial, "w") as file:
        coords = file.create_dataset("coords", data=rows[["x", "y"]][on_grid].to_numpy(np.int64))
        coords.attrs.update(_attributes(rows[on_grid] if on_grid.any() else rows, slide_size))
        features = file.create_dataset("features", (on_grid.sum(), width), np.float32)
        read = 0
        written = 0
        for batch in stored.to_batches([FEATURES_COLUMN], use_threads=False):
            vectors = vector_matrix(batch[FEATURES_COLUMN])[on_grid[read : read + len(batch)]]
            features[written : written + len(vectors)] = vectors
            read += len(batch)
            written += len(vectors)


def _attributes(rows: pd.DataFrame, slide_size: Sequence[int]) -> dict[str, object]:
    first = rows.iloc[0]
    extent, side = int(first["extent"]), int(first["box_size"])
    steps = np.concatenate([np.diff(np.unique(rows[axis])) for axis in ("x", "y")])
    step = int(steps.min(initial=extent))
    attributes = {
        "name": str(first["slide"]),
        "patch_size": side,
        "patch_size_level0": extent,
        "overlap": round((extent - step) * side / extent) if extent - step > 1 else 0,
        "level0_width": slide_size[0],
        "level0_height": slide_size[1],
    }
    if pd.notna(mpp := first.get("mpp")):
        attributes["target_magnification"] = _magnification(mpp)
        attributes["level0_magnification"] = _magnification(mpp * side / extent)
    return attributes


def _magnification(mpp: float) -> float:
    """The usual objective for this scale if there is one, as a whole number if it is one."""
    exact = _POWER_AT_1_UM / mpp
    nearest = _OBJECTIVES[np.abs(np.log(_OBJECTIVES / exact)).argmin()]
    power = float(nearest if abs(exact / nearest - 1) <= _OBJECTIVE_TOLERANCE else exact)
    return int(power) if power.is_integer() else power
