"""`pass-ray features`: read each patch once, and describe it at every scale and noise level."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import safetensors.numpy

from pass_ray.data.feature_store import View, encode_features
from pass_ray.data.manifest import load_manifest
from pass_ray.data.patches import pixel_digest, read_scales, scaled
from pass_ray.data.scale import commonest_size, working_size
from pass_ray.io import storage
from pass_ray.io.images import Size
from pass_ray.kernels.mclbp import SMALLEST_SIDE
from pass_ray.messages import counted, require, require_extra
from pass_ray.models.descriptors import Descriptor, EncoderDescriptor, MclbpDescriptor
from pass_ray.models.extractors import FeatureExtractor
from pass_ray.pipelines.row_tasks import RowTask, row_tasks
from pass_ray.runs.fingerprints import Inputs, digest
from pass_ray.runs.run_folder import Result, Run
from pass_ray.runs.run_rules import open_run
from pass_ray.runs.shards import Shard, ShardStore
from pass_ray.runtime.actor_pool import complete_shards
from pass_ray.runtime.job_paths import (
    Data,
    input_data,
    output_path,
    paths_of,
    weights_file,
    weights_stamp,
    with_files_located,
)
from pass_ray.runtime.process_state import restoring_process
from pass_ray.runtime.resources import wants_gpu
from pass_ray.runtime.session import Session, connect
from pass_ray.settings import DeviceOptions, FeatureSettings
from pass_ray.settings.features import DescriptorSettings

DIGEST_SCHEMA = pa.schema([("id", pa.string()), ("digest", pa.string())])
_PIXELS_PER_TASK = 16 << 20


@restoring_process()
def features(
    data: Data,
    out: storage.PathLike,
    settings: FeatureSettings = FeatureSettings(),
    options: DeviceOptions = DeviceOptions(),
) -> Result:
    """Write a row to features/ for each patch, scale and σ."""
    settings = with_files_located(settings)
    data = input_data(data)
    rows = load_manifest(data, settings)
    views = [
        View(d, sigma, settings.denoise and sigma > 0)
        for d in settings.downsample
        for sigma in settings.sigma
    ]
    inputs = Inputs([*paths_of(data), weights_file(settings)], rows, weights_stamp(settings))
    extraction = Extraction(inputs, settings, views)
    with open_run(
        output_path(out), "features", settings, inputs, [], options.overwrite, incremental=True
    ) as run:
        if run.finished:
            return run.report()
        results = run.result_shards(list(extraction.tasks))
        if results.pending():
            extraction.stage_encoder(run)
            with connect(options, run, rows["path"]) as session:
                extraction.run(results, run.staging, session, options.device, digests=False)
        done = results.notes()
        patches = done.counts["patches"]
        summary = f"Described {counted(patches, 'patch')} in {counted(len(views), 'way')}."
        run.finish({"patches": patches, "rows": patches * len(views)}, done.rejected, summary)
        return run.report()


def _descriptor(settings: DescriptorSettings) -> Descriptor:
    if settings.descriptor == "mclbp":
        return MclbpDescriptor(pooling=settings.pooling, denoiser=settings.denoiser)
    require_extra("train", "torch", "timm")
    from pass_ray.models.backbone_names import resolve_backbone

    backbone = resolve_backbone(
        settings.descriptor, settings.weights, settings.mean or None, settings.std or None
    )
    return EncoderDescriptor(
        backbone=backbone, size=settings.encoder_size, denoiser=settings.denoiser
    )


class Extraction:
    """Checks the settings against `rows` when made, which needs no Ray."""

    def __init__(self, inputs: Inputs, settings: DescriptorSettings, views: Sequence[View]) -> None:
        rows, self._settings, self.views = inputs.rows, settings, views
        if settings.denoiser == "bm3d":
            require_extra("bm3d", "bm3d")
        self.native = commonest_size(rows, announce=not settings.size)
        size = working_size(self.native, settings.size)
        smallest = min(scaled(size, max(settings.downsample)))
        require(
            smallest > SMALLEST_SIDE,
            f"--downsample {max(settings.downsample)} leaves only {smallest} px a side. Lower it.",
        )
        self.size = size
        self.descriptor = _descriptor(settings)
        self.encoder_file: str | None = None
        step = min(
            max(_PIXELS_PER_TASK // (size[0] * size[1] * len(self.views)), 8),
            512 if isinstance(self.descriptor, MclbpDescriptor) else 100,
        )
        self.tasks = {digest(key, size): task for key, task in row_tasks(inputs, step).items()}

    def stage_encoder(self, run: Run) -> None:
        if isinstance(self.descriptor, EncoderDescriptor):
            from pass_ray.models.pretrained import stage_weights

            size = (self._settings.encoder_size,) * 2
            self.encoder_file = stage_weights(
                self.descriptor.backbone, 0, size, self._settings.weights, run.work
            )

    def run(
        self, store: ShardStore, folder: str, session: Session, device: str, digests: bool
    ) -> None:
        """Write features/ in `folder`. With `digests`, shards also hold those, and the times."""
        gpu = bool(self.encoder_file) and wants_gpu(device)
        seed = self._settings.seed
        work = _Extractor(
            self.descriptor, self.size, self.views, seed, self.encoder_file, gpu, folder, digests
        )
        complete_shards(work, self.tasks, store, session, "Describing", gpu)


@dataclass
class _Extractor:
    descriptor: Descriptor
    size: Size
    views: Sequence[View]
    seed: int
    encoder_file: str | None
    gpu: bool
    folder: str
    digests: bool

    @cached_property
    def describe(self) -> FeatureExtractor:
        tensors = (
            safetensors.numpy.load(storage.read_bytes(self.encoder_file))
            if self.encoder_file
            else {}
        )
        return FeatureExtractor(self.descriptor, tensors, "cuda" if self.gpu else "cpu")

    def __call__(self, task: RowTask) -> Shard:
        downsamples = sorted({view.downsample for view in self.views})
        rows, scales, rejected = read_scales(task.rows, self.size, downsamples)
        if rows.empty:
            return Shard(rejected=rejected)
        describe, seconds = self.describe, []
        by_view: dict[View, np.ndarray] = {}
        for view in self.views:
            named = zip(scales[view.downsample], rows["id"], strict=True)
            images = [
                describe.noisy(describe.pixels(image), view, self.seed, name)
                for image, name in named
            ]
            started = time.perf_counter()
            by_view[view] = describe(images, view)
            seconds.append((time.perf_counter() - started) / len(images))
        shard = Shard(rejected=rejected, counts=Counter(patches=len(rows)))
        name = f"features/{task.name}.parquet"
        shard.write_file(self.folder, name, encode_features(rows, by_view))
        if self.digests:
            digests = list(map(pixel_digest, scales[downsamples[0]]))
            shard.rows = pa.table([rows["id"].tolist(), digests], schema=DIGEST_SCHEMA)
            shard.records.append({"seconds": seconds})
        return shard
