import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import timm
import torch

import pass_ray
from pass_ray import InputError, TrainSettings
from pass_ray.models.batches import FRESH, TrainingBatches
from pass_ray.models.learner import Learner
from pass_ray.models.network import build
from pass_ray.models.recipes import RECIPES, warm_restarts
from tests.making import crop

ROWS = pd.DataFrame(
    {
        "id": list("abcdefghijk"),
        "target": np.arange(11) % 2,
        "slot": range(11),
        "extra": False,
        "group": "",
    }
)


def batches_for(settings, rows=ROWS):
    return TrainingBatches(rows, lambda slot: crop(slot, 32), RECIPES[settings.recipe], settings)


def learner_for(settings):
    torch.manual_seed(0)
    network = build("test_resnet", 2, (32, 32))
    return Learner(network, RECIPES[settings.recipe], settings, torch.device("cpu"))


def test_the_papers_schedule_is_torchs():
    optimiser = torch.optim.Adam([torch.zeros(1)], 1e-4)
    schedule = torch.optim.lr_scheduler.CosineAnnealingWarmRestarts(optimiser, 25, eta_min=1e-5)
    for epoch in range(50):
        assert 1e-4 * warm_restarts(epoch, 0.5, 50) == pytest.approx(schedule.get_last_lr()[0])
        optimiser.step()
        schedule.step()


@pytest.mark.parametrize("recipe", RECIPES)
def test_batches_differ_by_epoch_and_not_by_workers_or_rerun(recipe):
    settings = TrainSettings(batch_size=4, recipe=recipe, method="slic", parts=2)
    rows = pd.concat([ROWS, ROWS[:4].assign(id=list("wxyz"), slot=FRESH, extra=True)])

    def seen(epoch, workers):
        shares = [
            batches_for(settings, rows).epoch(epoch, rank, workers, workers)
            for rank in range(workers)
        ]
        return sorted(
            image.tobytes() for share in shares for images, _ in share for image in images
        )

    assert seen(0, 1) == seen(0, 2) == seen(0, 1)
    assert len(set(seen(0, 2))) >= 15
    assert len(set(seen(0, 2)) & set(seen(1, 2))) <= 2  # A plain flip may recur.


def test_a_restored_learner_goes_on_exactly():
    settings = TrainSettings(batch_size=4, learning_rate=0.01)
    unbroken, resumed, batches = learner_for(settings), learner_for(settings), batches_for(settings)
    unbroken.record({"weighted_f1": 0.9, "loss": unbroken.train_epoch(batches)})
    resumed.restore(unbroken.checkpoint())
    first = unbroken.best
    for learner in (unbroken, resumed):
        learner.record({"weighted_f1": 0.9, "loss": learner.train_epoch(batches)})
    assert resumed.history == unbroken.history
    torch.testing.assert_close(resumed.network.state_dict(), unbroken.network.state_dict())
    torch.testing.assert_close(resumed.best, first)


def test_each_control_changes_what_is_learned():
    losses = set()
    for method in ("oversample", "cutmix", "mixup", "cutout"):
        settings = TrainSettings(batch_size=2, learning_rate=0.01, method=method)
        losses.add(learner_for(settings).train_epoch(batches_for(settings)))
    assert len(losses) == 4
    assert np.isfinite(list(losses)).all()


def test_weights_come_from_a_file_and_the_head_starts_at_zero(tmp_path):
    source, path = timm.create_model("test_resnet", num_classes=5), str(tmp_path / "w.safetensors")
    safetensors.torch.save_file(source.state_dict(), path)
    network = build("test_resnet", 3, (32, 32), path)
    torch.testing.assert_close(network.backbone.conv1.state_dict(), source.conv1.state_dict())
    assert not network.outputs(crop(0, 32)[None].copy()).any()
    with pytest.raises(InputError, match="Can't get test_vit"):
        build("test_vit", 3, (32, 32), path)


def test_resnet50_means_the_classic_weights_and_a_vit_takes_any_size():
    assert build("resnet50", 2, (32, 32)).backbone.pretrained_cfg["tag"] == "tv_in1k"
    assert build("test_vit", 2, (48, 48)).outputs(crop(0)[None].copy()).shape == (1, 2)


def test_a_stitched_dataset_renews_each_epoch(patches):
    dataset = pass_ray.StitchedDataset(patches, per_class=3, augment=False, transform=np.array)
    first = list(dataset)
    dataset.set_epoch(1)
    assert [label for _, label in first] == [0] * 6 + [1] * 6 + [0] * 3 + [1] * 3
    same = [np.array_equal(a[0], b[0]) for a, b in zip(first, dataset, strict=True)]
    assert same == [True] * 12 + [False] * 6
