"""The classes that a model learns, and which of them is the one to detect."""

import re
from collections.abc import Sequence

import pandas as pd

from pass_ray.io.names import in_natural_order, keyword
from pass_ray.messages import name_some, require

_DISEASED = {
    *("tumor", "tumour", "tumoral", "tum", "cancer", "cancerous", "carcinoma", "adenocarcinoma"),
    *("malignant", "malignancy", "metastasis", "metastases", "metastatic", "neoplastic"),
    *("idc", "invasive", "lesion", "abnormal", "diseased", "positive", "pos", "true", "yes"),
}
_HEALTHY = {"normal", "norm", "healthy", "benign", "negative", "neg", "control", "false"}
_NEGATIONS = {"no", "non", "not", "without", "free"}


def class_map(labels: pd.Series, ordered: Sequence[str] = ()) -> tuple[list[str], bool]:
    """One list of classes for all splits, and whether its order means something.

    Raises:
        InputError: If there are not two classes, or `ordered` does not list each once.
    """
    classes = in_natural_order(labels[labels != ""].unique())
    require(len(classes) >= 2, f"Learning takes two classes, but the labels are: {classes}.")
    if ordered:
        require(
            sorted(ordered) == sorted(classes),
            f"--ordered must list each of {', '.join(classes)} once.",
        )
        return list(ordered), True
    return classes, len(classes) > 2 and all(name.isdecimal() for name in classes)


def means_disease(name: str) -> bool | None:
    """True for a name such as `cancer`, False for `healthy` or `non-tumour`, and else None."""
    if name in ("0", "1"):
        return name == "1"
    spaced = keyword(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))
    words = set(re.findall(r"[a-z]+", re.sub(r"\bnon?(?=tumo|cancer|malig|idc)", "non ", spaced)))
    negated = bool(words & _NEGATIONS)
    if words & _HEALTHY:  # As in `tumour negative`, or `tumour-adjacent normal`.
        return negated
    if words & _DISEASED:
        return not negated
    return False if words == {"no"} else None


def positive_class(classes: Sequence[str], chosen: str | None) -> int | None:
    """The number of the class to detect, or None if the names do not say which it is.

    Raises:
        InputError: If `chosen` is not one of `classes`.
    """
    if chosen is not None:
        require(chosen in classes, f"--positive must be one of {name_some(classes, 20)}.")
        return list(classes).index(chosen)
    if len(classes) > 2 and all(name.isdecimal() for name in classes):
        return None  # Grades.
    meanings = [means_disease(name) for name in classes]
    if meanings.count(True) == 1:
        return meanings.index(True)
    if len(classes) == 2 and meanings.count(False) == 1:
        return 1 - meanings.index(False)
    return None
