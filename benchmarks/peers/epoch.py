"""Seconds for the last of two epochs of a plain PyTorch loop with a DataLoader and imgaug."""

import csv
import json
import os
import sys
import time
from pathlib import Path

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
            (Path(table).parent / row["path"], classes.index(row["label"]))
            for row in rows
            if row["split"] == split
        ]
        self.size, self.augment = size, augment

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        path, target = self.rows[index]
        image = self.augment(
            np.array(Image.open(path).convert("RGB").resize((self.size, self.size)))
        )
        return (torch.tensor(image.transpose(2, 0, 1).copy()) / 255 - 0.45) / 0.225, target


if __name__ == "__main__":
    np.sctypes = {  # imgaug reads this on import, and NumPy 2 has dropped it.
        "float": [np.float16, np.float32, np.float64],
        "int": [np.int8, np.int16, np.int32, np.int64],
        "uint": [np.uint8, np.uint16, np.uint32, np.uint64],
    }
    table, size, peers_packages = sys.argv[1], int(sys.argv[2]), sys.argv[3]
    sys.path.append(peers_packages)  # Only imgaug comes from there: torch must be the same as ours.
    model = timm.create_model("efficientnet_b0", num_classes=7)
    optimiser = torch.optim.Adam(model.parameters(), 1e-4)
    train, validation = (
        torch.utils.data.DataLoader(
            Patches(table, split, size, augment), 32, True, num_workers=os.cpu_count()
        )
        for split, augment in (("train", imgaug_recipe()), ("validation", np.asarray))
    )
    for _ in range(2):
        started = time.perf_counter()
        model.train()
        for images, targets in train:
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(model(images), targets).backward()
            optimiser.step()
        model.eval()
        with torch.no_grad():
            correct = sum(
                (model(images).argmax(1) == targets).sum() for images, targets in validation
            )
    print(json.dumps(time.perf_counter() - started))
