"""From settings, and any stored features, to what a job's vectors will be. This needs no Ray."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from pass_ray.data.feature_store import View, part_file, slide_file
from pass_ray.data.patches import scaled
from pass_ray.data.scale import working_size
from pass_ray.io import storage
from pass_ray.io.images import Size
from pass_ray.io.rows import is_box, row_batches
from pass_ray.kernels.mclbp import SMALLEST_SIDE
from pass_ray.messages import require, require_extra, say
from pass_ray.models.descriptors import Descriptor, EncoderDescriptor
from pass_ray.models.encoders import resolve_descriptor
from pass_ray.models.stored_features import CALIBRATION_FILE, ENCODER_FILE, FeatureStore
from pass_ray.models.weight_files import network_files, network_stamp
from pass_ray.runs.record import read_record
from pass_ray.runs.run_folder import Run
from pass_ray.settings.common import flag
from pass_ray.settings.features import DescriptorSettings

_PIXELS_PER_BATCH = 16 << 20
_INPUT_BYTES_PER_BATCH = 64 * 3 * 224 * 224  # Seconds of a CPU's work, which share out evenly.
_GPU_FACTOR = 8
_FEWEST_ROWS = 8
_MOST_ROWS = 512
_ROWS_PER_PART = 8192
_VECTOR_SETTINGS = (
    *("descriptor", "pooling", "weights", "mean", "std"),
    *("encoder_size", "encoder_pooling", "layers", "turns", "size", "precision"),
)


@dataclass(frozen=True)
class FeaturePlan:
    """How vectors are made. `store` holds some that were made in just this way."""

    settings: DescriptorSettings
    descriptor: Descriptor
    native_size: Size
    size: Size
    store: FeatureStore | None = None

    @property
    def sources(self) -> list[str]:
        """The paths that the vectors come from, other than the patches."""
        if self.store:
            return [self.store.path]
        return network_files([self.settings.descriptor], self.settings.weights)

    @property
    def context(self) -> str:
        """For `Inputs`: it changes when any of `sources` does."""
        if self.store:
            return f" {self.store.fingerprint}"
        return network_stamp([self.settings.descriptor], self.settings.weights)

    def stored_views(self) -> list[View]:
        """The store's views, but for those with other noise or another denoiser."""
        if not self.store:
            return []
        config = self.store.config
        return [
            view
            for view in config.views
            if not view.sigma or config.seed == self.settings.seed
            if not view.denoised or config.descriptor.denoiser == self.descriptor.denoiser
        ]

    def batch_rows(self, views: Sequence[View], gpu: bool) -> int:
        """How many rows make one task: a power of two, so that it fills the network's batches."""
        rows = min(_PIXELS_PER_BATCH / (self.size[0] * self.size[1] * len(views)), _MOST_ROWS)
        if isinstance(self.descriptor, EncoderDescriptor):
            row_bytes = sum(
                3 * (self.descriptor.size / view.downsample) ** 2 * (4 if view.sigma else 1)
                for view in views  # A noisy patch is floats, of 4 bytes each.
            )
            rows = min(rows, _INPUT_BYTES_PER_BATCH * (_GPU_FACTOR if gpu else 1) / row_bytes)
        return int(2 ** math.floor(math.log2(max(rows, _FEWEST_ROWS))))

    def stage_encoder(self, run: Run) -> str | None:
        """The file of the encoder's weights that workers read. None for MCLBP.

        Raises:
            InputError: If the weights can't be had.
        """
        if not isinstance(self.descriptor, EncoderDescriptor):
            return None
        if self.store:
            return self.store.encoder_file
        if earlier := _earlier_file(run, ENCODER_FILE):
            return earlier  # The hub's weights may have changed since.
        from pass_ray.models.pretrained import stage_weights

        size = (self.descriptor.size,) * 2
        return stage_weights(self.descriptor.backbone, 0, size, self.settings.weights, run.work)

    def calibration_file(self, run: Run) -> str:
        """Where int8's patches are, or will be. New vectors must share them with stored ones."""
        stored = self.store.calibration_file if self.store else _earlier_file(run, CALIBRATION_FILE)
        return stored or storage.join(run.work, CALIBRATION_FILE)

    def require_views(self, views: Sequence[View]) -> None:
        """Raise InputError if one of `views` can't be computed."""
        if self.descriptor.denoiser == "bm3d":
            require_extra("bm3d", "bm3d")
        if isinstance(self.descriptor, EncoderDescriptor):
            require_extra("train", "torch", "timm")
        coarsest = max(view.downsample for view in views)
        smallest = min(scaled(self.size, coarsest))
        require(
            smallest > SMALLEST_SIDE,
            f"--downsample {coarsest} leaves only {smallest} px a side. Lower it.",
        )


def _earlier_file(run: Run, name: str) -> str | None:
    """That file of the run that `run` updates, if it has it."""
    is_update = run.reusable.get("context") == run.inputs.context
    return storage.join(run.out, name) if is_update and run.earlier.is_intact(name) else None


def new_plan(settings: DescriptorSettings, native_size: Size) -> FeaturePlan:
    """Raises InputError if `settings` name no descriptor that can be had."""
    settings = replace(settings, descriptor=settings.descriptor or "mclbp")
    size = working_size(native_size, settings.size)
    return FeaturePlan(settings, resolve_descriptor(settings), native_size, size)


def stored_plan(settings: DescriptorSettings, store: FeatureStore) -> FeaturePlan | None:
    """The plan that made `store`, or None if `settings` name a descriptor that differs from it.

    Raises:
        InputError: If `settings` name no descriptor, and yet contradict the store's.
    """
    stored = (read_record(store.path) or {})["settings"]
    defaults = DescriptorSettings()
    given = {name: getattr(settings, name) for name in _VECTOR_SETTINGS}
    before = {
        name: _as_setting(stored.get(name, getattr(defaults, name))) for name in _VECTOR_SETTINGS
    }
    agreed = {
        "size": given["size"] is None or (given["size"],) * 2 == store.config.size,
        "precision": given["precision"]
        in ("auto", "full" if store.config.precision == "float32" else "auto"),
    }
    differing = [name for name in given if given[name] != before[name] and not agreed.get(name)]
    if settings.descriptor and differing:
        name = differing[0]
        say(f"Not using the features in {store.path}, whose {flag(name)} was {before[name]}.")
        return None
    for name in differing:
        require(
            given[name] == getattr(defaults, name),
            f"The features in {store.path} were made with {flag(name)} {before[name]}. Leave "
            f"{flag(name)} out to use them, or give --descriptor to compute others.",
        )
    config = store.config
    descriptor = replace(config.descriptor, denoiser=settings.denoiser)
    return FeaturePlan(
        replace(settings, **before), descriptor, config.native_size, config.size, store
    )


def _as_setting(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value


def rows_by_file(rows: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """The rows of each file of features, by its path from OUT."""
    slides = (
        rows["slide"].astype("str").fillna("") if "slide" in rows else pd.Series("", rows.index)
    )
    files = {}
    for slide, same in rows.groupby(slides, sort=False):
        if slide:
            files[slide_file(str(slide))] = same
        else:
            parts = row_batches(same, _ROWS_PER_PART)
            files |= {part_file(number): part for number, part in enumerate(parts)}
    return files


def slide_path(rows: pd.DataFrame) -> str | None:
    """The file of the slide that a file's rows are boxes in, if they are."""
    return str(rows["path"].iloc[0]) if is_box(rows).all() else None
