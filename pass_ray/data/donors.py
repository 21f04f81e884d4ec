"""Stitched patches from a manifest's training rows, the same whichever job asks for them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import islice

import numpy as np
import pandas as pd

from pass_ray.data.patches import read_patch
from pass_ray.io.images import Size, UnreadableError
from pass_ray.io.names import TRAIN, in_natural_order
from pass_ray.io.rows import places
from pass_ray.kernels.seeds import generator
from pass_ray.kernels.stitch import Stitcher, shuffled, smallest_side
from pass_ray.messages import name_some, require

_CACHE_BYTES = 48 << 20


def training_rows(rows: pd.DataFrame) -> pd.DataFrame:
    """The labelled rows of `train`, in an order that the manifest's own does not affect."""
    train = rows[(rows["split"] == TRAIN) & (rows["label"] != "")]
    require(len(train), "There are no labelled patches in the train split.")
    return train.sort_values("id", ignore_index=True)


def extra_counts(labels: pd.Series, per_class: int | str) -> dict[str, int]:
    """How many patches to add to each class: `per_class`, or enough to "balance" the classes."""
    sizes = labels.value_counts()
    return {
        label: per_class if isinstance(per_class, int) else int(sizes.max() - sizes[label])
        for label in in_natural_order(sizes.index)
    }


def require_enough(sizes: pd.Series, parts: int, detail: str = "") -> None:
    short = [f"'{label}' has {size}" for label, size in sizes.items() if size < parts]
    require(
        not short,
        f"Stitching {parts} parts takes {parts} readable training patches in each class, but "
        f"{name_some(short)}. Lower --parts, add patches, or leave the class out.{detail}",
    )


def require_room(parts: int, size: Size) -> None:
    needed = smallest_side(parts)
    require(min(size) >= needed, f"{parts} parts need a --size of at least {needed}.")


class DonorSampler:
    """Draws the donors and the layout of the stitch numbered (label, number), from the seed alone.

    Donors are positions in `labels`. With `groups`, every group is equally likely however few its
    patches, and donors come from different groups as far as there are enough.
    """

    def __init__(self, labels: pd.Series, seed: int, groups: pd.Series | None = None) -> None:
        self._seed = seed
        self._members = labels.groupby(labels.to_numpy()).indices
        self._by_group: dict[str, list[np.ndarray]] = {}
        if groups is not None:
            cells = labels.groupby([labels.to_numpy(), groups.to_numpy()]).indices
            for (label, _), members in sorted(cells.items()):
                self._by_group.setdefault(label, []).append(members)

    def candidates(self, label: str, number: int, parts: int) -> Iterator[int]:
        """The class's rows in the order drawn. Taking only `parts` of them is quick."""
        members = self._members[label]
        rng = generator(self._seed, "donors", label, number)
        if not self._by_group:
            return (int(members[draw]) for draw in shuffled(len(members), parts, rng))
        return islice(self._across_groups(self._by_group[label], parts, rng), len(members))

    def donors(self, label: str, number: int, parts: int) -> list[int]:
        return list(islice(self.candidates(label, number, parts), parts))

    def layout(self, label: str, number: int) -> np.random.Generator:
        return generator(self._seed, "layout", label, number)

    @staticmethod
    def _across_groups(
        groups: list[np.ndarray], parts: int, rng: np.random.Generator
    ) -> Iterator[int]:
        drawn = set()
        while True:
            for group in shuffled(len(groups), parts, rng):
                donor = int(groups[group][rng.integers(len(groups[group]))])
                if donor not in drawn:
                    drawn.add(donor)
                    yield donor


@dataclass(frozen=True)
class Stitched:
    image: np.ndarray
    regions: np.ndarray
    donors: list[int]


class DonorPool:
    """Makes the stitched patch numbered (label, index), from `rows` and the seed alone."""

    def __init__(self, rows: pd.DataFrame, method: str, parts: int, size: Size, seed: int) -> None:
        require_enough(rows["label"].value_counts(), parts)
        require_room(parts, size)
        self.rows = rows
        self.method = method
        self.parts = parts
        self.size = size
        self.rejected: dict[str, str] = {}
        self._sampler = DonorSampler(rows["label"], seed)

    @cached_property
    def places(self) -> pd.Series:
        return places(self.rows)

    @cached_property
    def read(self) -> Callable[[int], np.ndarray]:
        columns = {name: self.rows[name].array for name in self.rows}

        @lru_cache(max(2, _CACHE_BYTES // (3 * self.size[0] * self.size[1])))
        def read(donor: int) -> np.ndarray:
            return read_patch({name: cells[donor] for name, cells in columns.items()}, self.size)

        return read

    @cached_property
    def stitcher(self) -> Stitcher:
        return Stitcher(self.read, self.method, self.parts)

    def candidates(self, label: str, index: int) -> Iterator[int]:
        """The class's rows in the order drawn. The first P that can be read are the donors."""
        return self._sampler.candidates(label, index, self.parts)

    def make(self, label: str, index: int) -> Stitched:
        donors = list(islice(filter(self._readable, self.candidates(label, index)), self.parts))
        if len(donors) < self.parts:
            reasons = name_some((f"{place}: {why}" for place, why in self.rejected.items()), 3)
            require_enough(pd.Series({label: len(donors)}), self.parts, f"\nUnreadable: {reasons}")
        return Stitched(*self.stitcher(donors, self._sampler.layout(label, index)), donors)

    def sources(self, patch: Stitched) -> dict[str, list[str]]:
        """The manifest columns that say where a patch came from, in region order."""
        return {
            "sources": [self.places.array[donor] for donor in patch.donors],
            "source_ids": [self.rows["id"].array[donor] for donor in patch.donors],
        }

    def forget(self) -> None:
        """Free the cached pixels."""
        for cached in ("read", "stitcher"):
            vars(self).pop(cached, None)

    def _readable(self, donor: int) -> bool:
        try:
            self.read(donor)
        except UnreadableError as error:
            self.rejected[self.places.iloc[donor]] = str(error)
            return False
        return True

    def batches(self, counts: dict[str, int], size: int) -> list[tuple[str, list[int]]]:
        """Each class's indices in batches, with patches that share a donor side by side.

        Decoding is most of the work, and neighbours find their shared donor still in the cache.
        """
        batches = []
        for label, count in counts.items():
            order = self._sharing_order(label, count)
            batches += [(label, order[start : start + size]) for start in range(0, count, size)]
        return batches

    def _sharing_order(self, label: str, count: int) -> list[int]:
        if count > 20_000:  # Planning would outlast the start of the cluster.
            return list(range(count))
        donors = [self._sampler.donors(label, index, self.parts) for index in range(count)]
        users: dict[int, list[int]] = {}
        for index, drawn in enumerate(donors):
            for donor in drawn:
                users.setdefault(donor, []).append(index)
        order: dict[int, None] = {}
        for start in range(count):
            stack = [donors[start][0]]
            while stack:
                for index in users.pop(stack.pop(), []):
                    if index not in order:
                        order[index] = None
                        stack += donors[index]
        return list(order)
