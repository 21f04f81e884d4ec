"""The demo's input, cut from the one picture of tissue that scikit-image ships.

Its labels are made up: the brownest crops are called tumor, and the palest normal.
"""

import json
from functools import partial

import numpy as np
import shapely
import tifffile
from skimage import color, data

from pass_ray.io import storage
from pass_ray.io.images import encode, resize
from pass_ray.io.names import NORMAL, TUMOR
from pass_ray.kernels.seeds import generator

DEMO_MPP = 0.5
_SIDE = 128
_STRIDE = 16
_CUT = 320  # The picture's rows from here down are kept for the unseen slide.
_PER_CLASS = 48
_GLASS = 244


def write_demo_input(folder: str) -> None:
    """Write patches/, and two mosaics that share no tissue, each with one outlined lesion.

    One is in slides/ and annotations/, and the other in new-slides/ and new-annotations/.
    """
    last = storage.join(folder, "new-annotations", "unseen.geojson")
    if storage.exists(last):  # Rewriting would look like changed input.
        return
    tissue = data.immunohistochemistry()
    classes = _classes(tissue[:_CUT], _PER_CLASS)
    for label, same in classes.items():
        for index, crop in enumerate(same):
            storage.write_bytes(
                storage.join(folder, "patches", label, f"{index}.png"), encode(crop, "png")
            )
    at = partial(storage.join, folder)
    _write_mosaic(classes, (7, 15), at("slides/mosaic.tif"), at("annotations/mosaic.geojson"))
    unseen = _classes(tissue[_CUT:], _PER_CLASS // 3)
    _write_mosaic(unseen, (10, 8), at("new-slides/unseen.tif"), last)


def _classes(tissue: np.ndarray, count: int) -> dict[str, list[np.ndarray]]:
    ys, xs = (range(0, length - _SIDE + 1, _STRIDE) for length in tissue.shape[:2])
    crops = [tissue[y : y + _SIDE, x : x + _SIDE] for y in ys for x in xs]
    crops.sort(key=lambda crop: color.rgb2hed(crop[::4, ::4])[..., 2].mean())
    return {NORMAL: crops[:count], TUMOR: crops[-count:]}


def _write_mosaic(
    classes: dict[str, list[np.ndarray]], centre: tuple[int, int], path: str, outlines: str
) -> None:
    """The tissue is an ellipse of crops, and the lesion a disc about the (row, column) `centre`."""
    mosaic = np.full((18 * _SIDE, 24 * _SIDE, 3), _GLASS, np.uint8)
    lesion = []
    rng = generator("demo")
    for row, column in np.ndindex(18, 24):
        if np.hypot((row - 8.5) / 8, (column - 11.5) / 11) < 1:
            label = TUMOR if np.hypot(row - centre[0], column - centre[1]) < 3.6 else NORMAL
            y, x = row * _SIDE, column * _SIDE
            crop = classes[label][rng.integers(len(classes[label]))]
            mosaic[y : y + _SIDE, x : x + _SIDE] = np.rot90(crop, int(rng.integers(4)))
            lesion += [shapely.box(x, y, x + _SIDE, y + _SIDE)] * (label == TUMOR)
    with storage.writing(path) as unfinished:
        write_pyramid(unfinished, mosaic, DEMO_MPP)
    geometry = shapely.geometry.mapping(shapely.union_all(lesion))
    feature = {
        "type": "Feature",
        "geometry": geometry,
        "properties": {"classification": {"name": "Tumor"}},
    }
    storage.write_bytes(outlines, json.dumps(feature).encode())


def write_pyramid(
    path: str,
    image: np.ndarray,
    mpp: float | None,
    downsamples: tuple[int, ...] = (1, 2, 4),
    compression: str = "jpeg",
) -> None:
    """A tiled TIFF that OpenSlide opens."""
    with tifffile.TiffWriter(path) as tiff:
        for downsample in downsamples:
            tiff.write(
                resize(image, (image.shape[1] // downsample, image.shape[0] // downsample)),
                tile=(256, 256),
                compression=compression,
                photometric="rgb",
                subfiletype=int(downsample > 1),
                resolution=(1e4 / mpp / downsample,) * 2 if mpp else None,
                resolutionunit="CENTIMETER" if mpp else None,
                metadata=None,
            )
