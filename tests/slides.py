"""Generated slides and annotations."""

import json

import numpy as np
import shapely
import tifffile

from pass_ray.data.demo_data import write_pyramid
from tests.making import crop

GLASS = 243


def tissue_of(height, width):
    return np.tile(crop(0, 256), (height // 256 + 1, width // 256 + 1, 1))[:height, :width].copy()


def pyramid(path, image, mpp=0.5, downsamples=(1, 4), compression="jpeg"):
    path.parent.mkdir(parents=True, exist_ok=True)
    write_pyramid(str(path), image, mpp, downsamples, compression)
    return path


def damage(path, index):
    """Overwrite one tile of level 0."""
    with tifffile.TiffFile(path) as tiff:
        start, length = tiff.pages[0].dataoffsets[index], tiff.pages[0].databytecounts[index]
    with open(path, "r+b") as file:
        file.seek(start)
        file.write(b"\x01" * length)


def square(left, top, right, bottom):
    return [(left, top), (right, top), (right, bottom), (left, bottom)]


def asap(path, *named_rings):
    annotations = "".join(
        f'<Annotation Type="Spline" PartOfGroup="{name}"><Coordinates>'
        + "".join(f'<Coordinate Order="{n}" X="{x}" Y="{y}"/>' for n, (x, y) in enumerate(ring))
        + "</Coordinates></Annotation>"
        for name, ring in named_rings
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        f"<ASAP_Annotations><Annotations>{annotations}</Annotations></ASAP_Annotations>"
    )
    return str(path)


def feature(geometry, name="Tumor"):
    properties = {"classification": {"name": name}}
    return {
        "type": "Feature",
        "geometry": shapely.geometry.mapping(geometry),
        "properties": properties,
    }


def geojson(path, document):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document))
    return str(path)
