import json

import numpy as np
import pandas as pd

from pass_ray.data.manifest import load_manifest
from pass_ray.data.patches import read_rows
from tests.making import load
from tests.slides import GLASS, asap, damage, pyramid, square, tissue_of


def test_each_real_slide_is_tiled_or_given_its_fix(command, real_data, tmp_path):
    assert command("tile", real_data / "slides", tmp_path / "a").status == 3
    slides = pd.read_csv(tmp_path / "a/slides.csv").set_index("slide")
    assert slides["status"].to_dict() == {
        "CMU-1-Small-Region": "ok",
        "TCGA-CR-7395-01A-01-TS1": "failed",
        "boxes_0": "no tissue",
        "boxes": "failed",
    }
    assert slides["reason"].dropna().str.contains("--slide-mpp").all()
    assert json.loads((tmp_path / "a/run.json").read_text())["counts"]["readers"] == {
        "CMU-1-Small-Region": "tifffile",
        "boxes_0": "openslide",
    }


def test_exported_tiles_are_the_boxes_pixels(command, tmp_path):
    for name in ("tumor_001", "tumor_002"):
        pyramid(
            tmp_path / f"slides/{name}.tif", np.roll(tissue_of(512, 1024), int(name[-1]) * 9, 0)
        )
        asap(
            tmp_path / f"xml/{name}.xml",
            ("_0", square(0, 0, 512, 512)),
            ("_0", square(760, 120, 780, 140)),
            ("_0", [(9, 9)]),
        )
    pyramid(tmp_path / "slides/normal_001.tif", np.full((512, 512, 3), GLASS, np.uint8))
    damage(tmp_path / "slides/tumor_001.tif", 1)
    flags = ("--annotations", tmp_path / "xml", "--tile-size", 128)
    done = command("tile", tmp_path / "slides", tmp_path / "boxes", *flags)
    assert done.status == 0
    assert "Ignored 2 annotations with no area, on tumor_001, tumor_002." in done.text
    assert "Added 2 tumour tiles off the grid" in done.text
    assert (
        command("tile", tmp_path / "slides", tmp_path / "files", *flags, "--export", "png").status
        == 3
    )
    assert pd.read_csv(tmp_path / "boxes/slides.csv")["status"].tolist() == [
        "no tissue",
        "ok",
        "ok",
    ]
    assert load(tmp_path / "boxes/overviews/tumor_001.overview.jpg").ndim == 3

    boxes, images, lost = read_rows(load_manifest(str(tmp_path / "boxes")))
    files = load_manifest(str(tmp_path / "files"))
    assert sorted(lost) == pd.read_csv(tmp_path / "files/rejected.csv")["path"].tolist()
    assert (len(lost), files["id"].tolist()) == (4, boxes["id"].tolist())
    assert np.array_equal(images, list(map(load, files["path"])))
