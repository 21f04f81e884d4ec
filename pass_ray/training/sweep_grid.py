"""A sweep's trials: every setting with every draw of seed and held-out groups."""

from itertools import product
from typing import NamedTuple

import pandas as pd

from pass_ray.evaluation.splits import has_groups
from pass_ray.io.names import TRAIN, VALIDATION
from pass_ray.messages import InputError, say
from pass_ray.settings.train import DEFAULT_BACKBONES, FROZEN, STITCHING, SweepSettings
from pass_ray.training.splitting import Splitter
from pass_ray.training.trial import TrialKey

_FEWEST_FOLDS = 3  # With fewer, a trial would train on under half of the groups.


class Setting(NamedTuple):
    """What trials that differ only by their draw have in common. The fields are TrialKey's."""

    backbone: str
    recipe: str
    method: str
    parts: int
    train_groups: int

    @classmethod
    def of(cls, key: TrialKey) -> "Setting":
        return cls(key.backbone, key.recipe, key.method, key.parts, key.train_groups)

    def trial(self, seed: int, fold: int | None = None) -> TrialKey:
        return TrialKey(**self._asdict(), seed=seed, fold=fold)


def grid(settings: SweepSettings, default_encoder: str) -> list[Setting]:
    """Every combination, where only stitching has a P."""
    found = []
    for recipe in settings.recipe:
        defaults = (default_encoder,) if recipe == FROZEN else DEFAULT_BACKBONES
        for backbone, groups, method in product(
            settings.backbone or defaults, settings.train_groups or (0,), settings.method
        ):
            for parts in settings.parts if method in STITCHING else (0,):
                found.append(Setting(backbone, recipe, method, parts, groups))
    return found


def draws(
    settings: SweepSettings, rows: pd.DataFrame, example: Setting
) -> tuple[Splitter, list[tuple[int, int | None]]]:
    """How to split the original `rows`, and the (seed, fold) of each of a setting's trials.

    With --folds, each seed tests every fold. Without, where there are groups and no test split,
    each seed tests the next fold, if `example` can be split so. Else DATA's splits stay.
    """
    seeds = range(settings.seed, settings.seed + settings.seeds)
    per_class = settings.train_per_class
    if settings.folds:
        splitter = Splitter(rows, settings.seed, settings.folds, per_class)
        return splitter, list(product(seeds, range(settings.folds)))
    if has_groups(rows) and rows["split"].isin([TRAIN, VALIDATION]).all():
        folds = max(_FEWEST_FOLDS, min(settings.seeds, rows["group"].nunique()))
        splitter = Splitter(rows, settings.seed, folds, per_class, seeds_per_repeat=folds)
        rotation: list[tuple[int, int | None]] = [
            (seed, number % folds) for number, seed in enumerate(seeds)
        ]
        try:
            for seed, fold in rotation:
                splitter(example._replace(train_groups=0).trial(seed, fold))
            return splitter, rotation
        except InputError as error:
            say(f"The held-out groups can't rotate, so every trial has the same. {error}")
    return Splitter(rows, settings.seed, None, per_class), [(seed, None) for seed in seeds]
