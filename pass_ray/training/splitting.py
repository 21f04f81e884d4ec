"""Which rows each trial learns from, is validated on, and is tested on."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from pass_ray.evaluation.splits import assign_folds, draw_groups, draw_held_out, has_groups
from pass_ray.io.names import CROSS_VALIDATION, TRAIN, VALIDATION, in_natural_order
from pass_ray.io.rows import capped, is_centred, places
from pass_ray.kernels.seeds import generator
from pass_ray.messages import InputError, counted, name_some
from pass_ray.training.trial import TrialKey

_VALIDATION_FRACTION = 0.2


@dataclass(frozen=True)
class Split:
    """One trial's rows. `held_out` rows name their `split`."""

    train: pd.DataFrame
    held_out: pd.DataFrame
    notes: list[str]


class Splitter:
    """Splits `rows` by DATA's own splits or, with `folds`, by cross-validation.

    Args:
        seed: The job's. A trial whose seed is n higher belongs to repeat n // `seeds_per_repeat`,
            and each repeat deals the groups into folds afresh.
        per_class: The most original training rows of each class.
        validate: Whether to hold validation rows out of training where DATA has none.
    """

    def __init__(
        self,
        rows: pd.DataFrame,
        seed: int,
        folds: int | None = None,
        per_class: int | None = None,
        validate: bool = True,
        seeds_per_repeat: int = 1,
    ) -> None:
        self.folds = folds
        self._rows = rows
        self._seed = seed
        self._per_class = per_class
        self._validate = validate
        self._seeds_per_repeat = seeds_per_repeat
        self._fold_numbers: dict[int, np.ndarray] = {}
        self._validations: dict[tuple[int, int | None], tuple[pd.Index, list[str]]] = {}

    def __call__(self, key: TrialKey) -> Split:
        """Under cross-validation, a key with no fold is the final fit, and holds nothing out.

        Raises:
            InputError: If the rows can't be split so.
        """
        repeat = (key.seed - self._seed) // self._seeds_per_repeat if self.folds else 0
        splits = self._outer_splits(repeat, key.fold)
        notes: list[str] = []
        is_final = self.folds and key.fold is None
        if self._validate and not is_final and not (splits == VALIDATION).any():
            if (repeat, key.fold) not in self._validations:
                rng = generator(self._seed, "validation", repeat, key.fold or 0)
                drawn = self._draw_validation(self._rows[splits == TRAIN], rng)
                self._validations[repeat, key.fold] = drawn
            chosen, notes = self._validations[repeat, key.fold]
            splits = splits.mask(splits.index.isin(chosen), VALIDATION)
        train = self._rows[splits == TRAIN]
        if key.train_groups:
            rng = generator(key.seed, "groups", key.fold or 0)
            train = train[draw_groups(train, key.train_groups, rng)]
        train = train[capped(train["label"], self._per_class, generator(key.seed, "subsample"))]
        held_out = self._rows.assign(split=splits)[splits != TRAIN]
        held_out = held_out[~is_centred(held_out)]  # Outlines placed them, so they would flatter.
        if unseen := sorted(set(held_out["label"]) - set(train["label"])):
            notes = [*notes, f"No training patch is of class {name_some(unseen)}."]
        return Split(train, held_out, notes)

    def _outer_splits(self, repeat: int, fold: int | None) -> pd.Series:
        if not self.folds:
            return self._rows["split"]
        splits = pd.Series(TRAIN, self._rows.index)
        if fold is None:
            return splits
        if repeat not in self._fold_numbers:
            self._fold_numbers[repeat] = assign_folds(self._rows, self.folds, self._seed, repeat)
        return splits.mask(self._fold_numbers[repeat] == fold, CROSS_VALIDATION)

    def _draw_validation(
        self, train: pd.DataFrame, rng: np.random.Generator
    ) -> tuple[pd.Index, list[str]]:
        try:
            held = train[draw_held_out(train, _VALIDATION_FRACTION, rng)]
        except InputError:
            if not (self.folds and has_groups(train)):
                raise
            # The fold itself checks every class, so its scores stay honest either way.
            held = train[draw_held_out(train.assign(group=""), _VALIDATION_FRACTION, rng)]
            return held.index, [
                "In some folds, no group could be spared for validation without losing a class, "
                "so patches of the training groups chose the epoch."
            ]
        if self.folds:
            return held.index, []
        how = (
            f"by group ({name_some(in_natural_order(held['group']))})"
            if has_groups(train)
            else "by patch, for want of groups, so its scores may flatter"
        )
        note = f"There is no validation split. Held out {counted(len(held), 'patch')} {how}."
        return held.index, [note]


def made_from(stitched: pd.DataFrame, train: pd.DataFrame, every: pd.DataFrame) -> np.ndarray:
    """A mask of the stitched rows whose sources are all in `train`, among `every` original.

    A source is known by its place or, if the files have moved since, by its id. It must still have
    the label that the stitched row was given.
    """
    sources = stitched.reset_index(drop=True).explode(["sources", "source_ids"])
    place = sources["sources"].astype("str")
    by_place = place.map(pd.Series(train["label"].array, places(train)))
    by_id = sources["source_ids"].astype("str").map(pd.Series(train["label"].array, train["id"]))
    labels = by_place.where(place.isin(places(every)), by_id)
    return (labels == sources["label"]).groupby(level=0).all().to_numpy(bool)
