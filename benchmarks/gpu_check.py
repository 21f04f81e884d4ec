"""`make gpu-check`: the GPU's training and inference, beside the CPU's and beside a plain loop.

It needs torch and timm, but no Ray and no data. Without a GPU it compares the CPU with itself,
which runs all but the CUDA calls. It exits with 1 if the results differ.
"""

import argparse
import copy
import sys
import time

import numpy as np
import pandas as pd
import torch
from skimage import data
from torch.nn.functional import cosine_similarity, cross_entropy

from pass_ray import TrainSettings
from pass_ray.kernels.augment import augment
from pass_ray.models.backbone import build
from pass_ray.models.backbone_names import resolve_backbone
from pass_ray.models.engine import Engine
from pass_ray.training.loader import TrainingBatches
from pass_ray.training.recipes import RECIPES
from pass_ray.training.trainer import Trainer

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
BATCH = 32
LEAST_GRADIENT_COSINE = 0.9  # Half precision rounds a random network's gradients this much.
LEAST_FEATURE_COSINE = 0.995


class WatchedBatches(TrainingBatches):
    """Counts the seconds that training waits for a batch."""

    waited = 0.0

    def epoch(self, *arguments):
        batches = super().epoch(*arguments)
        while True:
            started = time.perf_counter()
            batch = next(batches, None)
            self.waited += time.perf_counter() - started
            if batch is None:
                return
            yield batch


class AugmentedPatches(torch.utils.data.Dataset):
    def __init__(self, patches, length):
        self.patches, self.length = patches, length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return augment(self.patches[index % len(self.patches)], index).copy(), index % 2


def seconds(function):
    """The time of a second call, when kernels are compiled and chosen."""
    function()
    started = time.perf_counter()
    function()
    if DEVICE.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter() - started


def batches_of(patches, steps):
    rows = pd.DataFrame({"index": range(len(patches)), "label": "", "group": ""})
    rows = rows.assign(id=rows["index"].astype(str), target=rows["index"] % 2)
    settings = TrainSettings(batch_size=BATCH)
    return WatchedBatches(rows, rows[:0], patches.__getitem__, RECIPES["paper"], settings, steps)


def trainer_on(device, network):
    settings = TrainSettings(batch_size=BATCH)
    return Trainer(copy.deepcopy(network), RECIPES["paper"], settings, device)


def gradient(device, network, patches):
    trainer = trainer_on(device, network)
    trainer.train_epoch(batches_of(patches, 1))
    return torch.cat([value.grad.flatten().cpu() for value in trainer.network.parameters()])


def check_training(spec, patches, steps, threads):
    network = build(spec, 2, patches.shape[1:3])
    torch.nn.init.normal_(network.backbone.get_classifier().weight, std=0.01)
    gradients = [gradient(device, network, patches) for device in (torch.device("cpu"), DEVICE)]
    cosine = cosine_similarity(*gradients, dim=0).item()
    trainer, batches = trainer_on(DEVICE, network), batches_of(patches, steps)

    def epoch():
        batches.waited = 0.0
        trainer.train_epoch(batches, threads if DEVICE.type == "cuda" else 1)

    ours = seconds(epoch)
    network.to(DEVICE)
    optimiser = torch.optim.Adam(network.parameters(), 1e-4)
    dataset = AugmentedPatches(patches, steps * BATCH)
    loader = torch.utils.data.DataLoader(
        dataset, BATCH, num_workers=threads, persistent_workers=True
    )

    def plain_epoch():
        for images, targets in loader:
            with torch.autocast(DEVICE.type, enabled=DEVICE.type == "cuda"):
                loss = cross_entropy(network(images.to(DEVICE)), targets.to(DEVICE))
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()

    print(
        f"Training: gradient cosine {cosine:.4f} to the CPU's; {steps * BATCH / ours:.0f} "
        f"patches/s, {seconds(plain_epoch) / ours:.2f}x a plain loop; waiting for data "
        f"{batches.waited / ours:.0%} of the time"
    )
    return cosine >= LEAST_GRADIENT_COSINE


def check_inference(spec, patches, steps):
    network = build(spec, 0, patches.shape[1:3]).eval()
    expected = network.outputs(patches[:BATCH])
    engine = Engine(copy.deepcopy(network), DEVICE.type)
    cosine = cosine_similarity(torch.from_numpy(engine(patches[:BATCH])), expected).min().item()
    many = np.resize(patches, (steps * BATCH, *patches.shape[1:]))
    ours = seconds(lambda: engine(many))
    network.to(DEVICE)

    def plain():
        with torch.autocast(DEVICE.type, enabled=DEVICE.type == "cuda"):
            for batch in np.split(many, steps):
                network.outputs(batch).cpu()

    print(
        f"Inference: least cosine {cosine:.4f} to the CPU's float32; {len(many) / ours:.0f} "
        f"patches/s, {seconds(plain) / ours:.2f}x a plain loop"
    )
    return cosine >= LEAST_FEATURE_COSINE


def main(words=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backbone", default="resnet50")
    parser.add_argument("--size", type=int, default=224 if DEVICE.type == "cuda" else 64)
    parser.add_argument("--steps", type=int, default=100 if DEVICE.type == "cuda" else 3)
    parser.add_argument("--threads", type=int, default=8 if DEVICE.type == "cuda" else 1)
    options = parser.parse_args(words)
    print(f"On {torch.cuda.get_device_name() if DEVICE.type == 'cuda' else 'the CPU alone'}:")
    tissue, side = data.immunohistochemistry(), options.size
    corners = np.random.default_rng(0).integers(len(tissue) - side + 1, size=(128, 2))
    patches = np.stack([tissue[y : y + side, x : x + side] for y, x in corners])
    torch.manual_seed(0)
    spec = resolve_backbone(options.backbone, "random")
    trains = check_training(spec, patches, options.steps, options.threads)
    return 0 if check_inference(spec, patches, options.steps) and trains else 1


if __name__ == "__main__":
    sys.exit(main())
