"""What a saved model says of itself: how to build it, feed it, and read its output."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from pass_ray.data.feature_store import View
from pass_ray.evaluation.held_out import HeldOutScores
from pass_ray.evaluation.operating_point import OperatingPoint
from pass_ray.io.images import Size
from pass_ray.models.appearance import Appearance
from pass_ray.models.backbone_spec import BackboneSpec
from pass_ray.models.descriptors import Descriptor, EncoderDescriptor

_HASH_DIGITS = 16


@dataclass(frozen=True)
class SeenGroups:
    """The groups that a model learned from or was tuned on. It may be shared, so only as hashes."""

    salt: str
    hashes: tuple[str, ...]

    @classmethod
    def of(cls, groups: Iterable[str]) -> "SeenGroups":
        names = sorted(set(groups) - {""})
        salt = _hash("salt", "\0".join(names))  # Not random, so that a rerun gives the same bytes.
        return cls(salt, tuple(sorted(_hash(salt, name) for name in names)))

    def contains(self, groups: pd.Series) -> np.ndarray:
        """A mask of the rows whose group was seen."""
        hashes = set(self.hashes)
        seen = [name for name in groups.unique() if _hash(self.salt, name) in hashes]
        return groups.isin(seen).to_numpy()


def _hash(salt: str, name: str) -> str:
    return hashlib.sha256(f"{salt}\0{name}".encode()).hexdigest()[:_HASH_DIGITS]


@dataclass(frozen=True, kw_only=True)
class ModelConfig:
    """What every kind of model has. A field that may be None is so in models of format 1."""

    classes: tuple[str, ...]
    size: Size
    """The width and height of a full-resolution patch, in pixels."""
    field_um: float | None = None
    """The width in µm that a patch shows, if known."""
    native_size: Size | None = None
    """The size of the training patches before they were resized to `size`."""
    ordered: bool = False
    positive: str | None = None
    """The class to detect, if one was chosen."""
    seen: SeenGroups | None = None
    held_out: HeldOutScores | None = None
    appearance: Appearance | None = None

    @property
    def needs_torch(self) -> bool:
        return True


@dataclass(frozen=True, kw_only=True)
class CnnConfig(ModelConfig):
    """A fine-tuned network."""

    kind: Literal["cnn"] = "cnn"
    backbone: BackboneSpec
    stain_normalisation: bool = False
    """Only models of format 1 were trained so."""
    flip_averaging: bool = False
    full_precision: bool = False
    """Whether `--precision auto` means float32, as it does for a model of format 1."""
    operating_point: OperatingPoint


@dataclass(frozen=True, kw_only=True)
class FrozenConfig(ModelConfig):
    """A linear head on a frozen descriptor."""

    kind: Literal["frozen"] = "frozen"
    descriptor: Descriptor
    operating_point: OperatingPoint

    @property
    def needs_torch(self) -> bool:
        return isinstance(self.descriptor, EncoderDescriptor)


@dataclass(frozen=True, kw_only=True)
class DetectorConfig(ModelConfig):
    """An SVM on high-resolution features, and a mapping into it from each of `views`."""

    kind: Literal["detector"] = "detector"
    descriptor: Descriptor
    views: tuple[View, ...]
    """The first is the finest, with no noise."""

    @property
    def needs_torch(self) -> bool:
        return isinstance(self.descriptor, EncoderDescriptor)


@dataclass(frozen=True, kw_only=True)
class MilConfig(ModelConfig):
    """Its `held_out` scores are of slides. `size` is (0, 0) if it has no `descriptor`."""

    kind: Literal["mil"] = "mil"
    descriptor: Descriptor | None
    """What made its features. None if they came from .h5 files, which do not say."""
    downsample: int = 1
    """The scale at which the descriptor saw each tile."""
    aggregator: Literal["discriminant", "attention"]

    @property
    def needs_torch(self) -> bool:
        return isinstance(self.descriptor, EncoderDescriptor)


AnyConfig = CnnConfig | FrozenConfig | DetectorConfig | MilConfig
