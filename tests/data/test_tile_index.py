import shutil

import numpy as np
import pandas as pd
import pytest

import pass_ray
from pass_ray.data.manifest import load_manifest
from pass_ray.data.tile_index import read_tile_index
from pass_ray.models.stored_features import FeatureStore
from pass_ray.runs import shards
from pass_ray.settings.data import DataSettings
from pass_ray.training import training_data
from tests.slides import GLASS, asap, pyramid, square, tissue_of


@pytest.fixture(scope="module")
def project(cluster, tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    for name, width in {"p1-a": 256, "p1-b": 512, "p2-a": 768, "p3-a": 512}.items():
        pyramid(folder / f"slides/{name}.tif", tissue_of(256, width))
        asap(folder / f"xml/{name}.xml", ("Tumor", square(0, 0, 140, 256)))
    pyramid(folder / "slides/p2-b.tif", np.full((256, 256, 3), GLASS, np.uint8))
    (folder / "slides.csv").write_text(
        "slide,split\np1-a,train\np1-b,train\np2-a,train\np2-b,train\np3-a,test\n"
    )
    settings = pass_ray.TileSettings(annotations=str(folder / "xml"), exhaustive=True, tile_size=32)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shards, "_ROW_GROUP_BYTES", 20_000)
        pass_ray.tile(folder / "slides.csv", folder / "tiles", settings)
    return folder


@pytest.mark.parametrize("settings", [DataSettings(), DataSettings(group_pattern=r"(p\d)-.\.tif")])
def test_ranges_give_the_manifest_of_a_moved_project(project, tmp_path, settings):
    tiles = str(shutil.copytree(project, tmp_path / "moved") / "tiles")
    index = read_tile_index(tiles, settings)
    expected = load_manifest(tiles, settings)
    assert index.slides["tiles"].tolist() == [64, 128, 192, 128]
    pd.testing.assert_frame_equal(pd.concat(index), expected)
    pieces = [piece.rows() for tiles in index.ranges for piece in tiles.split(50)]
    pd.testing.assert_frame_equal(pd.concat(pieces), expected)
    assert index.counts.sum().to_dict() == expected["label"].value_counts().to_dict()


def test_stored_features_have_the_index_of_their_tiles(project, tmp_path):
    out = str(tmp_path / "features")
    pass_ray.features(project / "tiles", out, options=pass_ray.DeviceOptions(workers=1))
    index, of_tiles = read_tile_index(out), read_tile_index(str(project / "tiles"))
    pd.testing.assert_frame_equal(pd.concat(index), load_manifest(out))
    pd.testing.assert_frame_equal(index.counts, of_tiles.counts)
    pd.testing.assert_frame_equal(*(at.slides.drop(columns="details") for at in (index, of_tiles)))
    ids = index.sample({"test": 3}, np.random.default_rng(0))["id"]
    assert FeatureStore.open(out).rows(ids, ["x", "absent"]).index.tolist() == ids.tolist()


def test_a_sample_is_bounded_and_even(project):
    index = read_tile_index(str(project / "tiles"))
    rows = load_manifest(str(project / "tiles"))
    samples = [index.sample({"train": 30}, np.random.default_rng(seed)) for seed in range(20)]
    pd.testing.assert_frame_equal(samples[0], rows.loc[samples[0].index])
    assert samples[0]["label"].value_counts().to_dict() == {"": 24, "normal": 30, "tumor": 30}
    drawn = pd.concat(samples).query("label == 'normal'")["slide"].value_counts(normalize=True)
    present = rows.query("label == 'normal' and split == 'train'")["slide"]
    assert np.allclose(drawn, present.value_counts(normalize=True), atol=0.06)


def test_leaks_are_refused_and_an_edited_manifest_has_no_index(project, tmp_path):
    with pytest.raises(pass_ray.InputError, match="Group a is in test and train"):
        read_tile_index(str(project / "tiles"), DataSettings(group_pattern=r"-(.)\.tif"))
    tiles = shutil.copytree(project, tmp_path / "edited") / "tiles"
    pd.read_parquet(tiles / "manifest.parquet")[:9].to_parquet(tiles / "manifest.parquet")
    assert read_tile_index(str(tiles)) is None
    assert read_tile_index(str(project / "slides")) is None


@pytest.mark.parametrize(("folds", "most"), [(None, (30, 10)), (2, (20, 20))])
def test_training_samples_the_labelled_tiles_of_a_large_cohort(project, monkeypatch, folds, most):
    monkeypatch.setattr(training_data, "MOST_ROWS", 80)
    settings = pass_ray.TrainSettings(folds=folds)
    rows = training_data.read_labelled_rows([str(project / "tiles")], settings)
    assert rows.value_counts(["split", "label"]).to_dict() == {
        (split, label): count
        for split, count in zip(("train", "test"), most, strict=True)
        for label in ("normal", "tumor")
    }
    every = pd.read_parquet(project / "tiles/manifest.parquet")
    assert len(training_data.read_labelled_rows([every], settings)) == (every["label"] != "").sum()
