"""Users' names: for splits, for sorting, and as file names."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable
from difflib import get_close_matches

import pandas as pd

from pass_ray.messages import require

TRAIN = "train"
VALIDATION = "validation"
CROSS_VALIDATION = "cross-validation"  # The split of rows that a fold held out.
TUMOR = "tumor"
NORMAL = "normal"
_SPLIT_SYNONYMS = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("val", "valid", "validate", "validation", "dev"), VALIDATION),
    "testing": "test",
}


def keyword(text: str) -> str:
    """`text` as it is compared with a word that has a meaning here, however it was typed."""
    return unicodedata.normalize("NFKC", text).lower().rstrip(".")


def split_name(text: str) -> str:
    """`train`, `validation`, or the lower-case name of a test split."""
    name = keyword(text)
    if name not in _SPLIT_SYNONYMS:  # A typing error must not become a test split.
        meant = get_close_matches(name, (TRAIN, "training", VALIDATION), 1, 0.8)
        require(not meant, f"Is the split {text!r} meant to be {''.join(meant)}? Rename it.")
    return _SPLIT_SYNONYMS.get(name, name)


def looks_like_split(text: str) -> bool:
    """Whether a folder or a cell has the usual name of a split."""
    return text.lower() in _SPLIT_SYNONYMS or text.lower().startswith("test")


def holds_split_names(column: pd.Series) -> bool:
    """Whether training or test rows are named, and most of the filled cells name a split."""
    if pd.api.types.is_numeric_dtype(column):
        return False
    if column.dtype == object:  # Such a column may hold whole images.
        column = column[[isinstance(cell, str) for cell in column]]
    names = column.dropna().astype("str").str.lower()
    names = names[names != ""]
    trains_or_tests = names.str.fullmatch(r"(?:train|test)(?:ing)?[ _-]?\d?")
    splits = trains_or_tests | names.isin(_SPLIT_SYNONYMS)
    return bool(trains_or_tests.any() and splits.mean() >= 0.5)


def in_natural_order(names: Iterable[str]) -> list[str]:
    """The distinct names, with grade2 before grade10."""

    def key(name: str) -> tuple[list[int | str], str]:
        pieces = re.split(r"([0-9]{1,18})", name)
        return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], name

    return sorted(set(names), key=key)


def in_split_order(splits: Iterable[str]) -> list[str]:
    """The distinct splits: train, validation, and then the test splits."""
    return sorted(in_natural_order(splits), key=lambda split: (split != TRAIN, split != VALIDATION))


def file_name(text: str) -> str:
    """One visible path component, distinct for each `text`, and `text` itself if that is safe."""
    safe = re.sub(r"[^\w .+()-]|^[. -]|[. ]$", "_", text)
    if safe == text and 0 < len(text.encode()) <= 150:
        return text
    return f"{safe[:40]}~{hashlib.sha256(text.encode()).hexdigest()[:10]}"
