"""Steps for a user's own Ray Data pipeline. They read, stitch and encode as the jobs do."""

import atexit
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import ray
import ray.data
from ray.data.block import BlockMetadata
from ray.data.extensions import ArrowTensorArray

from pass_ray.data.manifest import read_manifest, refuse_leaks
from pass_ray.data.patches import read_scales
from pass_ray.data.scale import commonest_size, working_size
from pass_ray.data.tile_index import ManifestRange, read_tile_index
from pass_ray.inference.load_model import load_model
from pass_ray.io import storage
from pass_ray.io.images import Size
from pass_ray.io.rows import row_batches
from pass_ray.messages import InputError, name_some, say
from pass_ray.models.encoders import load_encoder
from pass_ray.pipelines.synth import plan_stitches, read_donor_rows
from pass_ray.pipelines.synth_tasks import stitch_batches, stitched_row
from pass_ray.runtime.gpu_probe import cuda_failure
from pass_ray.runtime.job_paths import Data, input_data, input_path
from pass_ray.runtime.local_ray import private_environment
from pass_ray.runtime.process_state import environment
from pass_ray.settings import DataSettings, SynthSettings

Batch = Mapping[str, np.ndarray]
_PIXELS_PER_BLOCK = 8 << 20
_MOST_ROWS_PER_BLOCK = 512


def read_patches(
    data: Data,
    settings: DataSettings = DataSettings(),
    *,
    size: int | None = None,
    skip_unreadable: bool = False,
) -> ray.data.Dataset:
    """A lazy dataset of patches. If Ray is not running, a private one starts on this machine.

    Args:
        data: Folders of patches, a table or DataFrame that lists them, or another job's OUT.
        settings: What its columns and file names mean.
        size: Resize each patch to this side. By default, to the commonest size in `data`.
        skip_unreadable: Leave out and name the patches that can't be read, rather than fail.

    Returns:
        The manifest's columns, and `image`: (H, W, 3) uint8 RGB. Rows come in no fixed order.

    Raises:
        InputError: If `data` is wrong or its splits leak. An unreadable patch raises it later,
            inside Ray's own error.
    """
    data = input_data(data)
    index = read_tile_index(data, settings)
    rows = index.ranges[0].split(1)[0].rows() if index else _manifest(data, settings)
    wanted = working_size(commonest_size(rows, announce=not size), size)
    length = max(1, min(_PIXELS_PER_BLOCK // (wanted[0] * wanted[1]), _MOST_ROWS_PER_BLOCK))
    blocks: Sequence[ManifestRange | pd.DataFrame] = row_batches(rows, length)
    if index:
        blocks = [block for tiles in index.ranges for block in tiles.split(length)]
    return _dataset(lambda block: _with_images(block, wanted, skip_unreadable), blocks)


def stitched_patches(data: Data, settings: SynthSettings = SynthSettings()) -> ray.data.Dataset:
    """A lazy dataset of the patches that `synth` would write, before any JPEG compression.

    Args:
        data: As for `read_patches`. The donors are its training patches.
        settings: The method, P, and how many patches to make.

    Returns:
        `id`, `label`, `split`, `group`, `sources`, `source_ids`, and `image`.

    Raises:
        InputError: As `synthesize` does.
    """
    rows, class_sizes = read_donor_rows(input_data(data), settings)
    pool, counts = plan_stitches(rows, settings, class_sizes)
    _require_ray()
    shared = ray.put(pool)

    def stitch(batch: tuple[str, list[int]]) -> pa.Table:
        label, indices = batch
        donors = ray.get(shared)
        donors.preload([(label, index) for index in indices])
        made = [stitched_row(donors, counts, settings, label, index) for index in indices]
        _report(donors.rejected)
        rows = pa.Table.from_pylist([row for row, _ in made]).drop_columns("path")
        return _beside(rows, [patch.image for _, patch in made])

    return _dataset(stitch, stitch_batches(pool, counts))


class Encode:
    """A step for `map_batches` that adds `features`, (N, D) float32, to a batch with `image`.

    It takes the arguments of `load_encoder`. `device` is by default the actor's GPU, if it has one.
    """

    def __init__(self, name: storage.PathLike, *arguments: Any, **settings: Any) -> None:
        self._encoder = load_encoder(name, *arguments, **_with_device(settings))

    def __call__(self, batch: Batch) -> Batch:
        return {**batch, "features": self._encoder.encode(batch["image"])}


class Predict:
    """A step for `map_batches` that adds `probabilities`, (N, classes), to a batch with `image`.

    It takes the arguments of `load_model`. `device` is by default the actor's GPU, if it has one.
    """

    def __init__(self, model: storage.PathLike, **settings: Any) -> None:
        self._model = load_model(input_path(model), **_with_device(settings))

    def __call__(self, batch: Batch) -> Batch:
        return {**batch, "probabilities": self._model.predict(list(batch["image"]))}


def _with_device(settings: dict[str, Any]) -> dict[str, Any]:
    has_gpu = ray.is_initialized() and ray.get_gpu_ids() and not cuda_failure()
    return {"device": "cuda" if has_gpu else "cpu", **settings}


def _manifest(data: str | pd.DataFrame, settings: DataSettings) -> pd.DataFrame:
    rows = read_manifest(data, settings, labelled=False)
    refuse_leaks(rows)
    return rows


def _with_images(block: ManifestRange | pd.DataFrame, size: Size, skip: bool) -> pa.Table:
    rows = block.rows() if isinstance(block, ManifestRange) else block
    rows, scales, rejected = read_scales(rows.drop(columns="image", errors="ignore"), size, [1])
    if rejected and not skip:
        named = name_some((f"{place}: {reason}" for place, reason in rejected.items()), 3)
        raise InputError(f"Can't read {named}. Give skip_unreadable=True to leave such rows out.")
    _report(rejected)
    table = pa.Table.from_pandas(rows, preserve_index=False).replace_schema_metadata()
    return _beside(table, scales[1]) if len(table) else pa.table({})


def _beside(rows: pa.Table, images: Sequence[np.ndarray]) -> pa.Table:
    return rows.append_column("image", ArrowTensorArray.from_numpy(np.stack(images)))


def _report(rejected: Mapping[str, str]) -> None:
    for place, reason in rejected.items():
        say(f"Left out {place}: {reason}")


def _dataset(read: Callable[[Any], pa.Table], blocks: Sequence[Any]) -> ray.data.Dataset:
    _require_ray()
    return ray.data.read_datasource(_Blocks(read, blocks), override_num_blocks=len(blocks))


class _Blocks(ray.data.Datasource):
    """A read task for each of `blocks`."""

    def __init__(self, read: Callable[[Any], pa.Table], blocks: Sequence[Any]) -> None:
        super().__init__()
        self._read = read
        self._blocks = blocks

    def get_name(self) -> str:
        return "Patches"

    def estimate_inmemory_data_size(self) -> None:
        return None

    def get_read_tasks(self, parallelism: int, *_: Any, **__: Any) -> list[ray.data.ReadTask]:
        unknown = BlockMetadata(num_rows=None, size_bytes=None, input_files=None, exec_stats=None)
        return [
            ray.data.ReadTask(partial(_one_table, self._read, block), unknown)
            for block in self._blocks
        ]


def _one_table(read: Callable[[Any], pa.Table], block: Any) -> list[pa.Table]:
    return [read(block)]


def _require_ray() -> None:
    """Left to itself, Ray Data would start a Ray that listens on every interface."""
    if ray.is_initialized():
        return
    if os.environ.get("RAY_ADDRESS"):
        ray.init()
        return
    stack = ExitStack()
    atexit.register(stack.close)
    with environment(stack.enter_context(private_environment())):
        ray.init("local", include_dashboard=False)
    stack.callback(ray.shutdown)
