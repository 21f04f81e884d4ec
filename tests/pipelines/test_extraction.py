"""A `features` OUT as DATA: what it stores, and what later jobs need not compute."""

import pickle
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import pass_ray
from pass_ray.data.feature_store import View
from pass_ray.data.manifest import load_manifest
from pass_ray.io.images import resize
from pass_ray.models.extractors import FeatureExtractor
from pass_ray.models.stored_features import FeatureStore, read_features
from pass_ray.pipelines.features_extraction import Extraction
from pass_ray.runs.fingerprints import Inputs
from pass_ray.runs.run_rules import open_run
from pass_ray.runtime.session import connect
from pass_ray.settings.features import DescriptorSettings
from tests.making import crop, load, save

ENCODER = {"descriptor": "test_resnet", "weights": "random", "encoder_size": 32, "turns": 4}


@pytest.fixture(scope="module")
def store(cluster, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    slides = ["_a", "b/1", "", "_a", "b/1", ""]
    paths = [str(save(folder / f"data/{n}.png", crop(n))) for n in range(6)]
    table = pd.DataFrame({"path": paths, "label": list("xyxyxy"), "slide": slides, "mpp": 0.5})
    table["id"] = [f"p{n}" for n in range(6)]
    pass_ray.features(table, folder / "out", pass_ray.FeatureSettings(**ENCODER))
    return FeatureStore.open(str(folder / "out"))


def extract(out, rows, settings, views, store):
    extraction = Extraction(rows, settings, views, store)
    inputs = Inputs(extraction.sources, rows, extraction.context)
    with open_run(str(out), "test", extraction.settings, inputs, [], False) as run:
        if extraction.is_stored:
            return extraction.run(run, None)
        with connect(pass_ray.DeviceOptions(), run) as session:
            return extraction.run(run, session)


def embed(store, paths, downsample=1):
    extractor = FeatureExtractor(store.config.descriptor, store.encoder_tensors())
    images = [resize(load(path), (48 // downsample,) * 2) for path in paths]
    return extractor.encode(images, View(downsample))


def test_a_store_can_embed_new_pixels_as_it_did_its_own(store):
    rows = load_manifest(store.path).sort_values("id", ascending=False)
    assert (store.config.size, store.config.field_um) == ((48, 48), 24)
    assert np.allclose(store.read(rows["id"]), embed(store, rows["path"]), atol=1e-6)
    assert np.array_equal(store.read(["p1", "p0", "p1"]), store.read(["p0", "p1"])[[1, 0, 1]])
    with pytest.raises(OSError, match="p9"):
        store.read(["p9"])


def test_features_are_read_a_slide_at_a_time(store):
    store = pickle.loads(pickle.dumps(store))
    assert store.slides() == ["_a", "b/1"]
    rows, vectors = store.read_slide("b/1")
    assert (rows["id"].tolist(), rows["label"].tolist()) == (["p1", "p4"], ["y", "x"])
    assert np.array_equal(vectors, store.read(["p1", "p4"]))
    assert np.array_equal(np.stack(read_features(store.path, "b/1")["features"]), vectors)
    assert len(pd.read_parquet(f"{store.path}/features")) == len(read_features(store.path)) == 6
    with pytest.raises(pass_ray.InputError, match="no features of slide c"):
        read_features(store.path, "c")
    with pytest.raises(pass_ray.InputError, match="lacks the view"):
        store.read(["p0"], View(2))


def test_other_data_is_no_store_and_a_damaged_one_is_refused(store, patches, tmp_path):
    assert FeatureStore.open(str(patches)) is FeatureStore.open(pd.DataFrame()) is None
    shutil.copytree(store.path, tmp_path / "copy")
    assert FeatureStore.open(str(tmp_path / "copy")).fingerprint == store.fingerprint
    (tmp_path / "copy/features/part-0000000.parquet").unlink()
    with pytest.raises(pass_ray.InputError, match="has lost features/part"):
        FeatureStore.open(str(tmp_path / "copy"))


def test_stored_views_need_neither_pixels_nor_ray(store, tmp_path):
    rows = load_manifest(store.path)
    rows["path"] = rows["path"].str.replace("/data/", "/gone/")
    found = extract(tmp_path, rows, DescriptorSettings(), [View(1)], store)
    assert (len(found.rows), found.rows["digest"].nunique(), found.rejected) == (6, 6, {})
    assert np.array_equal(
        found.features.read(View(1), rows.query("id == 'p1'")), store.read(["p1"])
    )


def test_only_the_rows_and_views_that_a_store_lacks_are_computed(store, tmp_path):
    paths = [str(save(tmp_path / "new.png", crop("new"))), str(tmp_path / "missing.png")]
    more = pd.DataFrame({"id": ["p0", "missing"], "path": paths})
    rows = pd.concat([load_manifest(store.path).query("id != 'p0'"), more], ignore_index=True)
    found = extract(tmp_path / "out", rows, DescriptorSettings(), [View(1), View(2)], store)
    assert (found.rows["id"].tolist(), list(found.rejected)) == (list(rows["id"][:6]), paths[1:])
    for downsample in (1, 2):
        vectors = found.features.read(View(downsample), found.rows)
        assert np.allclose(vectors, embed(store, found.rows["path"], downsample), atol=1e-6)
    new = pd.concat(map(pd.read_parquet, (tmp_path / "out").rglob("*.parquet")))
    assert new.query("downsample == 1")["id"].tolist() == ["p0"]


def test_settings_choose_between_a_store_and_new_features(store):
    rows = load_manifest(store.path)
    same = DescriptorSettings(**ENCODER)
    assert Extraction(rows, same, [View(1)], store).is_stored
    assert not Extraction(rows, replace(same, turns=1), [View(1)], store).is_stored
    assert not Extraction(rows, DescriptorSettings(descriptor="mclbp"), [View(1)], store).is_stored
    with pytest.raises(pass_ray.InputError, match="made with --turns 4"):
        Extraction(rows, DescriptorSettings(turns=8), [View(1)], store)
