"""Large JPEG pyramids, assembled from a few encoded tiles so that they are quick to write."""

from functools import cache

import imagecodecs
import numpy as np
import tifffile

from benchmarks.harness import SCRATCH, tissue_crops
from pass_ray.io.images import resize


def write_tiled(path, side, mpp, levels, tile):
    """`tile(downsample, row, column)` gives a JPEG of 256 px."""
    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        for downsample in levels:
            length = side // downsample
            count = -(-length // 256)
            tiff.write(
                (tile(downsample, row, column) for row, column in np.ndindex(count, count)),
                shape=(length, length, 3),
                dtype="u1",
                tile=(256, 256),
                compression="jpeg",
                photometric="ycbcr",
                subsampling=(2, 2),
                subfiletype=int(downsample > 1),
                resolution=(1e4 / mpp / downsample,) * 2,
                resolutionunit="CENTIMETER",
                metadata=None,
            )


def tissue_pyramid(side):
    """All tissue, at 0.5 µm/px, with levels 1, 4 and 16: a 1,024 px crop, repeated."""
    path = SCRATCH / f"pyramid{side}/slide.tif"
    (crop,) = tissue_crops(1, 1024, seed=5)

    @cache
    def encoded(downsample, row, column):
        level = np.tile(resize(crop, (1024 // downsample,) * 2), (downsample, downsample, 1))
        return imagecodecs.jpeg8_encode(level[256 * row :, 256 * column :][:256, :256].copy(), 80)

    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        write_tiled(
            path, side, 0.5, (1, 4, 16), lambda d, row, column: encoded(d, row % 4, column % 4)
        )
    return path
