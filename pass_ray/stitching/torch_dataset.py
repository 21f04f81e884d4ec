"""Stitched patches for a user's own PyTorch loop."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import distributed, nn
from torch.utils.data import Dataset
from torchvision import transforms as v1
from torchvision.transforms import v2

from pass_ray.data.donors import extra_counts
from pass_ray.io import storage
from pass_ray.io.names import TRAIN, split_name
from pass_ray.kernels.augment import augment as papers_augment
from pass_ray.kernels.seeds import generator
from pass_ray.settings import SynthSettings
from pass_ray.stitching.dataset_sources import ManifestSource, WrappedSource

_UNSET = -1
_FROM_PIL = (v1.ToTensor, v1.PILToTensor, v2.ToTensor, v2.PILToTensor)
_FROM_ARRAY = (v1.ToTensor, v1.ToPILImage, v2.ToTensor, v2.ToPILImage, v2.ToImage)


class StitchedDataset(Dataset[tuple[Any, int]]):
    """DATA's training patches, then the stitched patches that `synth` would make from them.

    An item is (image, class number), and `classes` names the numbers. Each time that an item is
    read it has new stitching and augmentation, in a sequence that follows from `seed`. Once
    `set_epoch` has been called, an item depends on the seed and that epoch alone.

    Args:
        data: DATA, or any map-style data set of (image, label) whose images are PIL images,
            (H, W, 3) uint8 arrays, or (3, H, W) tensors of uint8 or of floats from 0 to 1.
        split: Any but "train" is served without stitches.
        augment: Whether to apply the paper's augmentation. By default, only to "train".
        transform: Makes each image from an (H, W, 3) uint8 array. A torchvision transform gets
            the form that it works on instead. Without one, an image is a (3, H, W) float tensor
            from 0 to 1.
        settings: Those of `synth`.

    Raises:
        InputError: If the split is empty, or a class has fewer training patches than `parts`.
    """

    def __init__(
        self,
        data: storage.PathLike | pd.DataFrame | Dataset[Any],
        *,
        split: str = TRAIN,
        augment: bool | None = None,
        transform: Callable[[Any], Any] | None = None,
        **settings: Any,
    ) -> None:
        chosen = SynthSettings(**settings)
        split = split_name(split)
        self._source: ManifestSource | WrappedSource
        if isinstance(data, (str, os.PathLike, pd.DataFrame)):
            self._source = ManifestSource(data, split, chosen)
        else:
            self._source = WrappedSource(data, split, chosen)
        self.classes = self._source.classes
        self._counts = extra_counts(self._source.labels, chosen.per_class if split == TRAIN else 0)
        self._extras = [(label, index) for label, n in self._counts.items() for index in range(n)]
        self._seed = chosen.seed
        self._augment = split == TRAIN if augment is None else augment
        self._transform = transform
        self._for_transform = _input_for(transform)
        # In shared memory, so that they outlast a DataLoader's workers and reach persistent ones.
        self._epoch = torch.tensor(_UNSET).share_memory_()
        self._reads = torch.zeros(len(self), dtype=torch.int64).share_memory_()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._epoch.share_memory_()  # A plain pickle or copy has left shared memory.
        self._reads.share_memory_()

    def set_epoch(self, epoch: int) -> None:
        """Serve the pixels of `epoch`, which counts from 0, until the next call."""
        if epoch < 0:
            raise ValueError(f"Epochs count from 0, so {epoch} is not one.")
        self._epoch.fill_(epoch)

    def __len__(self) -> int:
        return len(self._source.labels) + len(self._extras)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        index = range(len(self))[index]
        epoch = self._epoch_of(index)
        originals = len(self._source.labels)
        if index < originals:
            label = self._source.labels.iloc[index]
            image = self._source.read(index)
        else:
            label, number = self._extras[index - originals]
            image = self._source.stitch(label, number + epoch * self._counts[label])
        rng = generator(self._seed, index, epoch)
        image = papers_augment(image, rng) if self._augment else image.copy()
        target = self._source.targets[label]
        if self._transform is None:
            return _as_tensor(image) / 255, target
        return self._transform(self._for_transform(image)), target

    def _epoch_of(self, index: int) -> int:
        if self._epoch != _UNSET:
            return int(self._epoch)
        reads = int(self._reads[index])
        self._reads[index] = reads + 1
        # An item goes to another rank each epoch, and each rank counts for itself.
        rank, ranks = _rank_and_world_size()
        return reads * ranks + rank


def _rank_and_world_size() -> tuple[int, int]:
    if distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    # A spawned DataLoader worker has no process group, but has its launcher's variables.
    rank = os.environ.get("RANK") or os.environ.get("LOCAL_RANK") or 0
    return int(rank), int(os.environ.get("WORLD_SIZE") or 1)


def _as_tensor(image: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(image).permute(2, 0, 1)


def _input_for(transform: Any) -> Callable[[np.ndarray], Any]:
    """torchvision's transforms skip or refuse an array, apart from those that convert one."""
    steps = _steps(transform)
    first = steps[0] if steps else None
    is_torchvision = (
        isinstance(first, v2.Transform) or type(first).__module__ == v1.Resize.__module__
    )
    if not is_torchvision or isinstance(first, (*_FROM_ARRAY, v1.Lambda, v2.Lambda)):
        return np.asarray
    return Image.fromarray if any(isinstance(step, _FROM_PIL) for step in steps) else _as_tensor


def _steps(transform: Any) -> list[Any]:
    if isinstance(transform, (v1.Compose, v2.Compose)):
        return [step for inner in transform.transforms for step in _steps(inner)]
    if isinstance(transform, nn.Sequential):
        return [step for inner in transform for step in _steps(inner)]
    return [transform]
