"""The cascade's trade-off on a mosaic of PatchCamelyon patches that the detector never saw.

python -m benchmarks.cascade TRANSFER_OUT [TILES_A_SIDE]
"""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import shapely
from PIL import Image

import pass_ray
from benchmarks.harness import SCRATCH, data_folder
from pass_ray.io.samples import write_pyramid
from pass_ray.pipelines.runtime import connect


def write_mosaic(model, folder, side):
    """5% tumour, in four round lesions of different sizes. Patches recur, turned and mirrored."""
    unseen, rng = pd.read_parquet(model / "predictions.parquet"), np.random.default_rng(0)
    patches = {
        label: [np.asarray(Image.open(data_folder() / "pcam" / name)) for name in rows["id"]]
        for label, rows in unseen.groupby("label")
    }
    rows, columns = np.indices((side, side)) / side
    lesions = [(0.3, 0.3, 0.1), (0.7, 0.6, 0.065), (0.25, 0.75, 0.035), (0.8, 0.2, 0.02)]
    tumour = np.any([np.hypot(rows - y, columns - x) < radius for y, x, radius in lesions], 0)
    mosaic = np.empty((96 * side, 96 * side, 3), np.uint8)
    for (row, column), inside in np.ndenumerate(tumour):
        same = patches["tumor" if inside else "normal"]
        patch = np.rot90(same[rng.integers(len(same))], rng.integers(4))[:: rng.choice([1, -1])]
        mosaic[96 * row : 96 * row + 96, 96 * column : 96 * column + 96] = patch
    for name in ("slides", "outlines"):
        (folder / name).mkdir(parents=True)
    write_pyramid(str(folder / "slides/mosaic.tif"), mosaic, 0.972)
    y, x = 96 * np.argwhere(tumour).T
    outline = shapely.geometry.mapping(shapely.union_all(shapely.box(x, y, x + 96, y + 96)))
    feature = {"type": "Feature", "geometry": outline, "properties": {"classification": "Tumor"}}
    (folder / "outlines/mosaic.geojson").write_text(json.dumps(feature))


if __name__ == "__main__":
    model, folder = Path(sys.argv[1]), SCRATCH / "cascade"
    shutil.rmtree(folder, ignore_errors=True)
    write_mosaic(model, folder, int(sys.argv[2]) if sys.argv[2:] else 128)

    def scan(name, **settings):
        settings = pass_ray.PredictSettings(
            annotations=str(folder / "outlines"), exhaustive=True, **settings
        )
        counts = pass_ray.predict(model, folder / "slides", folder / name, settings).counts
        tiles = pd.read_parquet(folder / name / "predictions.parquet")
        return counts, set(tiles.query("label == 'tumor' and predicted == 'tumor'")["id"])

    lines = [
        "| Screen | `--sensitivity` | Pixels read | Scan speed | Tumour tiles kept |",
        "|---|---|---|---|---|",
    ]
    with connect(pass_ray.RunOptions()):
        full, found = scan("full")
        for downsample, sensitivity in [
            (2, 0.98),
            (2, 0.8),
            (2, 0.5),
            (4, 0.98),
            (4, 0.8),
            (4, 0.5),
            (4, 0.2),
        ]:
            counts, kept = scan(
                f"{downsample}-{sensitivity}",
                cascade=True,
                downsample=downsample,
                sensitivity=sensitivity,
            )
            speed = full["scan_seconds"] / counts["scan_seconds"]
            read, share = counts["share_of_pixels_read"], len(kept & found) / len(found)
            lines.append(
                f"| 1/{downsample} | {sensitivity} | {read:.0%} | {speed:.1f}x | {share:.1%} |"
            )
    print("\n".join(lines))
