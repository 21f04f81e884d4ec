"""`pass-ray features`: read each patch once, and describe it at every scale and noise level."""

from contextlib import closing, suppress

import numpy as np
import pandas as pd
import pyarrow as pa

from pass_ray.data.feature_store import FEATURES_COLUMN, View
from pass_ray.data.job_rows import describe_sources
from pass_ray.data.manifest import load_manifest
from pass_ray.data.scale import commonest_size, field_width
from pass_ray.io import storage
from pass_ray.io.rows import is_box, row_batches
from pass_ray.messages import InputError, counted, say
from pass_ray.models.stored_features import CONFIG_FILE, ENCODER_FILE, StoreConfig
from pass_ray.pipelines.features_extraction import feature_worker, stage_encoder
from pass_ray.pipelines.features_plan import new_plan, rows_by_file
from pass_ray.pipelines.features_tasks import DIGEST_COLUMN, FeatureFile, compute_files
from pass_ray.runs.fingerprints import Inputs, digest
from pass_ray.runs.record import MANIFEST_FILE
from pass_ray.runs.run_folder import Result
from pass_ray.runs.run_rules import open_run
from pass_ray.runtime.job_paths import Data, input_data, output_path, paths_of, with_files_located
from pass_ray.runtime.process_state import restoring_process
from pass_ray.runtime.session import connect
from pass_ray.settings import DeviceOptions, FeatureSettings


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
    rows, schema = _storable(load_manifest(data, settings))
    views = tuple(
        View(downsample, float(sigma), settings.denoise and sigma > 0)
        for downsample in settings.downsample
        for sigma in settings.sigma
    )
    plan = new_plan(settings, commonest_size(rows, announce=not settings.size))
    plan.require_views(views)
    inputs = Inputs([*paths_of(data), *plan.sources], rows, plan.context)
    files = {
        digest(name, inputs.key(same), plan.size, schema): FeatureFile(
            name, views, row_batches(same, plan.batch_rows(views))
        )
        for name, same in rows_by_file(rows).items()
    }
    outputs = [MANIFEST_FILE, CONFIG_FILE] + [ENCODER_FILE] * (plan.settings.descriptor != "mclbp")
    with open_run(
        output_path(out), "features", plan.settings, inputs, outputs, options.overwrite, True
    ) as run:
        if run.finished:
            return run.report()
        run.record["sources"] = describe_sources(rows["path"][is_box(rows)].unique())
        results = run.result_shards(list(files), MANIFEST_FILE)
        encoder_file = stage_encoder(plan, run)
        if pending := {key: files[key] for key in results.pending()}:
            with connect(options, run, rows["path"]) as session:
                worker = feature_worker(plan, schema, run, session)
                with closing(compute_files(worker, pending, run.staging, session)) as completed:
                    for key, shard in completed:
                        results.write(key, shard)
        if encoder_file:
            with storage.writing(run.path(ENCODER_FILE)) as partial:
                storage.copy(encoder_file, partial)
        field = None
        with suppress(InputError):
            field = field_width(rows, plan.native_size[0], None)
        StoreConfig(
            descriptor=plan.descriptor,
            size=plan.size,
            native_size=plan.native_size,
            field_um=field,
            views=views,
            precision="float32",
            seed=settings.seed,
        ).write(run.staging)
        done = results.merge_into(run.path(MANIFEST_FILE), schema)
        timings = [record["seconds"] for record in done.records] or [[0.0] * len(views)]
        run.record["seconds_per_patch"] = np.median(timings, axis=0).tolist()
        patches = done.counts["patches"]
        summary = f"Described {counted(patches, 'patch')} in {counted(len(views), 'way')}."
        run.finish({"patches": patches, "rows": patches * len(views)}, done.rejected, summary)
        return run.report()


def _storable(rows: pd.DataFrame) -> tuple[pd.DataFrame, pa.Schema]:
    """`rows` with columns that Parquet can hold, and their schema with the digest of the pixels."""
    if taken := [name for name in (*View._fields, FEATURES_COLUMN) if name in rows]:
        say(f"Left out DATA's own {', '.join(taken)}, since features are stored by such names.")
    rows = rows.drop(columns=[*taken, DIGEST_COLUMN], errors="ignore").rename(columns=str)
    fields = []
    for name in rows:
        try:
            kind = pa.array(rows[name], from_pandas=True).type
        except (pa.ArrowInvalid, pa.ArrowTypeError):  # Mixed cells, as a spreadsheet may have.
            rows[name] = rows[name].astype("str")
            kind = pa.string()
        fields.append((name, pa.string() if kind == pa.large_string() else kind))
    return rows, pa.schema([*fields, (DIGEST_COLUMN, pa.string())])
