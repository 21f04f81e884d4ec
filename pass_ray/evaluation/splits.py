"""Which rows may be learned from, and which are held out. A group is never divided."""

import warnings

import numpy as np
import pandas as pd

from pass_ray.kernels.seeds import generator
from pass_ray.messages import counted, name_some, require

_DRAWS = 200
_MANY_GROUPS = 10_000  # Among so many, any random choice suits every class.
_LOST_CLASS_COST = 100  # Far above any other cost of a hold-out, which is at most 1.
_MOST_UNITS = 2000  # scikit-learn's search takes time for each group, so more are bundled.
_SEARCHED_ROWS = 10_000  # It sees the groups in proportion, however many rows there are.
_SIZE_BLUR = 0.2


def has_groups(rows: pd.DataFrame) -> bool:
    """Whether a split can keep groups apart."""
    return bool(rows["group"].nunique() > 1)


def split_units(rows: pd.DataFrame) -> np.ndarray:
    """A number for each row's group. Rows without one, or all in one, each stand alone."""
    alone = "\0" + rows["id"]
    names = rows["group"].where(rows["group"] != "", alone) if has_groups(rows) else alone
    return names.factorize(sort=True)[0]


def draw_held_out(rows: pd.DataFrame, fraction: float, rng: np.random.Generator) -> np.ndarray:
    """A mask of about `fraction` of each class, in whole groups if there are any.

    Raises:
        InputError: Unless every class can be both held out and left for training.
    """
    units = split_units(rows)
    labels, names = rows["label"].factorize(sort=True)
    counts = _counts(units, labels)
    scarce = names[(counts > 0).sum(0) < 2]
    unit = "group" if has_groups(rows) else "patch"
    require(
        scarce.empty,
        f"Only one {unit} has the class {name_some(scarce)}, so it can't be both learned and "
        "checked. Add some, leave the class out, or set the splits yourself.",
    )
    if not has_groups(rows):
        shuffled = pd.Series(rng.random(len(rows))).groupby(labels)
        sizes = shuffled.transform("size")
        return (shuffled.rank() <= (sizes * fraction).round().clip(1, sizes - 1)).to_numpy()
    counts /= counts.sum(0)
    # Groups are lumpy, so of many random choices take the one that suits every class best.
    best = np.empty(0, np.int64)
    least = np.inf
    for _ in range(_DRAWS if len(counts) < _MANY_GROUPS else 3):
        order = _each_class_first(counts, rng)
        held = counts[order].cumsum(0)[:-1]
        lost = (held > 1 - 1e-9) | (held == 0)
        cost = np.abs(held - fraction).mean(1) + _LOST_CLASS_COST * lost.sum(1)
        if cost.min() < least:
            best = order[: cost.argmin() + 1]
            least = cost.min()
        if least < fraction / 4:
            break
    require(
        least < _LOST_CLASS_COST,
        "No choice of groups leaves every class both in training and held out. Add groups, or "
        "set the splits yourself.",
    )
    return np.isin(units, best)


def draw_groups(rows: pd.DataFrame, count: int, rng: np.random.Generator) -> np.ndarray:
    """A mask of `count` groups, drawn at random, that hold every class between them.

    Raises:
        InputError: If there are too few groups, or no `count` of them hold every class.
    """
    named = (rows["group"] != "").to_numpy()
    table = pd.crosstab(rows["group"][named], rows["label"][named])
    require(
        len(table) >= count,
        f"--train-groups is {count}, but after holding out only {counted(len(table), 'group')} "
        "can be trained on. Lower it, or name each row's patient with --group-pattern or --column.",
    )
    counts = table.to_numpy()
    for _ in range(_DRAWS):
        chosen = rng.permutation(len(counts))[:count]
        if counts[chosen].sum(0).all():
            break
    else:
        chosen = _each_class_first(counts, rng)[:count]
    require(counts[chosen].sum(0).all(), f"No {count} groups hold every class between them.")
    return rows["group"].isin(table.index[chosen]).to_numpy()


def _each_class_first(counts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The rows of (groups, classes) `counts` in random order, led by one for each class."""
    order = rng.permutation(len(counts))
    present = counts[order] > 0
    leaders: list[int] = []
    for target in np.argsort(present.sum(0), kind="stable"):
        if not present[leaders, target].any():
            leaders.append(int(present[:, target].argmax()))
    return np.concatenate([order[leaders], np.delete(order, leaders)])


def assign_folds(rows: pd.DataFrame, folds: int, seed: int, repeat: int = 0) -> np.ndarray:
    """Each labelled row's fold, from 0: stratified by `label`, with whole groups and none empty.

    The order of the rows does not matter. Each `repeat` is another shuffle.

    Raises:
        InputError: If there are fewer groups than folds, or a fold would hold all of a class.
    """
    units = split_units(rows)
    unit = "group" if has_groups(rows) else "patch"
    count = units.max() + 1
    require(count >= folds, f"{folds} folds need {folds} of DATA's {counted(count, unit)}.")
    targets, names = rows["label"].factorize(sort=True)
    rng = generator(seed, "folds", repeat)
    for _ in range(10):
        numbers = _stratified_folds(targets, units, folds, rng)
        confined = names[pd.Series(numbers).groupby(targets).nunique() < 2]
        if confined.empty:
            break
    require(
        confined.empty,
        f"One fold would hold all of the class {name_some(confined)}, which then can't be "
        f"learned. It needs more than one {unit}. Add some, or leave the class out.",
    )
    return numbers


def inner_folds(
    targets: np.ndarray, units: np.ndarray, folds: int = 3
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Up to `folds` pairs of (training, held-out) positions, for choosing within training rows.

    `units` come from `split_units`, and are never divided. A pair whose training rows have one
    class is left out, so there may be none, and the caller must then do without a choice.
    """
    units = np.unique(units, return_inverse=True)[1]
    folds = min(folds, units.max() + 1)
    if folds < 2:
        return []
    numbers = _stratified_folds(targets, units, folds, generator("inner folds"))
    pairs = [(np.flatnonzero(numbers != k), np.flatnonzero(numbers == k)) for k in range(folds)]
    return [(train, held) for train, held in pairs if len(np.unique(targets[train])) > 1]


def _stratified_folds(
    targets: np.ndarray, units: np.ndarray, folds: int, rng: np.random.Generator
) -> np.ndarray:
    from sklearn.model_selection import StratifiedGroupKFold  # A second to import.

    units = rng.permutation(units.max() + 1)[units] % _MOST_UNITS
    counts = _counts(units, targets)
    if counts.sum(1).max() > 1:  # The search is greedy, so without a blur every shuffle is alike.
        counts *= rng.lognormal(0, _SIZE_BLUR, (len(counts), 1))
    counts *= _SEARCHED_ROWS / len(units)
    cells = np.repeat(np.arange(counts.size), np.ceil(counts).astype(int).ravel())
    searched_units, searched_targets = np.unravel_index(cells, counts.shape)
    splitter = StratifiedGroupKFold(folds, shuffle=True, random_state=int(rng.integers(2**32)))
    numbers = np.zeros(len(counts), np.int64)
    with warnings.catch_warnings(action="ignore"):  # About classes with few rows.
        for fold, (_, held) in enumerate(splitter.split(cells, searched_targets, searched_units)):
            numbers[searched_units[held]] = fold
    for fold in np.setdiff1d(np.arange(folds), numbers):  # It may leave a fold empty.
        numbers[np.argmax(numbers == np.bincount(numbers).argmax())] = fold
    return numbers[units]


def _counts(units: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The rows of each unit and class, as floats."""
    shape = (units.max() + 1, targets.max() + 1)
    cells = np.ravel_multi_index((units, targets), shape)
    return np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape).astype(float)


def duplicates_of_held_out(digests: pd.Series, is_training: np.ndarray | pd.Series) -> np.ndarray:
    """A mask of the training rows whose pixels, by their `digests`, a held-out row has too."""
    is_training = np.asarray(is_training)
    return is_training & digests.isin(digests[~is_training]).to_numpy()
