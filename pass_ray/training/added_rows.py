"""The rows that stitching, or one of its controls, adds to the original training rows."""

import tempfile
from collections.abc import Callable
from functools import lru_cache

import numpy as np
import pandas as pd

from pass_ray.data.donors import DonorSampler, extra_counts, require_enough
from pass_ray.kernels.stitch import Stitcher
from pass_ray.settings.train import STITCHING, TrainSettings
from pass_ray.training.splitting import made_from

TO_MAKE = -1  # The index of a row that is made from donors during training.
_COLUMNS = ["id", "label", "target", "index", "method", "parts", "number"]
_CACHED_STITCH_BYTES = 8 << 30


def added_rows(
    train: pd.DataFrame, given: pd.DataFrame, originals: pd.DataFrame, settings: TrainSettings
) -> pd.DataFrame:
    """The rows of `settings.method`, and the stitched rows that were `given`.

    A row whose `index` is TO_MAKE is the stitch of that `label` and `number`, from `parts` donors
    in `train`. With one part, it is a plain copy. A given row whose sources are not all in `train`
    is made again so, which keeps their number and leaks nothing.

    Raises:
        InputError: If a class has fewer training rows than a stitch has parts.
    """
    stitching = settings.method in STITCHING
    counts = extra_counts(train["label"], 0 if settings.method == "none" else settings.per_class)
    labels = pd.Series(np.repeat(list(counts), list(counts.values())), dtype="str")
    rows = pd.DataFrame({"label": labels, "index": TO_MAKE, "method": settings.method})
    rows["parts"] = settings.parts if stitching else 1
    if len(given := given[given["label"].isin(train["label"])]):
        index = given["index"].where(made_from(given, train, originals), TO_MAKE)
        given = given[["label", "method"]].assign(index=index, parts=given["sources"].map(len))
        rows = pd.concat([rows, given], ignore_index=True)
    if len(to_make := rows[rows["index"] == TO_MAKE]):
        require_enough(train["label"].value_counts(), int(to_make["parts"].max()))
    rows["number"] = rows.groupby("label").cumcount()
    rows["id"] = "added-" + rows["label"] + "-" + rows["number"].astype("str")
    rows["target"] = rows["label"].map(train.groupby("label")["target"].first())
    return rows[_COLUMNS]


class AddedPatches:
    """Makes the pixels of `added` rows. A copy draws its donor as a stitch draws each of its own.

    Args:
        read: Gives the pixels at an `index`.
        fresh: Whether a row is drawn anew at each use, with groups weighing equally. If not, it
            is the patch that `synth` would make, and is stitched only once.
    """

    def __init__(
        self,
        added: pd.DataFrame,
        train: pd.DataFrame,
        read: Callable[[int], np.ndarray],
        seed: int,
        fresh: bool,
    ) -> None:
        self._rows = added.to_dict("records")
        self._indices = train["index"].tolist()
        self._read = read
        self._fresh = fresh
        self._sampler = DonorSampler(train["label"], seed, train["group"] if fresh else None)
        donor = lru_cache(16)(read)
        kinds = {(row["method"], row["parts"]) for row in self._rows if row["parts"] > 1}
        self._stitchers = {kind: Stitcher(donor, *kind) for kind in kinds}
        self._kept = np.zeros(len(added), bool)
        self._cache = np.empty(0, np.uint8)
        if kinds and not fresh:
            example = read(self._indices[0])
            shape = (min(len(added), _CACHED_STITCH_BYTES // example.nbytes), *example.shape)
            with tempfile.TemporaryFile() as file:  # The map outlives the file.
                self._cache = np.asarray(np.memmap(file, np.uint8, "w+", shape=shape))

    def __call__(self, position: int, use: int = 0) -> np.ndarray:
        """The pixels of the row at `position`, at its use numbered `use`."""
        row = self._rows[position]
        if row["index"] != TO_MAKE:
            return self._read(row["index"])
        if self._kept[position]:
            return self._cache[position]
        number = row["number"] + (use * len(self._rows) if self._fresh else 0)
        drawn = self._sampler.donors(row["label"], number, row["parts"])
        donors = [self._indices[donor] for donor in drawn]
        if len(donors) == 1:
            return self._read(donors[0])
        stitcher = self._stitchers[row["method"], row["parts"]]
        image = stitcher(donors, self._sampler.layout(row["label"], number))[0]
        if position < len(self._cache):
            self._cache[position] = image
            self._kept[position] = True
        return image
