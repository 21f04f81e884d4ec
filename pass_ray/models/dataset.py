"""Stitched patches for a user's own PyTorch loop."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset

from pass_ray.io import storage
from pass_ray.io.donors import DonorPool, extra_counts, training_rows
from pass_ray.io.manifest import load_manifest
from pass_ray.io.patches import commonest_size, read_patch, working_size
from pass_ray.kernels.augment import augment as papers_augment
from pass_ray.kernels.seeds import generator
from pass_ray.models.splits import class_map
from pass_ray.settings import SynthSettings


class StitchedDataset(Dataset[tuple[Any, int]]):
    """DATA's training patches, then the stitched patches that `synth` would make from them.

    An item is (image, class number). The image is a (3, H, W) float tensor from 0 to 1, or what
    `transform` makes of the (H, W, 3) uint8 array. `classes` names the numbers. Call `set_epoch`
    before each epoch for new stitches and new augmentation. `settings` are those of `synth`.
    """

    def __init__(
        self,
        data: storage.PathLike,
        *,
        augment: bool = True,
        transform: Callable[[np.ndarray], Any] | None = None,
        **settings: Any,
    ) -> None:
        chosen = SynthSettings(**settings)
        rows = load_manifest(storage.absolute(data))
        train = training_rows(rows)
        size = working_size(commonest_size(train, announce=not chosen.size), chosen.size)
        self.classes = class_map(rows["label"])[0]
        self._pool = DonorPool(train, chosen.method, chosen.parts, size, chosen.seed)
        self._counts = extra_counts(train["label"], chosen.per_class)
        self._extras = [(label, index) for label, n in self._counts.items() for index in range(n)]
        self._augment, self._transform = augment, transform
        self._epoch = torch.tensor(0).share_memory_()  # Persistent workers see it.

    def set_epoch(self, epoch: int) -> None:
        self._epoch.fill_(epoch)

    def __len__(self) -> int:
        return len(self._pool.rows) + len(self._extras)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        index, epoch, originals = range(len(self))[index], int(self._epoch), self._pool.rows
        if index < len(originals):
            row = originals.iloc[index]
            label, image = row["label"], read_patch(row, self._pool.size)
        else:
            label, number = self._extras[index - len(originals)]
            image = self._pool.make(label, number + epoch * self._counts[label]).image
        rng = generator(self._pool.seed, index, epoch)
        image = papers_augment(image, rng) if self._augment else image.copy()
        target = self.classes.index(label)
        if self._transform:
            return self._transform(image), target
        return torch.from_numpy(image).permute(2, 0, 1) / 255, target
