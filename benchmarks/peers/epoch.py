"""Seconds for each epoch of a tuned PyTorch loop with imgaug.

It is channels-last, has its pixels in memory and a fused optimiser, and keeps its loader's workers.
"""

import csv
import json
import sys
import time

import numpy as np
import timm
import torch
from PIL import Image

from benchmarks.peers.augment import imgaug_recipe


class Patches(torch.utils.data.Dataset):
    def __init__(self, table, split, size, augment):
        with open(table) as file:
            rows = list(csv.DictReader(file))
        classes = sorted({row["label"] for row in rows})
        self.rows = [
            (
                np.array(Image.open(row["path"]).convert("RGB").resize((size, size))),
                classes.index(row["label"]),
            )
            for row in rows
            if row["split"] == split
        ]
        self.augment = augment

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        image, target = self.rows[index]
        return np.ascontiguousarray(self.augment(image)), target


def as_input(images):
    return (images.permute(0, 3, 1, 2) / 255 - 0.45) / 0.225


if __name__ == "__main__":
    np.sctypes = {  # imgaug reads this on import, and NumPy 2 has dropped it.
        "float": [np.float16, np.float32, np.float64],
        "int": [np.int8, np.int16, np.int32, np.int64],
        "uint": [np.uint8, np.uint16, np.uint32, np.uint64],
    }
    table, backbone, size, epochs, peers_packages = sys.argv[1:]
    sys.path.append(peers_packages)  # Only imgaug comes from there: torch must be the same as ours.
    model = timm.create_model(backbone, num_classes=7).to(memory_format=torch.channels_last)
    optimiser = torch.optim.Adam(model.parameters(), 1e-4, fused=True)
    train = torch.utils.data.DataLoader(
        Patches(table, "train", int(size), imgaug_recipe()),
        32,
        shuffle=True,
        num_workers=1,
        persistent_workers=True,
    )
    validation = torch.utils.data.DataLoader(
        Patches(table, "validation", int(size), np.asarray), 32
    )
    seconds = []
    for _ in range(int(epochs)):
        started = time.perf_counter()
        model.train()
        for images, targets in train:
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(model(as_input(images)), targets).backward()
            optimiser.step()
        model.eval()
        with torch.inference_mode():
            for images, _ in validation:
                model(as_input(images))
        seconds.append(time.perf_counter() - started)
    print(json.dumps(seconds))
