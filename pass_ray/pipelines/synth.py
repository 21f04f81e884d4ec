"""`pass-ray synth`: new training patches, stitched from patches of the same class."""

from dataclasses import dataclass

import pandas as pd
import pyarrow as pa

from pass_ray.data.donors import DonorPool, extra_counts, require_enough, training_rows
from pass_ray.data.manifest import load_manifest
from pass_ray.data.scale import commonest_size, working_size
from pass_ray.io import storage
from pass_ray.io.images import encode
from pass_ray.io.names import TRAIN, file_name
from pass_ray.io.rows import TEXT_COLUMNS
from pass_ray.messages import counted, require
from pass_ray.runs.fingerprints import Inputs, refuse_inside
from pass_ray.runs.record import MANIFEST_FILE
from pass_ray.runs.run_folder import Result
from pass_ray.runs.run_rules import open_run
from pass_ray.runs.shards import Shard, numbered
from pass_ray.runtime.actor_pool import complete_shards
from pass_ray.runtime.job_paths import Data, input_data, output_path, paths_of
from pass_ray.runtime.process_state import restoring_process
from pass_ray.runtime.session import connect
from pass_ray.settings import RunOptions, SynthSettings
from pass_ray.stitching.preview import draw_preview

PREVIEW_FILE = "preview.png"
_SCHEMA = pa.schema(
    [
        *((name, pa.string()) for name in TEXT_COLUMNS),
        ("sources", pa.list_(pa.string())),
        ("source_ids", pa.list_(pa.string())),
        ("regions", pa.binary()),
    ]
)
_DONOR_PIXELS_PER_TASK = 32 << 20  # About half a second of work.
_MOST_PATCHES_PER_TASK = 200


@restoring_process()
def synthesize(
    data: Data,
    out: storage.PathLike,
    settings: SynthSettings = SynthSettings(),
    options: RunOptions = RunOptions(),
) -> Result:
    """Stitch new patches for each class from its training patches.

    Args:
        data: Folders of patches, a table or DataFrame that lists them, or another job's OUT.
        out: The folder for the images, their manifest and a preview.
        settings: The method, P, and how many patches to make.
        options: Where the job runs.

    Returns:
        OUT's path, counts of the images, and how many donors were rejected.

    Raises:
        InputError: The settings or the input are wrong. OUT is left as it was.
        JobError: The machine or the storage failed. The same call resumes.
    """
    data = input_data(data)
    rows = load_manifest(data, settings)
    pool, counts = _plan(rows, settings)
    out = output_path(out)
    refuse_inside(out, paths_of(data), rows["path"][rows["split"] != TRAIN].unique())
    del rows
    inputs = Inputs(paths_of(data), pool.rows)
    outputs = [MANIFEST_FILE]
    with open_run(out, "synth", settings, inputs, outputs, options.overwrite) as run:
        if run.finished:
            return run.report(PREVIEW_FILE)
        writer = _Writer(pool, counts, settings, run.staging)
        tasks = {f"{inputs.fingerprint}-{key}": task for key, task in writer.tasks().items()}
        results = run.result_shards(list(tasks), MANIFEST_FILE)
        if results.pending():
            with connect(options, run, pool.rows["path"]) as session:
                complete_shards(writer, tasks, results, session, "Stitching")
        made = results.merge_into(run.path(MANIFEST_FILE), _SCHEMA)
        summary = (
            f"Stitched {counted(made.counts.total(), 'patch')} of {pool.size[0]} x "
            f"{pool.size[1]} px in {counted(len(made.counts), 'class')} "
            f"({settings.method}, P = {settings.parts})."
        )
        run.finish({"images": made.counts.total(), "classes": made.counts}, made.rejected, summary)
        return run.report(PREVIEW_FILE)


def _plan(rows: pd.DataFrame, settings: SynthSettings) -> tuple[DonorPool, dict[str, int]]:
    train = training_rows(rows)
    classes = rows["label"][rows["label"] != ""].unique()
    require_enough(train["label"].value_counts().reindex(classes, fill_value=0), settings.parts)
    counts = extra_counts(train["label"], settings.per_class)
    require(any(counts.values()), "The classes are already balanced. Give --per-class a number.")
    size = working_size(commonest_size(train, announce=not settings.size), settings.size)
    return DonorPool(train, settings.method, settings.parts, size, settings.seed), counts


@dataclass(frozen=True)
class _StitchTask:
    """Make the patches of one class that have these numbers."""

    label: str
    indices: list[int]


@dataclass(frozen=True)
class _PreviewTask:
    """Draw how the first patch of each of these classes is made."""

    labels: list[str]


@dataclass
class _Writer:
    pool: DonorPool
    counts: dict[str, int]
    settings: SynthSettings
    staging: str

    def tasks(self) -> dict[str, _StitchTask | _PreviewTask]:
        donor_pixels = self.pool.size[0] * self.pool.size[1] * self.pool.parts
        size = min(max(_DONOR_PIXELS_PER_TASK // donor_pixels, 1), _MOST_PATCHES_PER_TASK)
        preview = _PreviewTask([label for label, count in self.counts.items() if count])
        batches = [_StitchTask(*batch) for batch in self.pool.batches(self.counts, size)]
        return numbered([preview, *batches])

    def __call__(self, task: _StitchTask | _PreviewTask) -> Shard:
        self.pool.rejected.clear()
        shard = Shard()
        if isinstance(task, _PreviewTask):
            picture = draw_preview(self.pool, task.labels)
            shard.write_file(self.staging, PREVIEW_FILE, encode(picture, "png"))
            return shard
        rows = [self._stitch(shard, task.label, index) for index in task.indices]
        shard.rows = pa.Table.from_pylist(rows, _SCHEMA)
        shard.rejected.update(self.pool.rejected)
        shard.counts[task.label] = len(rows)
        return shard

    def _stitch(self, shard: Shard, label: str, index: int) -> dict[str, object]:
        """Write one patch, and return its row of the manifest."""
        settings = self.settings
        made = self.pool.make(label, index)
        number = list(self.counts).index(label)
        name = f"{settings.method}{settings.parts}-s{settings.seed}-c{number}-{index:06d}"
        path = f"images/{file_name(label)}/{name}.{settings.format}"
        shard.write_file(self.staging, path, encode(made.image, settings.format))
        return {
            "id": name,
            "path": path,
            "label": label,
            "split": TRAIN,
            "group": "",
            **self.pool.sources(made),
            "regions": encode(made.regions, "png"),
        }
