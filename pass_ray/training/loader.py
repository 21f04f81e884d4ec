"""Each epoch's batches, as uint8 arrays. Pixels depend on (seed, row id, epoch) alone."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import numpy as np
import pandas as pd

from pass_ray.kernels.seeds import generator
from pass_ray.settings.train import TrainSettings
from pass_ray.training.added_rows import AddedPatches
from pass_ray.training.recipes import Recipe

Item = TypeVar("Item")
Made = TypeVar("Made")


def prefetched(make: Callable[[Item], Made], items: Iterable[Item], threads: int) -> Iterator[Made]:
    """`map`, kept a few steps ahead on threads. The kernels release the GIL."""
    with ThreadPoolExecutor(threads) as pool:
        ahead = deque[Future[Made]]()
        for item in items:
            ahead.append(pool.submit(make, item))
            if len(ahead) > threads + 1:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()


class TrainingBatches:
    """`steps` batches an epoch, from the `train` and `added` rows of a trial."""

    def __init__(
        self,
        train: pd.DataFrame,
        added: pd.DataFrame,
        read: Callable[[int], np.ndarray],
        recipe: Recipe,
        settings: TrainSettings,
        steps: int,
    ) -> None:
        self.steps = steps
        self._recipe = recipe
        self._settings = settings
        self._read = read
        self._indices = train["index"].tolist()
        self._added = AddedPatches(added, train, read, settings.seed, recipe.fresh_stitches)
        self._ids = [*train["id"], *added["id"]]
        self._targets = np.array([*train["target"], *added["target"]], np.int64)

    def class_frequencies(self, classes: int) -> np.ndarray:
        """How often, in proportion, training meets each class."""
        counts = np.bincount(self._targets, minlength=classes)
        return np.sign(counts) if self._recipe.balanced else counts

    def epoch(
        self, epoch: int, rank: int = 0, workers: int = 1, threads: int = 1
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """One worker's part of each batch: (N, H, W, 3) images and (N,) class numbers."""
        order = self._order(epoch)
        uses = pd.Series(order).groupby(order).cumcount().to_numpy()
        draws = np.column_stack([order, uses]).reshape(self.steps, -1, 2)[:, rank::workers]

        def batch(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            images = [self._image(row, epoch, use) for row, use in draws.tolist()]
            return np.stack(images), self._targets[draws[:, 0]]

        return prefetched(batch, draws, threads)

    def _order(self, epoch: int) -> np.ndarray:
        """Shuffled rows. None comes twice until all have come once, in its class if balanced."""
        rng = generator(self._settings.seed, "order", epoch)
        length = self.steps * self._settings.batch_size
        if not self._recipe.balanced:
            return _shuffled_passes(np.arange(len(self._ids)), length, rng)
        classes = [np.flatnonzero(self._targets == target) for target in np.unique(self._targets)]
        each = -(-length // len(classes))
        rows = np.concatenate([_shuffled_passes(members, each, rng) for members in classes])
        return rng.permutation(rows)[:length]

    def _image(self, row: int, epoch: int, use: int) -> np.ndarray:
        if row < len(self._indices):
            image = self._read(self._indices[row])
        else:
            image = self._added(row - len(self._indices), use * self._settings.epochs + epoch)
        rng = generator(self._settings.seed, self._ids[row], epoch, use)
        return self._recipe.augment(image, rng)


def _shuffled_passes(rows: np.ndarray, length: int, rng: np.random.Generator) -> np.ndarray:
    return np.concatenate([rng.permutation(rows) for _ in range(-(-length // len(rows)))])[:length]
