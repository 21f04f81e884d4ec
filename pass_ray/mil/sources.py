"""Where slides' features are read from: the OUT of `features`, or .h5 files."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pass_ray.data.feature_store import View, open_files, slide_file
from pass_ray.data.patches import PIXEL_COLUMNS
from pass_ray.io import storage
from pass_ray.io.images import UnreadableError
from pass_ray.io.rows import is_centred
from pass_ray.messages import InputError, require
from pass_ray.models.extractors import FeatureExtractor
from pass_ray.models.stored_features import FeatureStore

H5_SUFFIXES = (".h5", ".hdf5")
_CURE = "Make it again, or take it out of the folder."


@dataclass(frozen=True)
class StoredSlides:
    """The OUT of `features`. A slide's `path` is its name."""

    store: FeatureStore
    view: View

    @classmethod
    def of(cls, store: FeatureStore) -> "StoredSlides":
        """With the store's finest view that has no noise. Raises InputError if there is none."""
        clean = [view for view in store.config.views if not view.sigma]
        require(clean, f"{store.path} holds only noisy features. Run `features` with --sigma 0.")
        return cls(store, min(clean))

    def read(self, slide: str) -> tuple[pd.DataFrame, np.ndarray]:
        """A slide's rows and (N, D) features, without the tiles that outlines placed."""
        stored = open_files([storage.join(self.store.path, slide_file(slide))]).schema.names
        columns = [name for name in ("id", *PIXEL_COLUMNS, "centred") if name in stored]
        rows, features = self.store.read_slide(slide, self.view, columns)
        on_grid = ~is_centred(rows).to_numpy()
        extractor = FeatureExtractor(self.store.config.descriptor, {})
        return rows[on_grid], extractor.for_learning(features[on_grid])


@dataclass(frozen=True)
class H5Slides:
    """A file for each slide, with `features` (N, D) and any `coords` (N, 2), as CLAM writes."""

    def read(self, path: str) -> tuple[pd.DataFrame, np.ndarray]:
        """A slide's rows and (N, D) features. Raises InputError if they are damaged."""
        try:
            with _opened(path) as file:
                features = file["features"].astype(np.float32)[()]
                features = features.reshape(-1, features.shape[-1])
                coords = file["coords"][()] if "coords" in file else np.empty((0, 2))
        except UnreadableError as error:
            raise InputError(f"{path} is {error}. {_CURE}") from None
        require(
            np.isfinite(features).all(),
            f"{path} has features that are not finite. {_CURE}",
        )
        rows = pd.DataFrame({"id": np.arange(len(features)).astype(str)})
        if coords.size == 2 * len(features):
            rows[["x", "y"]] = coords.reshape(-1, 2)
        return rows, features


def h5_width(path: str) -> int:
    """The D of a file's features, from its header. Raises UnreadableError if it has none."""
    with _opened(path) as file:
        features = file.get("features")
        shape: tuple[int, ...] = getattr(features, "shape", ())
        if len(shape) < 2 or set(shape[:-2]) - {1} or features.dtype.kind not in "fiu":
            raise UnreadableError("no `features` of shape (tiles, dimensions)")
        if 0 in shape:
            raise UnreadableError("no tiles")
        return int(shape[-1])


@contextmanager
def _opened(path: str) -> Iterator[Any]:
    import h5py

    with storage.open_file(path) as source:
        try:
            with h5py.File(source, "r") as file:
                yield file
        except OSError as error:
            # h5py's own errors name what it could not do. Others are the disk's or the network's.
            if error.errno or not str(error).startswith(("Unable to", "Can't")):
                raise
            raise UnreadableError("not a whole HDF5 file") from None
