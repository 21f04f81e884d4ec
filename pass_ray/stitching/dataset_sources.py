"""Where a StitchedDataset's pixels come from: DATA, or someone else's data set."""

import numbers
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image

from pass_ray.data.donors import DonorPool, DonorSampler, require_enough, training_rows
from pass_ray.data.manifest import load_manifest
from pass_ray.data.patches import read_patch
from pass_ray.data.scale import commonest_size, working_size
from pass_ray.evaluation.classes import class_map
from pass_ray.io import storage
from pass_ray.io.images import resize
from pass_ray.io.names import TRAIN, in_natural_order, in_split_order
from pass_ray.kernels.arrays import as_rgb
from pass_ray.kernels.stitch import Stitcher
from pass_ray.messages import name_some, require
from pass_ray.settings import SynthSettings


class ManifestSource:
    """The labelled patches of one split of DATA, at the size of its training patches."""

    def __init__(
        self, data: storage.PathLike | pd.DataFrame, split: str, settings: SynthSettings
    ) -> None:
        located = data if isinstance(data, pd.DataFrame) else storage.absolute(data)
        rows = load_manifest(located, settings)
        train = training_rows(rows)
        self._size = working_size(commonest_size(train, announce=not settings.size), settings.size)
        if split == TRAIN:
            self._rows = train
            self._pool = DonorPool(
                train, settings.method, settings.parts, self._size, settings.seed
            )
        else:
            self._rows = rows[(rows["split"] == split) & (rows["label"] != "")]
            require(
                len(self._rows),
                f"There are no labelled patches in the split {split!r}. The splits are: "
                f"{name_some(in_split_order(rows['split']))}.",
            )
        self.classes = class_map(rows["label"])[0]
        self.labels: pd.Series = self._rows["label"]
        self.targets = {label: number for number, label in enumerate(self.classes)}

    def read(self, index: int) -> np.ndarray:
        return read_patch(self._rows.iloc[index], self._size)

    def stitch(self, label: str, number: int) -> np.ndarray:
        return self._pool.make(label, number).image

    def __getstate__(self) -> dict[str, Any]:
        if hasattr(self, "_pool"):
            self._pool.forget()  # Its cache can't be pickled for a spawned worker.
        return vars(self)


class WrappedSource:
    """A map-style data set of (image, label). Whole-number labels are their own class numbers."""

    def __init__(self, dataset: Any, split: str, settings: SynthSettings) -> None:
        require(len(dataset), "The data set is empty.")
        self._dataset = dataset
        self._settings = settings
        height, width = _as_array(dataset[0][0]).shape[:2]
        self._size = working_size((width, height), settings.size)
        labels = _labels_of(dataset)
        self.labels = pd.Series([str(label) for label in labels])
        if all(isinstance(label, numbers.Integral) for label in labels):
            numbered = map(str, range(max(labels) + 1))
            self.classes = list(getattr(dataset, "classes", numbered))
            self.targets = {str(label): int(label) for label in labels}
        else:
            self.classes = in_natural_order(self.labels)
            self.targets = {label: number for number, label in enumerate(self.classes)}
        if split == TRAIN:
            require_enough(self.labels.value_counts(), settings.parts)
        self._sampler = DonorSampler(self.labels, settings.seed)

    def read(self, index: int) -> np.ndarray:
        return resize(_as_array(self._dataset[index][0]), self._size)

    def stitch(self, label: str, number: int) -> np.ndarray:
        settings = self._settings
        drawn = self._sampler.donors(label, number, settings.parts)
        donors = [self.read(index) for index in drawn]  # Once each: they may be random.
        stitcher = Stitcher(donors.__getitem__, settings.method, settings.parts)
        return stitcher(range(settings.parts), self._sampler.layout(label, number))[0]


def _labels_of(dataset: Any) -> list[Any]:
    """torchvision's `targets`, where there are some, spare reading every image."""
    labels = getattr(dataset, "targets", None)
    if labels is None or len(labels) != len(dataset) or getattr(dataset, "target_transform", None):
        labels = [dataset[index][1] for index in range(len(dataset))]
    return [label.item() if hasattr(label, "item") else label for label in labels]


def _as_array(image: Any) -> np.ndarray:
    """(H, W, 3) uint8, from that, a PIL image, or a (3, H, W) tensor of uint8 or of 0 to 1."""
    if isinstance(image, Image.Image):
        return as_rgb(np.asarray(image.convert("RGB")))
    if not isinstance(image, torch.Tensor):
        return as_rgb(image)
    if image.is_floating_point():
        require(
            image.min() >= 0 and image.max() <= 1,
            "The data set's images are not from 0 to 1. Move its normalisation to `transform`.",
        )
        image = (image * 255).round().to(torch.uint8)
    channels_first = image.ndim == 3 and len(image) == 3
    return as_rgb((image.permute(1, 2, 0) if channels_first else image).numpy())
