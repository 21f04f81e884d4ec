import tarfile

import numpy as np
import pandas as pd
import pytest

import pass_ray
from pass_ray.models.encoders import load_encoder
from pass_ray.pipelines import stages
from tests.making import ROOT, load


def by_id(dataset):
    return {row["id"]: row for row in dataset.take_all()}


def test_patches_are_read_and_encoded_in_columns(cluster, patches):
    (patches / "a/broken.png").write_bytes(b"no image")
    with pytest.raises(Exception, match=r"broken\.png.*skip_unreadable"):
        stages.read_patches(patches).take_all()
    dataset = stages.read_patches(patches, skip_unreadable=True)
    found = by_id(dataset.map_batches(stages.Encode, fn_constructor_args=("mclbp",), batch_size=5))
    assert len(found) == 12
    for name, row in found.items():
        assert (row["label"], row["path"]) == (name[0], str(patches / name))
        assert np.array_equal(row["image"], load(patches / name))
        assert np.array_equal(row["features"], pass_ray.mclbp(row["image"]))


def test_stitched_patches_are_those_of_synth(cluster, patches, tmp_path):
    settings = pass_ray.SynthSettings(per_class=3, parts=2, format="png")
    pass_ray.synthesize(patches, tmp_path / "out", settings)
    written = pd.read_parquet(tmp_path / "out/manifest.parquet").set_index("id")
    found = by_id(stages.stitched_patches(patches, settings))
    assert sorted(found) == sorted(written.index)
    for name, row in found.items():
        assert list(row["source_ids"]) == list(written["source_ids"][name])
        assert np.array_equal(row["image"], load(tmp_path / "out" / written["path"][name]))


def test_the_steps_add_a_column_to_a_read_only_batch(patches, tmp_path):
    images = np.stack([load(patches / f"a/{number}.png")[:32, :32] for number in range(3)])
    images.flags.writeable = False
    batch = {"id": np.arange(3), "image": images}
    encoded = stages.Encode("test_resnet", "random", encoder_size=32)(batch)
    expected = load_encoder("test_resnet", "random", encoder_size=32).encode(images)
    assert (list(encoded), np.array_equal(encoded["features"], expected)) == (
        [*batch, "features"],
        True,
    )
    with tarfile.open(ROOT / "tests/format1/project.tar.xz") as archive:
        for name in ("model.json", "weights.safetensors"):
            (tmp_path / name).write_bytes(archive.extractfile(f"./train/model/{name}").read())
    predicted = stages.Predict(tmp_path)(batch)
    assert np.array_equal(predicted["probabilities"], pass_ray.load_model(tmp_path).predict(images))
