import json

import numpy as np
import pandas as pd
import pytest

from pass_ray import InputError
from pass_ray.evaluation.held_out import HeldOutScores
from pass_ray.evaluation.operating_point import OperatingPoint
from pass_ray.models.backbone_names import resolve_backbone
from pass_ray.models.format1 import migrate
from pass_ray.models.model_config import CnnConfig, SeenGroups
from pass_ray.models.model_files import read_model, write_model


@pytest.fixture
def config():
    return CnnConfig(
        classes=("a", "b"),
        size=(40, 32),
        field_um=20.0,
        backbone=resolve_backbone("test_resnet"),
        flip_averaging=True,
        operating_point=OperatingPoint(1.5, (0.1, -0.1)),
        seen=SeenGroups.of(["TCGA-01", "TCGA-02", ""]),
        held_out=HeldOutScores.of(np.array([0, 1]), np.array(["TCGA-01"] * 2), np.eye(2)),
    )


def test_a_config_survives_its_file_and_names_no_patient(config, tmp_path):
    write_model(str(tmp_path), config, b"weights")
    assert read_model(str(tmp_path))[:2] == (config, b"weights")
    assert "TCGA" not in (tmp_path / "model.json").read_text()
    seen = config.seen.contains(pd.Series(["TCGA-02", "TCGA-03", ""]))
    assert seen.tolist() == [True, False, False]
    assert not set(config.seen.hashes) & set(SeenGroups.of(["TCGA-01"]).hashes)


@pytest.mark.parametrize(
    ("change", "message"), [({"classes": ["b", "a"]}, "edited"), ({"format_version": 3}, "newer")]
)
def test_an_edited_or_newer_model_is_refused(config, tmp_path, change, message):
    write_model(str(tmp_path), config, b"weights")
    path = tmp_path / "model.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(InputError, match=message):
        read_model(str(tmp_path))


def test_a_format_1_detector_no_longer_detects_health():
    stored = {"kind": "detector", "size": [8, 8], "field_um": None, "views": [], "positive": 1}
    stored |= {"descriptor": "mclbp", "pooling": "sum", "denoiser": "builtin"}
    assert migrate(stored | {"classes": ["cancer", "healthy"]}).positive is None
    assert migrate(stored | {"classes": ["a", "b"]}).positive == "b"
