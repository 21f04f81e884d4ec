import numpy as np
import pandas as pd

import pass_ray
from pass_ray.io.images import resize
from tests.making import load, results


def test_each_patch_at_each_scale_and_noise_whatever_the_workers(command, patches, tmp_path):
    flags = ("--downsample", 1, 2, "--sigma", 0, 0.3, "--denoise", "--workers")
    for workers in (1, 2):
        assert command("features", patches, tmp_path / f"out{workers}", *flags, workers).status == 0
    assert results(tmp_path / "out1") == results(tmp_path / "out2")
    found = pd.read_parquet(tmp_path / "out1/features").set_index(["id", "downsample", "sigma"])[
        "features"
    ]
    assert (len(found), found.index.is_unique) == (48, True)
    image = load(patches / "b/3.png")
    assert np.array_equal(found["b/3.png", 1, 0], pass_ray.mclbp(image))
    assert np.array_equal(found["b/3.png", 2, 0], pass_ray.mclbp(resize(image, (24, 24))))
    assert not np.array_equal(found["b/3.png", 2, 0.3], found["b/3.png", 2, 0])


def test_a_scale_too_coarse_is_refused(command, patches, tmp_path):
    done = command("features", patches, tmp_path / "out", "--downsample", 16)
    assert (done.status, "only 3 px" in done.text) == (2, True)
