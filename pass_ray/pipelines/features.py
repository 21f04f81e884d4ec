"""`pass-ray features`: read each patch once, and describe it at every scale and noise level."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import safetensors.numpy

from pass_ray.io import storage
from pass_ray.io.feature_files import FEATURE_FILES, write_features
from pass_ray.io.fingerprints import fingerprint
from pass_ray.io.images import Size
from pass_ray.io.manifest import load_manifest
from pass_ray.io.parts import Part
from pass_ray.io.patches import (
    commonest_size,
    pixel_digest,
    read_scales,
    scaled,
    working_size,
)
from pass_ray.io.rows import row_batches
from pass_ray.io.run import Result, Run, open_run
from pass_ray.kernels.mclbp import SMALLEST_SIDE
from pass_ray.messages import counted, require, require_extra
from pass_ray.models.describing import Describer, View
from pass_ray.pipelines.capacity import wants_gpu
from pass_ray.pipelines.pool import complete_parts
from pass_ray.pipelines.runtime import Session, connect
from pass_ray.pipelines.submission import input_path, output_path, with_weights_located
from pass_ray.settings import DeviceOptions, FeatureSettings
from pass_ray.settings.features import DescriptorSettings

_SCHEMA = pa.schema([("id", pa.string()), ("digest", pa.string())])
_PIXELS_PER_TASK = 16 << 20


def features(
    data: storage.PathLike,
    out: storage.PathLike,
    settings: FeatureSettings = FeatureSettings(),
    options: DeviceOptions = DeviceOptions(),
) -> Result:
    """Write a row to features/ for each patch, scale and σ."""
    settings, weights = with_weights_located(settings)
    rows = load_manifest(input_path(data))
    views = [
        View(d, sigma, settings.denoise and sigma > 0)
        for d in settings.downsample
        for sigma in settings.sigma
    ]
    extraction = Extraction(rows, settings, views)
    inputs, outputs = fingerprint(rows) + weights, [f"features/{FEATURE_FILES}"]
    with open_run(
        output_path(out), "features", settings, inputs, outputs, options.overwrite
    ) as run:
        if not run.finished:
            extraction.stage_encoder(run)
            with connect(options, run, rows["path"]) as session:
                done = extraction.run(run, run.path("features"), session, options.device)
            summary = (
                f"Described {counted(len(done.rows), 'patch')} in {counted(len(views), 'way')}."
            )
            run.finish(
                {"patches": len(done.rows), "rows": len(done.rows) * len(views)},
                done.rejected,
                summary,
            )
        return run.report()


class Extraction:
    """Checks the settings against `rows` when made, which needs no Ray."""

    def __init__(
        self, rows: pd.DataFrame, settings: DescriptorSettings, views: Sequence[View]
    ) -> None:
        self._rows, self._settings, self.views = rows, settings, views
        if settings.descriptor != "mclbp":
            require_extra("train", "torch", "timm")
        if settings.denoiser == "bm3d":
            require_extra("bm3d", "bm3d")
        self.native = commonest_size(rows, announce=not settings.size)
        size = working_size(self.native, settings.size)
        smallest = min(scaled(size, max(settings.downsample)))
        require(
            smallest > SMALLEST_SIDE,
            f"--downsample {max(settings.downsample)} leaves only {smallest} px a side. Lower it.",
        )
        names = ("descriptor", "pooling", "encoder_size", "denoiser")
        self.card = {"size": size, **{name: getattr(settings, name) for name in names}}
        self.encoder_file: str | None = None

    def stage_encoder(self, run: Run) -> None:
        if self._settings.descriptor != "mclbp":
            from pass_ray.models.weights import stage_weights

            size = (self._settings.encoder_size,) * 2
            self.encoder_file = stage_weights(
                self._settings.descriptor, 0, size, self._settings.weights, run.work
            )

    def run(self, run: Run, folder: str, session: Session, device: str) -> Part:
        """The `id` and `digest` of each row described, in order, and each task's times by view."""
        gpu = bool(self.encoder_file) and wants_gpu(device)
        size: Size = self.card["size"]
        step = min(
            max(_PIXELS_PER_TASK // (size[0] * size[1] * len(self.views)), 8),
            100 if self.encoder_file else 512,
        )
        work = _Extractor(
            self.card, self.views, self._settings.seed, self.encoder_file, gpu, folder
        )
        tasks = list(enumerate(row_batches(self._rows, step)))
        parts = complete_parts(
            work, tasks, storage.join(run.work, "described"), session, "Describing", gpu
        )
        return parts.gather(_SCHEMA)


@dataclass
class _Extractor:
    card: dict[str, Any]
    views: Sequence[View]
    seed: int
    encoder_file: str | None
    gpu: bool
    folder: str

    @cached_property
    def describe(self) -> Describer:
        tensors = (
            safetensors.numpy.load(storage.read_bytes(self.encoder_file))
            if self.encoder_file
            else {}
        )
        return Describer(self.card, tensors, "cuda" if self.gpu else "cpu")

    def __call__(self, task: tuple[int, pd.DataFrame]) -> Part:
        downsamples = sorted({view.downsample for view in self.views})
        rows, scales, rejected = read_scales(task[1], self.card["size"], downsamples)
        if rows.empty:
            return Part(rejected=rejected)
        describe, seconds = self.describe, []
        by_view: dict[tuple[int, float, bool], np.ndarray] = {}
        for view in self.views:
            named = zip(scales[view.downsample], rows["id"], strict=True)
            images = [
                describe.noisy(describe.pixels(image), view, self.seed, name)
                for image, name in named
            ]
            started = time.perf_counter()
            by_view[view] = describe(images, view)
            seconds.append((time.perf_counter() - started) / len(images))
        write_features(self.folder, task[0], rows, by_view)
        digests = list(map(pixel_digest, scales[downsamples[0]]))
        return Part(
            pa.table([rows["id"].tolist(), digests], schema=_SCHEMA),
            rejected,
            records=[{"seconds": seconds}],
        )
