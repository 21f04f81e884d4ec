"""Each epoch's batches, as uint8 arrays. Pixels depend on (seed, row id, epoch) alone."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache
from typing import TypeVar

import numpy as np
import pandas as pd

from pass_ray.kernels.seeds import generator
from pass_ray.kernels.stain import normalise_stain
from pass_ray.kernels.stitch import Stitcher
from pass_ray.settings.train import TrainSettings
from pass_ray.training.recipes import Recipe

FRESH = -1  # The slot of a row that is stitched anew each time it is used.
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
    """Rows have an `id`, a `group`, a class number `target`, a `slot`, and an `extra` flag."""

    def __init__(
        self,
        rows: pd.DataFrame,
        read: Callable[[int], np.ndarray],
        recipe: Recipe,
        settings: TrainSettings,
    ) -> None:
        self._recipe, self._settings = recipe, settings
        self._read = (
            (lambda slot: normalise_stain(read(slot))) if recipe.stain_normalisation else read
        )
        self._ids = rows["id"].tolist()
        self._targets, self._slots = rows["target"].to_numpy(np.int64), rows["slot"].to_numpy()
        self._members = list(rows.reset_index(drop=True).groupby("target").indices.values())
        if (self._slots == FRESH).any():
            self._stitcher = Stitcher(lru_cache(16)(self._read), settings.method, settings.parts)
            originals = rows[~rows["extra"]].groupby("target")
            self._donors = {target: _donor_odds(same) for target, same in originals}
        self.steps = -(-len(rows) // settings.batch_size)

    def epoch(
        self, epoch: int, rank: int = 0, workers: int = 1, threads: int = 1
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """One worker's share of each batch: (N, H, W, 3) images and (N,) class numbers."""
        order = self._order(epoch)
        uses = pd.Series(order).groupby(order).cumcount().to_numpy()
        draws = np.column_stack([order, uses]).reshape(self.steps, -1, 2)[:, rank::workers]

        def batch(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            images = [self._image(row, epoch, use) for row, use in draws.tolist()]
            return np.stack(images), self._targets[draws[:, 0]]

        return prefetched(batch, draws, threads)

    def _order(self, epoch: int) -> np.ndarray:
        """Shuffled rows, wrapping round to fill the last batch, so that all batches are alike."""
        rng = generator(self._settings.seed, "order", epoch)
        rows = np.arange(len(self._ids))
        if self._recipe.balanced:
            share = -(-len(rows) // len(self._members))
            rows = np.concatenate(
                [np.resize(rng.permutation(same), share) for same in self._members]
            )
        return np.resize(rng.permutation(rows), self.steps * self._settings.batch_size)

    def _image(self, row: int, epoch: int, use: int) -> np.ndarray:
        rng = generator(self._settings.seed, self._ids[row], epoch, use)
        if self._slots[row] == FRESH:
            slots, odds = self._donors[self._targets[row]]
            donors = rng.choice(slots, self._settings.parts, replace=False, p=odds)
            image = self._stitcher(donors.tolist(), rng)[0]
        else:
            image = self._read(int(self._slots[row]))
        return self._recipe.augment(image, rng)


def _donor_odds(rows: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Every group is equally likely, however few its patches, so donors tend to differ in slide."""
    odds = 1 / rows.groupby("group")["slot"].transform("size").to_numpy()
    return rows["slot"].to_numpy(), odds / odds.sum()
