"""Run folders and models that commit 5db7211 stored, by make.py, open in every later release."""

import json
import os
import tarfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pass_ray
from pass_ray.data.manifest import load_manifest
from pass_ray.data.patches import read_rows
from pass_ray.pipelines.train_prepare import TrainingInput
from pass_ray.runs import format1
from tests.making import load, results
from tests.slides import pyramid, tissue_of

RUNS = [
    "tile",
    "export",
    "synth",
    "features",
    "train",
    "sweep",
    "transfer",
    "encoder",
    "predict",
    "predict-patches",
]


@pytest.fixture
def project(tmp_path):
    """Far from the folder that it was made in."""
    with tarfile.open(Path(__file__).with_name("project.tar.xz")) as archive:
        for member in archive:
            content = archive.extractfile(member)
            if content:
                path = tmp_path / member.name
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content.read())
                seconds, _, fraction = member.pax_headers["mtime"].partition(".")
                os.utime(path, ns=(int(seconds + fraction.ljust(9, "0")),) * 2)
    return tmp_path


def probabilities(path):
    table = pd.read_parquet(path).sort_values("id")
    return table["id"].tolist(), np.stack(table["probabilities"])


@pytest.mark.parametrize("run", ["train", "sweep", "transfer", "encoder"])
def test_each_model_predicts_what_it_did(project, run):
    (stored,) = (project / run).rglob("predictions.parquet")
    names, expected = probabilities(stored)
    model = pass_ray.load_model(project / run)
    assert model.classes == ["normal", "tumor"]
    assert np.ptp(expected[:, 1]) > 0.05
    found = model.predict([load(project / "patches" / name) for name in names])
    assert np.allclose(found, expected, atol=1e-3)


@pytest.mark.parametrize(("run", "count"), [("tile", 24), ("export", 4), ("synth", 4)])
def test_each_manifest_gives_all_its_pixels(project, run, count):
    rows, _, rejected = read_rows(load_manifest(str(project / run)))
    assert (len(rows), rejected) == (count, {})


@pytest.mark.parametrize("run", RUNS)
def test_every_file_of_a_run_is_known_as_its_own(project, run):
    record = json.loads((project / run / "run.json").read_text())
    assert (
        format1.with_files(str(project / run), record)["files"].keys()
        == results(project / run).keys()
    )


def test_a_slide_of_another_size_is_noticed(project):
    pyramid(project / "slides/a.tif", tissue_of(64, 64), downsamples=(1,))
    with pytest.raises(pass_ray.InputError, match=r"a\.tif changed"):
        load_manifest(str(project / "tile"))


def test_stored_runs_are_inputs_of_new_jobs(command, project):
    def run(job, *paths, flags=()):
        done = command(job, *(project / path for path in paths), *flags)
        assert done.status == 0, done.text
        return project / paths[-1]

    again = run("predict", "train", "patches", "again") / "predictions.parquet"
    stored = project / "predict-patches/predictions.parquet"
    assert np.allclose(probabilities(again)[1], probabilities(stored)[1], atol=1e-3)

    described = run("features", "tile", "described", flags=("--downsample", 2))
    new, old = (
        pd.read_parquet(folder / "features") for folder in (described, project / "features")
    )
    assert new["id"].tolist() == old["id"].tolist()
    assert np.array_equal(np.stack(new["features"]), np.stack(old["features"]))

    sources = [project / "patches", project / "synth"]
    assert len(TrainingInput(sources, pass_ray.TrainSettings(size=32)).data.stitched) == 4


def test_overwriting_a_stored_run_spares_the_users_files(command, project):
    expected = probabilities(project / "predict/predictions.parquet")
    own = project / "predict/slides/a.corrected.outlines.geojson"
    own.write_text("{}")
    os.utime(own, (0, 0))
    edited = project / "predict/slides/b.outlines.geojson"
    os.utime(edited, (time.time() + 60,) * 2)
    words = ("predict", *(project / name for name in ("transfer", "slides", "predict")))
    assert "b.outlines.geojson" in command(*words, "--overwrite").text
    edited.unlink()
    assert command(*words, "--overwrite").status == 0
    found = probabilities(project / "predict/predictions.parquet")
    assert found[0] == expected[0]
    assert np.allclose(found[1], expected[1], atol=1e-3)
    assert (own.exists(), (project / "predict/metrics.json").exists()) == (True, False)
