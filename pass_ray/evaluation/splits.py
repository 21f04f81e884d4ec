"""Which rows may be learned from, and which are held out."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from pass_ray.io.names import NORMAL, TRAIN, TUMOR, VALIDATION, in_natural_order
from pass_ray.io.rows import places
from pass_ray.kernels.seeds import generator
from pass_ray.messages import counted, name_some, require, say

_VALIDATION_SHARE = 0.2
_DRAWS = 200


def class_map(labels: pd.Series, ordered: Sequence[str] = ()) -> tuple[list[str], bool]:
    """One list of classes for all splits, and whether its order means something."""
    classes = in_natural_order(labels[labels != ""].unique())
    require(len(classes) >= 2, f"Learning takes two classes, but the labels are: {classes}.")
    if ordered:
        require(
            sorted(ordered) == sorted(classes),
            f"--ordered must list each of {', '.join(classes)} once.",
        )
        return list(ordered), True
    return classes, len(classes) > 2 and all(name.isdecimal() for name in classes)


def positive_class(classes: Sequence[str], chosen: str | None) -> int | None:
    """The number of the class to detect, or None if it is not clear which."""
    if chosen is not None:
        require(chosen in classes, f"--positive must be one of {name_some(classes, 20)}.")
        return classes.index(chosen)
    tumours = [index for index, name in enumerate(classes) if name.lower() in (TUMOR, "tumour")]
    normals = [index for index, name in enumerate(classes) if name.lower() == NORMAL]
    if tumours or len(classes) != 2:
        return tumours[0] if tumours else None
    return 1 - normals[0] if normals else 1


def has_groups(rows: pd.DataFrame) -> bool:
    """Whether a split can keep groups apart."""
    return bool(rows["group"].nunique() > 1)


def draw_held_out(rows: pd.DataFrame, share: float, rng: np.random.Generator) -> np.ndarray:
    """A mask of about `share` of each class, in whole groups if there are any."""
    if not has_groups(rows):
        shuffled = pd.Series(rng.random(len(rows)), rows.index).groupby(rows["label"])
        sizes = shuffled.transform("size")
        return (
            shuffled.rank() <= np.clip((sizes * share).round(), 1, None).clip(upper=sizes - 1)
        ).to_numpy()
    units = rows["group"].where(rows["group"] != "", "\0" + rows["id"]).factorize(sort=True)[0]
    labels, names = rows["label"].factorize(sort=True)
    counts = np.zeros((units.max() + 1, len(names)))
    np.add.at(counts, (units, labels), 1)
    counts /= counts.sum(0)
    # Groups are lumpy, so of many random choices take the one that suits every class best.
    best, least = np.empty(0, np.int64), np.inf
    for _ in range(_DRAWS if len(counts) < 10_000 else 3):
        order = rng.permutation(len(counts))
        held = counts[order].cumsum(0)[:-1]
        cost = np.abs(held - share).mean(1) + 100 * (held > 1 - 1e-9).sum(1) + (held == 0).mean(1)
        if cost.min() < least:
            best, least = order[: cost.argmin() + 1], cost.min()
        if least < share / 4:
            break
    require(
        least < 100,
        "No group can be held out without taking a whole class from training. Give each class "
        "patches from two groups or more, or set the splits yourself.",
    )
    return np.isin(units, best)


def with_validation(rows: pd.DataFrame, seed: int) -> tuple[pd.DataFrame, str]:
    """`rows` with a validation split, and a note if it had to be held out from `train`."""
    if (rows["split"] == VALIDATION).any():
        return rows, ""
    train = rows[rows["split"] == TRAIN].sort_values("id")
    held = train[draw_held_out(train, _VALIDATION_SHARE, generator(seed, "validation"))]
    require(len(held), "There are too few patches to hold out a validation split.")
    how = (
        f"by group ({name_some(in_natural_order(held['group']))})"
        if has_groups(train)
        else "by patch, for want of groups, so its scores may flatter"
    )
    note = f"There is no validation split. Held out {counted(len(held), 'patch')} {how}."
    say(note)
    return rows.assign(split=rows["split"].mask(rows.index.isin(held.index), VALIDATION)), note


def subsample(train: pd.DataFrame, per_class: int | None, seed: int) -> pd.DataFrame:
    if per_class is None:
        return train
    draws = pd.Series(generator(seed, "subsample").random(len(train)), train.index)
    return train[draws.groupby(train["label"]).rank() <= per_class].reset_index(drop=True)


def made_from(stitched: pd.DataFrame, train: pd.DataFrame, every: pd.DataFrame) -> np.ndarray:
    """A mask of the stitched rows whose sources are all in `train`.

    A source is known by its place or, if the files have moved since, by its id. It must still have
    the label that the stitched row was given.
    """
    sources = stitched.reset_index(drop=True).explode(["sources", "source_ids"])
    place, name = sources["sources"].astype("str"), sources["source_ids"].astype("str")
    by_place = place.map(pd.Series(train["label"].array, places(train)))
    by_id = name.map(pd.Series(train["label"].array, train["id"]))
    labels = by_place.where(place.isin(places(every)), by_id)
    return (labels == sources["label"]).groupby(level=0).all().to_numpy(bool)
