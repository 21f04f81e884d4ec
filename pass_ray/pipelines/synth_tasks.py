"""The tasks of `synth`: copy donors out of slides, stitch patches, and draw the preview."""

from dataclasses import dataclass
from typing import Any

import pandas as pd
import pyarrow as pa

from pass_ray.data.donor_reads import PreloadingPool, copy_donors, copying_pays
from pass_ray.data.donors import DonorPool, Stitched
from pass_ray.io import storage
from pass_ray.io.images import encode
from pass_ray.io.names import TRAIN, file_name
from pass_ray.io.rows import TEXT_COLUMNS, is_box
from pass_ray.runs.fingerprints import digest
from pass_ray.runs.run_folder import Run
from pass_ray.runs.shards import Shard, numbered
from pass_ray.runtime.actor_pool import complete_shards
from pass_ray.runtime.session import Session
from pass_ray.settings import SynthSettings
from pass_ray.stitching.preview import draw_preview

PREVIEW_FILE = "preview.png"
STITCHED_SCHEMA = pa.schema(
    [
        *((name, pa.string()) for name in TEXT_COLUMNS),
        ("sources", pa.list_(pa.string())),
        ("source_ids", pa.list_(pa.string())),
        ("regions", pa.binary()),
    ]
)
_DONOR_PIXELS_PER_TASK = 32 << 20  # About half a second of work.
_MOST_PATCHES_PER_TASK = 200


@dataclass(frozen=True)
class StitchTask:
    """Make the patches of one class that have these numbers."""

    label: str
    indices: list[int]

    def patches(self) -> list[tuple[str, int]]:
        return [(self.label, index) for index in self.indices]


@dataclass(frozen=True)
class PreviewTask:
    """Draw how the first patch of each of these classes is made."""

    labels: list[str]

    def patches(self) -> list[tuple[str, int]]:
        return [(label, 0) for label in self.labels]


def stitch_batches(pool: DonorPool, counts: dict[str, int]) -> list[tuple[str, list[int]]]:
    """The (label, indices) of each task's patches."""
    donor_pixels = pool.size[0] * pool.size[1] * pool.parts
    size = min(max(_DONOR_PIXELS_PER_TASK // donor_pixels, 1), _MOST_PATCHES_PER_TASK)
    return pool.batches(counts, size)


def stitched_row(
    pool: DonorPool, counts: dict[str, int], settings: SynthSettings, label: str, index: int
) -> tuple[dict[str, Any], Stitched]:
    """Make the patch numbered (label, index), and its row of the manifest but for `regions`."""
    made = pool.make(label, index)
    number = list(counts).index(label)
    name = f"{settings.method}{settings.parts}-s{settings.seed}-c{number}-{index:06d}"
    row = {
        "id": name,
        "path": f"images/{file_name(label)}/{name}.{settings.format}",
        "label": label,
        "split": TRAIN,
        "group": "",
        **pool.sources(made),
    }
    return row, made


def copy_donors_first(
    pool: PreloadingPool, tasks: list[StitchTask | PreviewTask], run: Run, session: Session
) -> None:
    """Copy the tasks' donors out of their slides, a slide at a time, if that is less to read."""
    boxes = pool.rows[is_box(pool.rows)]
    if boxes.empty:
        return
    from pass_ray.io.slide import copied_slides  # It loads the slide libraries.

    draws = pool.parts * sum(len(task.patches()) for task in tasks)
    pays = copying_pays(boxes, draws, len(tasks), pool.size)
    if not (pays or copied_slides(list(boxes["path"].unique()))):
        return
    donors = pool.donors_of(patch for task in tasks for patch in task.patches())
    by_slide = donors[is_box(donors)].groupby("path")
    slides = {digest(path): rows for path, rows in by_slide}
    size = pool.size
    folder = pool.copies = storage.join(run.work, "donors")

    def copy(rows: pd.DataFrame) -> Shard:
        copy_donors(rows, size, folder)
        return Shard()

    complete_shards(copy, slides, run.shards("copied", list(slides)), session, "Reading donors")


@dataclass
class PatchWriter:
    """Plans the tasks that make `counts` patches of each class, and does any one of them."""

    pool: PreloadingPool
    counts: dict[str, int]
    settings: SynthSettings
    staging: str

    def tasks(self) -> dict[str, StitchTask | PreviewTask]:
        preview = PreviewTask([label for label, count in self.counts.items() if count])
        batches = [StitchTask(*batch) for batch in stitch_batches(self.pool, self.counts)]
        return numbered([preview, *batches])

    def __call__(self, task: StitchTask | PreviewTask) -> Shard:
        self.pool.rejected.clear()
        self.pool.preload(task.patches())
        shard = Shard()
        if isinstance(task, PreviewTask):
            picture = draw_preview(self.pool, task.labels)
            shard.write_file(self.staging, PREVIEW_FILE, encode(picture, "png"))
            return shard
        files: dict[str, bytes] = {}
        rows = []
        for label, index in task.patches():
            row, made = stitched_row(self.pool, self.counts, self.settings, label, index)
            files[row["path"]] = encode(made.image, self.settings.format)
            rows.append({**row, "regions": encode(made.regions, "png")})
        shard.write_files(self.staging, files)
        shard.rows = pa.Table.from_pylist(rows, STITCHED_SCHEMA)
        shard.rejected.update(self.pool.rejected)
        shard.counts[task.label] = len(rows)
        return shard
