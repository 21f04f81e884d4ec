from functools import partial

import numpy as np
import pytest
import safetensors.torch
import timm
import torch

from pass_ray import InputError, TrainSettings
from pass_ray.models.backbone import build
from pass_ray.models.backbone_names import resolve_backbone
from pass_ray.training.added_rows import added_rows
from pass_ray.training.autocast import training_dtype
from pass_ray.training.history import best_epoch
from pass_ray.training.loader import TrainingBatches
from pass_ray.training.recipes import RECIPES, warm_restarts
from pass_ray.training.trainer import Trainer
from tests.making import crop, manifest_of

ROWS = manifest_of(list("abababababa")).assign(index=range(11))


def batches_for(settings, rows=ROWS, steps=3):
    added = added_rows(rows, rows[:0], rows, settings)
    recipe = RECIPES[settings.recipe]
    return TrainingBatches(rows, added, lambda index: crop(index, 32), recipe, settings, steps)


def trainer_for(settings, compile_model=False):
    torch.manual_seed(0)
    network = build(resolve_backbone("test_resnet"), 2, (32, 32))
    return Trainer(network, RECIPES[settings.recipe], settings, torch.device("cpu"), compile_model)


def test_the_papers_schedule_is_torchs():
    optimiser = torch.optim.Adam([torch.zeros(1)], 1e-4)
    schedule = torch.optim.lr_scheduler.CosineAnnealingWarmRestarts(optimiser, 25, eta_min=1e-5)
    for epoch in range(50):
        assert 1e-4 * warm_restarts(epoch, 0.5, 50) == pytest.approx(schedule.get_last_lr()[0])
        optimiser.step()
        schedule.step()


@pytest.mark.parametrize("recipe", RECIPES)
def test_batches_differ_by_epoch_and_not_by_workers_or_rerun(recipe):
    settings = TrainSettings(batch_size=4, recipe=recipe, method="slic", parts=2, per_class=2)

    def seen(epoch, workers):
        shares = [
            batches_for(settings, steps=4).epoch(epoch, rank, workers, workers)
            for rank in range(workers)
        ]
        return sorted(
            image.tobytes() for share in shares for images, _ in share for image in images
        )

    assert seen(0, 1) == seen(0, 2) == seen(0, 1)
    assert len(set(seen(0, 2))) >= 15
    assert len(set(seen(0, 2)) & set(seen(1, 2))) <= 2  # A plain flip may recur.


def test_a_restored_trainer_goes_on_exactly():
    settings = TrainSettings(batch_size=4, learning_rate=0.01)
    unbroken, resumed, batches = trainer_for(settings), trainer_for(settings), batches_for(settings)
    unbroken.record({"balanced_accuracy": 0.9, "loss": unbroken.train_epoch(batches)})
    resumed.restore(unbroken.checkpoint())
    first = unbroken.best
    for trainer in (unbroken, resumed):
        trainer.record({"balanced_accuracy": 0.9, "loss": trainer.train_epoch(batches)})
    assert resumed.history == unbroken.history
    torch.testing.assert_close(resumed.network.state_dict(), unbroken.network.state_dict())
    torch.testing.assert_close(resumed.best, first)


def test_robust_leaves_glass_white_and_keeps_it_apart_from_tissue():
    glass = np.full((32, 32, 3), 245, np.uint8)
    settings, recipe = TrainSettings(batch_size=8, recipe="robust"), RECIPES["robust"]
    batches = TrainingBatches(ROWS, ROWS[:0], lambda index: glass, recipe, settings, 8)
    colour = np.concatenate([images for images, _ in batches.epoch(0)]).mean((0, 1, 2))
    assert colour == pytest.approx([245] * 3, abs=4)


def test_rare_classes_fill_half_of_a_balanced_epoch_and_no_row_repeats_early():
    rows = manifest_of(["a"] * 18 + ["b"] * 2).assign(index=range(20))
    for recipe, expected in (("robust", [20, 20]), ("paper", [36, 4])):
        batches = batches_for(TrainSettings(batch_size=4, recipe=recipe), rows, steps=10)
        met = np.bincount(np.concatenate([targets for _, targets in batches.epoch(0)]))
        assert met.tolist() == expected
        frequencies = batches.class_frequencies(2)
        assert met / met.sum() == pytest.approx(frequencies / frequencies.sum())


def test_a_compiled_network_learns_the_same_and_saves_under_the_same_names(monkeypatch):
    graphs = []

    def backend(graph, inputs):  # Stands in for the C++ compiler, which takes minutes.
        graphs.append(graph)
        return graph.forward

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))
    settings = TrainSettings(batch_size=4)
    plain, compiled = trainer_for(settings), trainer_for(settings, compile_model=True)
    for trainer in (plain, compiled):
        trainer.record({"loss": trainer.train_epoch(batches_for(settings))})
    assert graphs
    torch.testing.assert_close(compiled.best, plain.best)


def test_each_control_changes_what_is_learned():
    losses = set()
    for method in ("oversample", "cutmix", "mixup", "cutout"):
        settings = TrainSettings(batch_size=2, learning_rate=0.01, method=method)
        losses.add(trainer_for(settings).train_epoch(batches_for(settings, steps=6)))
    assert len(losses) == 4
    assert np.isfinite(list(losses)).all()


def test_weights_come_from_a_file_and_the_head_starts_at_zero(tmp_path):
    source, path = timm.create_model("test_resnet", num_classes=5), str(tmp_path / "w.safetensors")
    safetensors.torch.save_file(source.state_dict(), path)
    network = build(resolve_backbone("test_resnet.r160_in1k", path), 3, (32, 32), path)
    torch.testing.assert_close(network.backbone.conv1.state_dict(), source.conv1.state_dict())
    assert not network.outputs(crop(0, 32)[None].copy()).any()
    with pytest.raises(InputError, match="Can't get test_vit"):
        build(resolve_backbone("test_vit.r160_in1k", path), 3, (32, 32), path)


def test_resnet50_means_the_classic_weights_and_a_vit_takes_any_size():
    assert resolve_backbone("resnet50").architecture == "resnet50.tv_in1k"
    network = build(resolve_backbone("test_vit"), 2, (48, 48))
    assert network.outputs(crop(0)[None].copy()).shape == (1, 2)


def test_the_first_epoch_with_the_best_balanced_accuracy_is_kept():
    trainer = trainer_for(TrainSettings())
    for epoch, (balanced, f1) in enumerate([(0.5, 0.99), (0.9, 0.9), (0.9, 0.95), (0.8, 1)], 1):
        torch.nn.init.constant_(trainer.network.backbone.fc.bias, epoch)
        trainer.record({"balanced_accuracy": balanced, "weighted_f1": f1})
    assert best_epoch(trainer.history) == 2
    assert trainer.best["backbone.fc.bias"].tolist() == [2, 2]


@pytest.mark.parametrize(
    ("name", "hardware", "expected"),
    [
        ("resnet50", True, torch.bfloat16),
        ("resnet50", False, None),
        ("efficientnet_b0", True, None),
        ("test_resnet", True, None),
    ],
)
def test_a_cpu_trains_in_bfloat16_only_where_that_is_faster(monkeypatch, name, hardware, expected):
    capabilities = {"avx512_bf16": hardware}
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities, raising=False)
    with torch.device("meta"):
        network = timm.create_model(name)
    assert training_dtype(network, torch.device("cpu")) == expected
