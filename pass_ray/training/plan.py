"""From a trial's key to all that a worker needs to run it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import pandas as pd

from pass_ray.data.donors import extra_counts
from pass_ray.evaluation.operating_point import OperatingPoint
from pass_ray.evaluation.splits import duplicates_of_held_out
from pass_ray.io.images import Size
from pass_ray.io.names import TRAIN, VALIDATION
from pass_ray.messages import counted, require
from pass_ray.models.appearance import Appearance
from pass_ray.models.backbone_spec import BackboneSpec
from pass_ray.models.descriptors import Descriptor
from pass_ray.models.model_config import CnnConfig, FrozenConfig, SeenGroups
from pass_ray.settings.train import FROZEN, LearningSettings
from pass_ray.training.added_rows import TO_MAKE, added_rows
from pass_ray.training.patch_store import PatchStore
from pass_ray.training.recipes import RECIPES
from pass_ray.training.splitting import Splitter
from pass_ray.training.training_data import TrainingData
from pass_ray.training.trial import (
    Features,
    FoldChoices,
    FrozenTrialSpec,
    TrialFiles,
    TrialKey,
    TrialRows,
    TrialSpec,
)


@dataclass(frozen=True)
class Decoded:
    """Pixels for fine-tuning. `found` gives each readable row's `index` and `digest`, by `id`."""

    found: pd.DataFrame
    patches: PatchStore
    backbones: Mapping[str, tuple[BackboneSpec, str]]
    """Each one's description, and the file of its first weights."""


@dataclass(frozen=True)
class Embedded:
    """One frozen encoder's features of patches of `size`. `found` is as in Decoded."""

    found: pd.DataFrame
    features: Features
    descriptor: Descriptor
    size: Size


@dataclass(frozen=True)
class TrialPlan:
    """Builds any trial whose rows and backbone were prepared. It is sent to workers."""

    settings: LearningSettings
    data: TrainingData
    splitter: Splitter
    decoded: Decoded | None
    embedded: Mapping[str, Embedded]
    appearance: Appearance | None
    require_out: Callable[[], None]
    pads_steps: bool = False
    """Whether the method `none` takes as many steps as the methods that add rows."""

    def rows(self, key: TrialKey) -> tuple[TrialRows, list[str]]:
        """The trial's readable rows, and notes on any that were dropped or made again.

        Raises:
            InputError: If too few rows are left to train or validate on.
        """
        split = self.splitter(key)
        source = self.embedded[key.backbone] if key.recipe == FROZEN else self.decoded
        assert source
        both = _located(pd.concat([split.train.assign(split=TRAIN), split.held_out]), source.found)
        is_training = both["split"] == TRAIN
        duplicates = duplicates_of_held_out(both["digest"], is_training)
        train = both[is_training & ~duplicates]
        held_out = both[~is_training]
        require(
            train["label"].nunique() > 1,
            "Under two classes have a training patch that can be read and is not also held out.",
        )
        require(
            (held_out["split"] == VALIDATION).any()
            == (split.held_out["split"] == VALIDATION).any(),
            "No validation patch can be read. `pass-ray check` names the faults.",
        )
        settings = key.settings(self.settings)
        given = _located(self.data.stitched, source.found)
        added = added_rows(train, given, self.data.originals, settings)
        notes = list(split.notes)
        if duplicates.any():
            dropped = counted(duplicates.sum(), "training patch")
            notes.append(f"Dropped {dropped} identical to held-out ones.")
        if (added["index"] != TO_MAKE).sum() < len(given):
            notes.append(
                "Stitched patches with a source that is held out or relabelled were stitched "
                "again from training rows."
            )
        return TrialRows(train, added, held_out), notes

    def build(
        self, key: TrialKey, files: TrialFiles, choices: FoldChoices | None = None
    ) -> TrialSpec | FrozenTrialSpec:
        """`choices` are for the final fit after cross-validation."""
        data = self.data
        settings = key.settings(self.settings)
        rows = self.rows(key)[0]
        validation = rows.held_out[rows.held_out["split"] == VALIDATION]
        shared: dict = {
            "classes": tuple(data.classes),
            "ordered": data.ordered,
            "native_size": data.native_size,
            "field_um": data.field_um,
            "seen": SeenGroups.of([*rows.train["group"].unique(), *validation["group"].unique()]),
            "appearance": self.appearance,
            "operating_point": OperatingPoint.neutral(len(data.classes)),
        }
        if key.recipe == FROZEN:
            embedded = self.embedded[key.backbone]
            frozen = FrozenConfig(**shared, size=embedded.size, descriptor=embedded.descriptor)
            sources = pd.concat([rows.train, _located(data.stitched, embedded.found)])
            sources = sources.set_index("index")[: None if len(rows.added) else 0]
            return FrozenTrialSpec(
                settings, rows, sources, embedded.features, frozen, files, self.require_out
            )
        assert self.decoded
        recipe = RECIPES[key.recipe]
        backbone, weights = self.decoded.backbones[key.backbone]
        config = CnnConfig(
            **shared,
            size=data.size,
            backbone=backbone,
            flip_averaging=recipe.flip_averaging,
        )
        length = len(rows.train) + len(rows.added)
        if self.pads_steps and key.method == "none":
            length += sum(extra_counts(rows.train["label"], settings.per_class).values())
        steps = settings.steps or -(-length // settings.batch_size)
        # A worker needs no more than these of a training row, and there may be millions.
        rows = replace(rows, train=rows.train[["id", "label", "group", "target", "index"]])
        patches = self.decoded.patches
        return TrialSpec(
            settings, rows, patches, config, steps, weights, choices, files, self.require_out
        )


def _located(rows: pd.DataFrame, found: pd.DataFrame) -> pd.DataFrame:
    return rows.drop(columns=["index", "digest"], errors="ignore").merge(found, on="id")
