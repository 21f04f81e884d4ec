"""`pass-ray features`: read each patch once, and describe it at every scale and noise level."""

from collections import Counter
from collections.abc import Sequence
from contextlib import closing, suppress

import numpy as np
import pyarrow as pa

from pass_ray.data.feature_store import View, open_files
from pass_ray.data.h5_export import h5_file, write_h5
from pass_ray.data.scale import field_width
from pass_ray.data.tile_index import INDEX_ENTRY, index_entry
from pass_ray.io import storage
from pass_ray.messages import InputError, counted, tally
from pass_ray.models.descriptors import EncoderDescriptor
from pass_ray.models.stored_features import CALIBRATION_FILE, CONFIG_FILE, ENCODER_FILE, StoreConfig
from pass_ray.pipelines.features_inputs import PatchInput, SlideInput
from pass_ray.pipelines.features_plan import FeaturePlan, new_plan
from pass_ray.pipelines.features_tasks import FileComputer
from pass_ray.pipelines.precision import kept_precision
from pass_ray.pipelines.slide_tasks import write_slides_table
from pass_ray.runs.inventory import file_checksum
from pass_ray.runs.record import MANIFEST_FILE
from pass_ray.runs.run_folder import Result, Run
from pass_ray.runs.run_rules import open_run
from pass_ray.runs.shards import Shard, ShardStore
from pass_ray.runtime.job_paths import Data, input_data, output_path, with_files_located
from pass_ray.runtime.process_state import restoring_process
from pass_ray.runtime.session import Session, connect
from pass_ray.settings import DeviceOptions, FeatureSettings
from pass_ray.settings.common import InferenceOptions
from pass_ray.tiling.discovery import holds_slides
from pass_ray.tiling.grid import SLIDES_FILE
from pass_ray.tiling.tile_labels import outline_notes

_MOST_ROWS_FOR_FIELD = 1_000_000


@restoring_process()
def features(
    data: Data,
    out: storage.PathLike,
    settings: FeatureSettings = FeatureSettings(),
    options: DeviceOptions = InferenceOptions(),
) -> Result:
    """Store a feature vector for each patch, or for each tile of slides.

    Args:
        data: Folders of patches, a table or DataFrame that lists them, or another job's OUT.
            Or slides, as for `tile`.
        out: The folder for the features, which other jobs then take as DATA. If it holds a run of
            the same slides and settings, only the slides that are new or have changed are done.
        settings: The descriptor, its scales and noise levels, and how slides are tiled.
        options: Where the job runs.

    Returns:
        OUT's path, counts of the patches and stored rows, and how many inputs were rejected.

    Raises:
        InputError: The settings or the input are wrong. OUT is left as it was.
        JobError: The machine or the storage failed. The same call resumes.
    """
    settings = with_files_located(settings)
    data = input_data(data)
    are_slides = holds_slides(data, settings)
    source = SlideInput(data, settings) if are_slides else PatchInput(data, settings)
    views = tuple(
        View(downsample, float(sigma), settings.denoise and sigma > 0)
        for downsample in settings.downsample
        for sigma in settings.sigma
    )
    plan = new_plan(settings, source.native_size)
    plan.require_views(views)
    inputs, keys = source.plan_files(plan, views)
    outputs = [MANIFEST_FILE, CONFIG_FILE]
    outputs += [ENCODER_FILE] if isinstance(plan.descriptor, EncoderDescriptor) else []
    outputs += [CALIBRATION_FILE] if settings.precision == "int8" else []
    outputs += [SLIDES_FILE] if are_slides else []
    out = output_path(out)
    with open_run(
        out, "features", plan.settings, inputs, outputs, options.overwrite, incremental=True
    ) as run:
        if run.finished:
            return run.report()
        run.record["sources"] = source.sources()
        results = run.result_shards(keys, MANIFEST_FILE)
        encoder_file = plan.stage_encoder(run)
        if pending := results.pending():
            with connect(options, run, inputs.files) as session:
                _describe(
                    source, plan, views, pending, results, run, session, bool(settings.export)
                )
        calibration_file = plan.calibration_file(run) if kept_precision(run) == "qint8" else None
        for name, path in ((ENCODER_FILE, encoder_file), (CALIBRATION_FILE, calibration_file)):
            if path:
                with storage.writing(run.path(name)) as partial:
                    storage.copy(path, partial)
        done = results.merge_into(run.path(MANIFEST_FILE), source.schema)
        _conclude(run, plan, views, done, are_slides)
        return run.report()


def _describe(
    source: PatchInput | SlideInput,
    plan: FeaturePlan,
    views: Sequence[View],
    pending: Sequence[str],
    results: ShardStore,
    run: Run,
    session: Session,
    exports: bool,
) -> None:
    """Write the `pending` shards. Slides to be copied go last, once the precision is chosen."""

    def complete(keys: Sequence[str]) -> FileComputer:
        files = source.files(keys, run, session)
        computer = FileComputer(plan, files, source.schema, run.staging, run, session)
        with closing(computer.completed()) as completed:
            for key, shard in completed:
                if len(shard.rows):
                    shard.records[0][INDEX_ENTRY] = index_entry(shard.rows)
                    if exports:
                        _export(shard, files[key].name, run)
                results.write(key, shard)
        return computer

    if isinstance(source, PatchInput):
        complete(pending)
        return
    copied = source.to_copy(pending, run)
    if isinstance(plan.descriptor, EncoderDescriptor) and len(copied) == len(pending):
        copied = copied[1:]  # The network is checked on the first.
    computer = complete([key for key in pending if key not in copied])
    if copied:
        computer.describe_ahead(source.tiler(run), copied, views)
        complete(copied)


def _export(shard: Shard, features_file: str, run: Run) -> None:
    rows = shard.rows.to_pandas()
    name = h5_file(rows["slide"].iloc[0])
    write_h5(run.path(name), run.path(features_file), rows, shard.records[0]["slide_size"])
    shard.files[name] = file_checksum(run.path(name))


def _conclude(
    run: Run, plan: FeaturePlan, views: Sequence[View], done: Shard, are_slides: bool
) -> None:
    precision = kept_precision(run) or "float32"
    StoreConfig(
        descriptor=plan.descriptor,
        size=plan.size,
        native_size=plan.native_size,
        field_um=_field(run.path(MANIFEST_FILE), plan.native_size[0]),
        views=tuple(views),
        precision=precision,
        seed=plan.settings.seed,
    ).write(run.staging)
    timings = [record.pop("seconds") for record in done.records if "seconds" in record]
    run.record["seconds_per_patch"] = np.median(timings or [[0] * len(views)], axis=0).tolist()
    patches = done.counts["patches"]
    counts: dict[str, object] = {"patches": patches, "rows": patches * len(views)}
    lines = [
        f"Described {counted(patches, 'patch')} in {counted(len(views), 'way')}, "
        f"by {plan.settings.descriptor} in {precision}."
    ]
    if are_slides:
        for record in done.records:
            record.pop("slide_size", None)
            record.pop(INDEX_ENTRY, None)
        statuses = Counter(write_slides_table(run.path(SLIDES_FILE), done.records)["status"])
        counts["slides"] = statuses
        lines += [f"Slides: {tally(statuses)}.", *outline_notes(done.records)]
    run.finish(counts, done.rejected, "\n".join(lines))


def _field(manifest: str, pixels: int) -> float | None:
    """Patches of several fields may be described, though no model can learn from them."""
    stored = open_files([manifest])
    columns = [name for name in ("mpp", "box_size") if name in stored.schema.names]
    step = 1 + stored.count_rows() // _MOST_ROWS_FOR_FIELD
    batches = [batch[::step] for batch in stored.to_batches(columns, use_threads=False)]
    with suppress(InputError):
        if batches:
            return field_width(pa.Table.from_batches(batches).to_pandas(), pixels, None)
    return None
