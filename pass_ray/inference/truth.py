"""What is scored against what: users' labels as a model's classes, and the groups it has seen."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from pass_ray.evaluation.classes import means_disease
from pass_ray.io.names import NORMAL, TRAIN, TUMOR, VALIDATION
from pass_ray.models.model_config import ModelConfig


def class_names(classes: Sequence[str]) -> dict[str, str]:
    """The class that each label stands for.

    Annotations always say `tumor` and `normal`. These stand for the classes of a two-class model
    that has other names for them, such as `cancer` and `benign`.
    """
    names = {name: name for name in classes}
    meanings = [means_disease(name) for name in classes]
    if len(classes) == 2 and meanings[0] != meanings[1]:
        diseased = meanings.index(True) if True in meanings else 1 - meanings.index(False)
        names = {TUMOR: classes[diseased], NORMAL: classes[1 - diseased]} | names
    return names


def is_positive(classes: Sequence[str], positive: Sequence[str]) -> dict[str, bool]:
    """Whether each label that says so either way is one of the `positive` classes."""
    answers = {label: name in positive for label, name in class_names(classes).items()}
    diseased = {name for name in classes if means_disease(name)}
    if diseased and diseased <= set(positive):
        answers = {TUMOR: True} | answers
    if not any(means_disease(name) is False for name in positive):
        answers = {NORMAL: False} | answers
    return answers


def has_slide_label_only(rows: pd.DataFrame) -> pd.Series:
    """Which rows are tiles that took their slide's label, which is not true of each of them."""
    if "slide" not in rows or "tumor" not in rows:
        return pd.Series(False, rows.index)
    return (rows["slide"].fillna("") != "") & rows["tumor"].isna() & (rows["label"] != "")


def knows_its_groups(config: ModelConfig) -> bool:
    return bool(config.seen and config.seen.hashes)


def was_seen(config: ModelConfig, rows: pd.DataFrame) -> np.ndarray:
    """A mask of the rows whose `group`, or whose `slide` if they have one, the model has met."""
    if not config.seen:
        return np.zeros(len(rows), bool)
    names = [rows[column] for column in ("group", "slide") if column in rows]
    return np.logical_or.reduce([config.seen.contains(column) for column in names])


def slides_seen(config: ModelConfig, slides: pd.DataFrame) -> np.ndarray:
    """`was_seen`. If the model can't say, it is presumed of training slides beside test slides."""
    in_training = slides["split"].isin([TRAIN, VALIDATION]).to_numpy()
    if knows_its_groups(config) or in_training.all():
        return was_seen(config, slides)
    return in_training
