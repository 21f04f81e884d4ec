"""Write a small project with a run folder of every job. Run with the code of commit 5db7211.

python make_format1.py /tmp/pass-ray-format1
"""

import json
import sys
from pathlib import Path

import numpy as np
import ray
import shapely
from PIL import Image
from skimage import data

from pass_ray.cli import main
from pass_ray.data.demo_data import write_pyramid

root = Path(sys.argv[1])
tissue = data.immunohistochemistry()
rng = np.random.default_rng(0)


def patch(label):
    y, x = rng.integers(0, 480, 2)
    crop = tissue[y : y + 32, x : x + 32]
    return crop[..., ::-1] // 2 if label == "tumor" else crop


for split, count in {"train": 6, "validation": 2, "test": 2}.items():
    for label in ("normal", "tumor"):
        (root / "patches" / split / label).mkdir(parents=True)
        for index in range(count):
            Image.fromarray(patch(label)).save(root / "patches" / split / label / f"{index}.png")

(root / "slides").mkdir()
(root / "annotations").mkdir()
for name in "ab":
    rows = [np.hstack([patch("tumor" if x < 2 else "normal") for x in range(4)]) for _ in range(3)]
    write_pyramid(str(root / f"slides/{name}.tif"), np.vstack(rows), 0.5, (1, 2))
    lesion = {
        "type": "Feature",
        "geometry": shapely.geometry.mapping(shapely.box(0, 0, 64, 96)),
        "properties": {"classification": {"name": "Tumor"}},
    }
    (root / f"annotations/{name}.geojson").write_text(json.dumps(lesion))

truth = f"--annotations {root}/annotations --exhaustive"
network = "--backbone test_efficientnet --weights random --batch-size 4 --epochs 25 --mpp 0.5"
network += " --learning-rate 0.01"
study = "--downsample 1 2 --sigma 0 --mpp 0.5"
encoder = "--descriptor test_efficientnet --weights random --encoder-size 32"
ray.init("local")
for line in [
    f"tile {root}/slides {root}/tile --tile-size 32 {truth}",
    f"tile {root}/slides/a.tif {root}/export --tile-size 64 --export jpg",
    f"synth {root}/patches {root}/synth --parts 2 --per-class 2",
    f"features {root}/tile {root}/features --downsample 2",
    f"train {root}/patches {root}/synth {root}/train {network} --recipe robust",
    f"sweep {root}/patches {root}/sweep {network} --method none --seeds 1",
    f"transfer {root}/patches {root}/transfer {study}",
    f"transfer {root}/patches {root}/encoder {study} {encoder}",
    f"predict {root}/transfer {root}/slides {root}/predict {truth}",
    f"predict {root}/train {root}/patches {root}/predict-patches",
]:
    assert main(line.split()) == 0, line
