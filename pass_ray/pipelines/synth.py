"""`pass-ray synth`: new training patches, stitched from patches of the same class."""

import pandas as pd

from pass_ray.data.donor_reads import PreloadingPool
from pass_ray.data.donors import extra_counts, require_enough, training_rows
from pass_ray.data.manifest import load_manifest
from pass_ray.data.scale import commonest_size, working_size
from pass_ray.data.tile_index import read_tile_index
from pass_ray.io import storage
from pass_ray.io.images import encoded_bytes
from pass_ray.io.names import TRAIN
from pass_ray.kernels.seeds import generator
from pass_ray.messages import counted, require, say
from pass_ray.pipelines.synth_tasks import (
    PREVIEW_FILE,
    STITCHED_SCHEMA,
    PatchWriter,
    StitchTask,
    copy_donors_first,
)
from pass_ray.runs.fingerprints import Inputs, refuse_inside
from pass_ray.runs.record import MANIFEST_FILE
from pass_ray.runs.run_folder import Result
from pass_ray.runs.run_rules import open_run
from pass_ray.runtime.actor_pool import complete_shards
from pass_ray.runtime.estimates import require_disk
from pass_ray.runtime.job_paths import Data, input_data, output_path, paths_of
from pass_ray.runtime.process_state import restoring_process
from pass_ray.runtime.session import connect
from pass_ray.settings import RunOptions, SynthSettings

_MOST_TILES_HELD = 2_000_000  # Every worker holds the rows that donors are drawn from.
_SAMPLED_PER_CLASS = 200_000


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
    rows, class_sizes = read_donor_rows(data, settings)
    pool, counts = plan_stitches(rows, settings, class_sizes)
    out = output_path(out)
    refuse_inside(out, paths_of(data), rows["path"][rows["split"] != TRAIN].unique())
    del rows
    inputs = Inputs(paths_of(data), pool.rows)
    outputs = [MANIFEST_FILE]
    with open_run(out, "synth", settings, inputs, outputs, options.overwrite) as run:
        if run.finished:
            return run.report(PREVIEW_FILE)
        writer = PatchWriter(pool, counts, settings, run.staging)
        tasks = {f"{inputs.fingerprint}-{key}": task for key, task in writer.tasks().items()}
        results = run.result_shards(list(tasks), MANIFEST_FILE)
        if pending := [tasks[key] for key in results.pending()]:
            patches = sum(len(task.indices) for task in pending if isinstance(task, StitchTask))
            require_disk(
                out,
                encoded_bytes(patches * pool.size[0] * pool.size[1], settings.format),
                f"The {patches:,} stitched patches",
                "Lower --per-class or --size, or give --format jpg.",
            )
            with connect(options, run, pool.rows["path"]) as session:
                copy_donors_first(pool, pending, run, session)
                complete_shards(writer, tasks, results, session, "Stitching")
        made = results.merge_into(run.path(MANIFEST_FILE), STITCHED_SCHEMA)
        summary = (
            f"Stitched {counted(made.counts.total(), 'patch')} of {pool.size[0]} x "
            f"{pool.size[1]} px in {counted(len(made.counts), 'class')} "
            f"({settings.method}, P = {settings.parts})."
        )
        run.finish({"images": made.counts.total(), "classes": made.counts}, made.rejected, summary)
        return run.report(PREVIEW_FILE)


def read_donor_rows(
    data: str | pd.DataFrame, settings: SynthSettings
) -> tuple[pd.DataFrame, pd.Series | None]:
    """DATA's rows. Of very many tiles, a sample, and the size of each training class."""
    index = read_tile_index(data, settings)
    if index is None or index.slides["tiles"].sum() <= _MOST_TILES_HELD:
        return load_manifest(data, settings), None
    say(f"Donors come from a random sample of at most {_SAMPLED_PER_CLASS:,} tiles a class.")
    rows = index.sample({TRAIN: _SAMPLED_PER_CLASS}, generator(settings.seed, "donor sample"))
    return rows, index.counts[index.slides["split"] == TRAIN].sum()


def plan_stitches(
    rows: pd.DataFrame, settings: SynthSettings, class_sizes: pd.Series | None = None
) -> tuple[PreloadingPool, dict[str, int]]:
    """The donors among `rows`, and how many patches to make of each class.

    `class_sizes` are the true sizes of the training classes, if `rows` are only a sample.
    Raises InputError if a class has too few donors, or there is nothing to make.
    """
    train = training_rows(rows)
    classes = rows["label"][rows["label"] != ""].unique()
    require_enough(train["label"].value_counts().reindex(classes, fill_value=0), settings.parts)
    counts = extra_counts(train["label"], settings.per_class)
    if settings.per_class == "balance" and class_sizes is not None:
        counts = {
            label: int(class_sizes[list(counts)].max() - class_sizes[label]) for label in counts
        }
    require(any(counts.values()), "The classes are already balanced. Give --per-class a number.")
    size = working_size(commonest_size(train, announce=not settings.size), settings.size)
    return PreloadingPool(train, settings.method, settings.parts, size, settings.seed), counts
