import json

import numpy as np
import pandas as pd

from pass_ray.data.manifest import load_manifest
from pass_ray.data.patches import read_rows
from tests.making import TINY_TRAINING, load
from tests.slides import GLASS, asap, damage, pyramid, square, tissue_of


def test_each_real_slide_is_tiled_or_given_its_cure(command, real_data, tmp_path):
    assert command("tile", real_data / "slides", tmp_path / "a").status == 3
    slides = pd.read_csv(tmp_path / "a/slides.csv").set_index("slide")
    assert slides["status"].to_dict() == {
        "CMU-1-Small-Region": "ok",
        "TCGA-CR-7395-01A-01-TS1": "failed",
        "boxes_0": "no tissue",
        "boxes": "failed",
    }
    assert slides["reason"].dropna().str.contains("--slide-mpp").all()
    assert command("tile", real_data / "slides", tmp_path / "b", "--slide-mpp", 0.5).status == 0
    assert len(json.loads((tmp_path / "b/run.json").read_text())["counts"]["readers"]) == 4


def test_other_jobs_read_tiles_exported_or_not(command, tmp_path):
    for name in ("tumor_001", "tumor_002"):
        pyramid(
            tmp_path / f"slides/{name}.tif", np.roll(tissue_of(512, 1024), int(name[-1]) * 9, 0)
        )
        asap(tmp_path / f"xml/{name}.xml", ("_0", square(0, 0, 512, 512)))
    pyramid(tmp_path / "slides/normal_001.tif", np.full((512, 512, 3), GLASS, np.uint8))
    damage(tmp_path / "slides/tumor_001.tif", 1)
    flags = ("--annotations", tmp_path / "xml", "--tile-size", 128)
    assert command("tile", tmp_path / "slides", tmp_path / "boxes", *flags).status == 0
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

    for source in ("boxes", "files"):
        assert command(
            "synth", tmp_path / source, tmp_path / f"{source}-synth", "--per-class", 4
        ).status in (0, 3)
    done = command(
        "train",
        tmp_path / "boxes",
        tmp_path / "boxes-synth",
        tmp_path / "model",
        *TINY_TRAINING,
        "--epochs",
        1,
    )
    assert (done.status, "by group" in done.text) == (0, True), done.text  # Level 1 is whole.
    assert json.loads((tmp_path / "model/model/model.json").read_text())["field_um"] == 64
    assert (
        command(
            "predict", tmp_path / "model", tmp_path / "slides/tumor_002.tif", tmp_path / "scan"
        ).status
        == 0
    )
    trained, scanned = (
        pd.read_parquet(tmp_path / name / "predictions.parquet") for name in ("model", "scan")
    )
    assert len(scanned) == 32
    assert (
        command("predict", tmp_path / "model", tmp_path / "boxes", tmp_path / "again").status == 0
    )
    again = (
        pd.read_parquet(tmp_path / "again/predictions.parquet").set_index("id").loc[trained["id"]]
    )
    assert np.allclose(
        np.stack(again["probabilities"]), np.stack(trained["probabilities"]), atol=1e-5
    )
