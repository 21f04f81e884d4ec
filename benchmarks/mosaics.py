"""An annotated pyramid assembled from PatchCamelyon patches."""

import json
import shutil

import numpy as np
import shapely
from PIL import Image

from pass_ray.data.demo_data import write_pyramid

_LESIONS = [(0.3, 0.3, 0.1), (0.7, 0.6, 0.065), (0.25, 0.75, 0.035), (0.8, 0.2, 0.02)]


def write_mosaic(files, folder, side):
    """`side` patches a side, with 5% tumour in four round lesions. Patches recur, turned."""
    patches, rng = {"normal": [], "tumor": []}, np.random.default_rng(0)
    for file in files:
        patches[file.parent.name].append(np.asarray(Image.open(file)))
    rows, columns = np.indices((side, side)) / side
    tumour = np.any([np.hypot(rows - y, columns - x) < radius for y, x, radius in _LESIONS], 0)
    mosaic = np.empty((96 * side, 96 * side, 3), np.uint8)
    for (row, column), inside in np.ndenumerate(tumour):
        same = patches["tumor" if inside else "normal"]
        patch = np.rot90(same[rng.integers(len(same))], rng.integers(4))[:: rng.choice([1, -1])]
        mosaic[96 * row : 96 * row + 96, 96 * column : 96 * column + 96] = patch
    shutil.rmtree(folder, ignore_errors=True)
    for name in ("slides", "outlines"):
        (folder / name).mkdir(parents=True)
    write_pyramid(str(folder / "slides/mosaic.tif"), mosaic, 0.972)
    y, x = 96 * np.argwhere(tumour).T
    outline = shapely.geometry.mapping(shapely.union_all(shapely.box(x, y, x + 96, y + 96)))
    feature = {"type": "Feature", "geometry": outline, "properties": {"classification": "Tumor"}}
    (folder / "outlines/mosaic.geojson").write_text(json.dumps(feature))
