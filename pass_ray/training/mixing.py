"""The controls for stitching: torchvision's CutMix, MixUp and random erasing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, distributed
from torchvision.transforms import v2

_MIXERS = {"cutmix": v2.CutMix, "mixup": v2.MixUp}


class BatchMixer:
    """Mixes half of the batches, or erases part of half the images, or for other methods neither.

    A worker holds rows `rank::workers` of each batch, and gets the same rows of what one worker
    would have made of the whole batch.
    """

    def __init__(
        self,
        method: str,
        classes: int,
        normalise: Callable[[Tensor], Tensor],
        batch_size: int,
        rank: int,
        workers: int,
    ) -> None:
        self._erase = v2.RandomErasing() if method == "cutout" else None
        self._mix = _MIXERS[method](num_classes=classes) if method in _MIXERS else None
        self._normalise = normalise
        self._batch_size = batch_size
        self._share = slice(rank, None, workers)
        self._workers = workers

    def __call__(
        self, images: Tensor, targets: Tensor, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        """The network's inputs and targets for uint8 `images`. All workers pass an equal `rng`."""
        if self._mix and rng.random() < 0.5:
            inputs = self._normalise(self._whole_batch(images))
            with _seeded(rng.integers(2**63)):
                inputs, targets = self._mix(inputs, self._whole_batch(targets))
            return inputs[self._share], targets[self._share]
        inputs = self._normalise(images)
        if self._erase:
            seeds = rng.integers(2**63, size=self._batch_size)[self._share]
            for row, seed in enumerate(seeds):
                with _seeded(seed):
                    inputs[row] = self._erase(inputs[row])
        return inputs, targets

    def _whole_batch(self, share: Tensor) -> Tensor:
        """Summing zero-filled copies gathers unequal shares, which gloo's all_gather can't."""
        if self._workers == 1:
            return share
        whole = share.new_zeros((self._batch_size, *share.shape[1:]))
        whole[self._share] = share
        distributed.all_reduce(whole)
        return whole


@contextmanager
def _seeded(seed: np.integer) -> Iterator[None]:
    """torchvision draws from torch's global generator for the CPU."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(seed))
        yield


def mix_pixels(
    images: np.ndarray, targets: np.ndarray, method: str, classes: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """BatchMixer for a frozen encoder: uint8 images, and each one's (classes,) memberships."""
    mixer = BatchMixer(
        method, classes, lambda batch: batch.permute(0, 3, 1, 2).float(), len(images), 0, 1
    )
    inputs, mixed = mixer(torch.from_numpy(images), torch.from_numpy(targets), rng)
    if mixed.ndim == 1:
        mixed = torch.eye(classes)[mixed]
    return inputs.round().byte().permute(0, 2, 3, 1).contiguous().numpy(), mixed.numpy()
