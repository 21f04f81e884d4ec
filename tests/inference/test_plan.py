from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from pass_ray import InputError, PredictSettings
from pass_ray.data.feature_store import View
from pass_ray.inference.plan import ScanPlan
from pass_ray.inference.truth import class_names, is_positive, slides_seen
from pass_ray.models.appearance import Appearance, is_unfamiliar
from pass_ray.models.descriptors import MclbpDescriptor
from pass_ray.models.model_config import DetectorConfig, SeenGroups
from tests.making import load

CONFIG = DetectorConfig(
    classes=("normal", "tumor"),
    size=(224, 224),
    native_size=(96, 96),
    descriptor=MclbpDescriptor(),
    views=(View(1), View(2), View(4), View(8)),
)


def plan(config=CONFIG, **settings):
    return ScanPlan.of(config, PredictSettings(**settings))


def test_mpp_is_the_scale_of_the_training_files():
    tiling = plan(mpp=1).tiling()
    assert tiling.mpp * tiling.tile_size == pytest.approx(96)
    assert plan(replace(CONFIG, native_size=None), mpp=1).field_um == 224  # As in format 1.
    with pytest.raises(InputError, match="96 px wide"):
        plan()
    with pytest.raises(InputError, match="had 1 µm/px"):
        plan(replace(CONFIG, field_um=96), mpp=0.25)


def test_a_coarse_slide_is_tiled_for_a_coarse_view_of_the_same_field():
    tiling = plan(mpp=1, stride=112).tiling(slide_mpp=3)
    assert (tiling.tile_size, tiling.stride) == (28, 14)
    assert tiling.mpp * tiling.tile_size == pytest.approx(96)


def test_a_cascade_is_planned_only_where_it_saves_time():
    assert plan(mpp=1, cascade=True).screen == 4
    assert plan(mpp=1, cascade=True, downsample=2).screen == 2
    assert plan(replace(CONFIG, size=(48, 48)), mpp=1, cascade=True).screen is None


def test_the_classes_to_detect():
    def positive(*classes, chosen=None):
        return plan(replace(CONFIG, classes=classes), mpp=1, positive=chosen).positive_names

    assert positive("cancer", "healthy") == ["cancer"]
    assert positive("fat", "invasive", "metastasis") == ["invasive", "metastasis"]
    assert positive("a", "b", "c", chosen=("c", "a")) == ["a", "c"]
    assert positive("ab", "cd", chosen="cd") == ["cd"]
    for chosen in (None, ("a", "b")):
        with pytest.raises(InputError, match="--positive"):
            positive("a", "b", chosen=chosen)


def test_annotations_names_stand_for_a_models_own():
    assert class_names(["benign", "tumor"])["normal"] == "benign"
    assert "normal" not in class_names(["fat", "stroma", "tumor"])
    assert is_positive(["0", "1"], ["1"]) == {"0": False, "1": True, "normal": False, "tumor": True}
    assert "tumor" not in is_positive(["fat", "stroma"], ["stroma"])


def test_a_slide_is_seen_by_its_group_or_its_name_or_else_by_its_split():
    slides = pd.DataFrame(
        {"slide": [*"abc"], "group": [*"pqr"], "split": ["test", "test", "train"]}
    )
    knowing = replace(CONFIG, seen=SeenGroups.of(["p", "b"]))
    assert slides_seen(knowing, slides).tolist() == [True, True, False]
    assert slides_seen(CONFIG, slides).tolist() == [False, False, True]
    assert not slides_seen(CONFIG, slides.assign(split="train")).any()


def test_new_patients_are_familiar_and_another_stain_is_not(real_data, tissue):
    rows = pd.read_csv(real_data / "idc/tiles.csv").groupby("patient").head(12)
    rows = rows.assign(id=rows["path"], path=f"{real_data}/idc/" + rows["path"])
    appearance = Appearance.of(rows[rows["patient"] % 2 == 0])
    flagged = [
        is_unfamiliar(appearance.distances([load(path) for path in paths]))
        for _, paths in rows[rows["patient"] % 2 == 1].groupby("patient")["path"]
    ]
    assert np.mean(flagged) <= 0.03
    assert is_unfamiliar(appearance.distances([*tissue.reshape(8, 64, 8, 64, 3).swapaxes(1, 2)[3]]))
