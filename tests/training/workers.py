"""`python -m tests.training.workers FOLDER N` trains each case alone, then on N gloo workers."""

import sys
from pathlib import Path

import numpy as np
import torch
from torch import distributed, multiprocessing, nn

from pass_ray import TrainSettings
from pass_ray.models.backbone import build
from pass_ray.models.backbone_names import resolve_backbone
from pass_ray.training.loader import TrainingBatches
from pass_ray.training.recipes import Recipe, warm_restarts
from pass_ray.training.shared_batch_norm import share_batch_statistics
from pass_ray.training.trainer import Trainer
from tests.making import manifest_of

BATCH = 7  # Three workers get 3, 2 and 2 rows.
PIXELS = np.random.default_rng(0).integers(256, size=(4 * BATCH, 32, 32, 3), dtype=np.uint8)
ROWS = manifest_of(list("ab" * 2 * BATCH)).assign(index=range(len(PIXELS)))
TRAININGS = {
    "efficientnet": ("test_efficientnet", "none"),
    "resnet": ("test_resnet", "none"),
    "cutmix": ("test_efficientnet", "cutmix"),
    "mixup": ("test_resnet", "mixup"),
    "cutout": ("test_resnet", "cutout"),
}
CASES = [*TRAININGS, "bfloat16"]


def train(backbone, method):
    """Four steps in float64, where Adam can't magnify rounding into a difference."""
    torch.manual_seed(0)
    network = build(resolve_backbone(backbone, "random"), 2, (32, 32)).double()
    nn.init.normal_(network.backbone.get_classifier().weight, std=0.1)
    recipe = Recipe(lambda image, _: image, 1e-4, warm_restarts)
    settings = TrainSettings(batch_size=BATCH, method=method)
    trainer = Trainer(network, recipe, settings, torch.device("cpu"))
    outputs = []
    network.backbone.register_forward_hook(lambda *call: outputs.append(call[-1].detach()))
    batches = TrainingBatches(ROWS, ROWS[:0], PIXELS.__getitem__, recipe, settings, 4)
    loss = trainer.train_epoch(batches)
    last_step = outputs[-1]
    return {
        "loss": loss,
        "outputs": last_step,
        "gradients": {name: value.grad for name, value in network.named_parameters()},
        "state": network.state_dict(),
        "evaluated": network.outputs(PIXELS[:2]).clone(),
    }


def step_in_bfloat16(rank, workers):
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    network = nn.Sequential(*layers, nn.BatchNorm1d(4, affine=False), nn.Linear(4, 2))
    inputs = torch.randn(BATCH, 3, 3, 3)[rank::workers]
    forward = network
    if workers > 1:
        share_batch_statistics(network)
        forward = nn.parallel.DistributedDataParallel(network)
    with torch.autocast("cpu", torch.bfloat16):
        outputs = forward(inputs)
    (outputs.float().square().sum() * workers / BATCH).backward()
    gradients = {name: value.grad for name, value in network.named_parameters()}
    return {"outputs": outputs.detach(), "gradients": gradients, "state": network.state_dict()}


def every_case(rank, workers):
    results = {case: train(*arguments) for case, arguments in TRAININGS.items()}
    return results | {"bfloat16": step_in_bfloat16(rank, workers)}


def work(rank, folder, workers):
    if rank == workers:
        torch.save(every_case(0, 1), folder / "alone.pt")
        return
    distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=workers)
    torch.save(every_case(rank, workers), folder / f"{rank}.pt")
    distributed.destroy_process_group()


if __name__ == "__main__":
    torch.set_num_threads(1)
    count = int(sys.argv[2])
    arguments = (Path(sys.argv[1]), count)
    # Forking spares each worker the import of torch.
    multiprocessing.start_processes(work, arguments, count + 1, start_method="fork")
