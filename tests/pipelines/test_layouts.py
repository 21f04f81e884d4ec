"""Public data sets, as they are downloaded, reach `train` with the right groups."""

import numpy as np
import pytest

import pass_ray
from pass_ray.pipelines.train_prepare import TrainingInput
from pass_ray.training.splitting import Splitter
from pass_ray.training.trial import TrialKey
from tests.making import crop, save
from tests.slides import pyramid, tissue_of

PATIENTS = [f"{number:02d}" for number in range(1, 7)]


def kather(folder, request):
    for slide in PATIENTS:
        for label in ("01_TUMOR", "02_STROMA"):
            name = f"1A{slide}_CRC-Prim-HE-{slide}_022.tif_Row_601_Col_151.tif"
            save(folder / label / name, crop((slide, label)))
    return folder, r"HE-(\d+)", PATIENTS


def idc(folder, request):
    for patient in PATIENTS:
        for label in "01":
            name = f"{patient}_idx5_x51_y1251_class{label}.png"
            save(folder / patient / label / name, crop((patient, label)))
    return folder, r"(\d+)_idx", PATIENTS


def ids_beside_images(folder, request):
    names = [f"{number:x}f" for number in range(12)]
    for name in names:
        save(folder / f"images/{name}.tif", crop(name))
    lines = [f"{name},{number % 2}" for number, name in enumerate(names)]
    (folder / "labels.csv").write_text("\n".join(["id,label", *lines]))
    return folder, None, [""]


def clam(folder, request):
    request.getfixturevalue("cluster")
    lines = ["case_id,slide_id,label"]
    for number, patient in enumerate(PATIENTS * 2):
        pyramid(folder / f"slides/slide_{number}.tif", np.roll(tissue_of(256, 256), number, 0))
        lines.append(f"{patient},slide_{number},{('LUAD', 'LUSC')[number % 2]}")
    (folder / "cohort.csv").write_text("\n".join(lines))
    pass_ray.tile(folder / "cohort.csv", folder / "tiles", pass_ray.TileSettings(tile_size=128))
    return folder / "tiles", None, PATIENTS


@pytest.mark.parametrize("write", [kather, idc, ids_beside_images, clam])
def test_no_group_is_both_trained_and_validated_on(write, tmp_path, request):
    data, pattern, groups = write(tmp_path, request)
    settings = pass_ray.TrainSettings(group_pattern=pattern, backbone="test_resnet")
    found = TrainingInput(data, settings).data
    assert (len(found.classes), sorted(set(found.originals["group"]))) == (2, groups)
    split = Splitter(found.originals, 0, None, None, True)(TrialKey.of(settings, None))
    assert len(split.held_out)
    assert set(split.train["group"]) & set(split.held_out["group"]) <= {""}
