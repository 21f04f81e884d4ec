"""Which rows each repeat of the experiment trains on, and which it tests."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from pass_ray.evaluation.intervals import Blocks
from pass_ray.evaluation.splits import (
    assign_folds,
    duplicates_of_held_out,
    has_groups,
    split_units,
)
from pass_ray.io.names import CROSS_VALIDATION, TRAIN, VALIDATION, in_split_order
from pass_ray.io.rows import is_centred
from pass_ray.messages import require
from pass_ray.settings import TransferSettings

_THIRDS = 3  # The paper's 2:1 split holds out one of three folds.
_NEVER_HELD_OUT = -1


@dataclass(frozen=True)
class Partition:
    """One division of the rows into folds, of which the first `tested` are held out in turn."""

    number: int
    tested: int
    first_repeat: int

    @property
    def column(self) -> str:
        """Where a plan's table has each row's fold."""
        return f"fold{self.number}"


@dataclass(frozen=True)
class SplitPlan:
    """Every repeat of an experiment.

    `table` has each row's `id`, any `slide`, `group`, `target` (-1 if unlabelled), `digest`, and
    fold in each partition. A row that is ever scored has a `split` and a jackknife `block`.
    """

    table: pd.DataFrame
    partitions: list[Partition]
    blocks: dict[str, Blocks]
    """For each split that is scored."""
    uses_own_splits: bool

    @property
    def refits(self) -> bool:
        """Whether the saved detector learns from all rows, because DATA has no test split."""
        return not self.uses_own_splits or list(self.blocks) == [VALIDATION]

    @classmethod
    def of(cls, rows: pd.DataFrame, settings: TransferSettings) -> "SplitPlan":
        """For manifest `rows` with a `target` and a `digest`.

        Raises:
            InputError: If the groups can't be divided, or some repeat has too little to learn.
        """
        labelled = (rows["target"] >= 0).to_numpy()
        require(labelled.any(), "No labelled patch can be read.")
        table = rows.filter(["id", "slide", "group", "target", "digest"])
        table = table.astype({"group": "category"})
        held_out = set(rows["split"][labelled].unique()) - {TRAIN}
        uses_own_splits = bool(held_out) and not settings.folds
        if uses_own_splits:
            partitions = [Partition(0, 1, 0)]
            table[partitions[0].column] = np.where(rows["split"] == TRAIN, _NEVER_HELD_OUT, 0)
            scored = labelled & rows["split"].isin(held_out - {VALIDATION} or held_out).to_numpy()
            names = rows["split"]
        else:
            folds = settings.folds or max(2, min(_THIRDS, split_units(rows[labelled]).max() + 1))
            repeats = settings.folds or settings.repeats
            partitions = [
                Partition(number, int(min(folds, repeats - first)), first)
                for number, first in enumerate(range(0, repeats, folds))
            ]
            scored = np.zeros(len(rows), bool)
            for partition in partitions:
                numbers = _fold_numbers(rows, labelled, folds, settings.seed, partition.number)
                table[partition.column] = numbers
                scored |= labelled & (numbers < partition.tested)
            names = pd.Series(CROSS_VALIDATION if settings.folds else "test", rows.index)
        scored = scored & ~is_centred(rows).to_numpy()  # Outlines chose where those tiles lie.
        table["split"] = names.where(scored, "").astype("category")
        table["block"] = np.int16(0)
        blocks = {}
        for split in in_split_order(set(table["split"].unique()) - {""}):
            members = table["split"] == split
            blocks[split] = Blocks.of(rows["group"][members].to_numpy())
            table.loc[members, "block"] = blocks[split].numbers.astype(np.int16)
        _require_learnable(table, rows["label"], partitions)
        return cls(table, partitions, blocks, uses_own_splits)


def training_rows(table: pd.DataFrame, partition: Partition, fold: int) -> np.ndarray:
    """A mask of the rows outside `fold`, but for those whose pixels are in it too."""
    outside = (table[partition.column] != fold).to_numpy()
    return outside & ~duplicates_of_held_out(table["digest"], outside)


def held_out_rows(table: pd.DataFrame, partition: Partition, fold: int) -> np.ndarray:
    """The positions of the rows that are scored when `fold` is held out."""
    return np.flatnonzero((table[partition.column] == fold) & (table["split"] != ""))


def _fold_numbers(
    rows: pd.DataFrame, labelled: np.ndarray, folds: int, seed: int, shuffle: int
) -> np.ndarray:
    """An unlabelled row is held out with its group's labelled rows, if there are any."""
    known = rows.loc[labelled, ["id", "group", "label"]]
    assigned = assign_folds(known, folds, seed, shuffle)
    numbers = np.full(len(rows), _NEVER_HELD_OUT, np.int16)
    if has_groups(known) and not labelled.all():
        by_group = pd.Series(assigned).groupby(known["group"].to_numpy()).first()
        by_group = by_group.drop("", errors="ignore")
        numbers[:] = rows["group"].map(by_group).fillna(_NEVER_HELD_OUT)
    numbers[labelled] = assigned
    return numbers


def _require_learnable(table: pd.DataFrame, labels: pd.Series, partitions: list[Partition]) -> None:
    for partition in partitions:
        for fold in range(partition.tested):
            sizes = labels[training_rows(table, partition, fold)].value_counts()
            sizes = sizes.drop("", errors="ignore")
            require(
                (sizes >= 2).sum() >= 2,
                "The experiment needs two classes with two training patches each, which differ "
                f"from those that it tests. Training has: {sizes.to_dict()}.",
            )
