"""`pass-ray predict` on slides: find tissue, scan it, and then outline and draw each slide."""

from dataclasses import fields
from typing import Any

from pass_ray.data.predictions import PREDICTIONS_FILE
from pass_ray.evaluation.classes import positive_class
from pass_ray.evaluation.metrics import METRICS_FILE
from pass_ray.inference.predictor import Predictor, scales_for, stage_model
from pass_ray.inference.report import conclude_scan
from pass_ray.inference.slide_result import SlideResultWriter
from pass_ray.messages import require
from pass_ray.models.descriptors import EncoderDescriptor
from pass_ray.models.model_config import AnyConfig
from pass_ray.models.model_files import SavedModel
from pass_ray.pipelines.predict_tasks import SlideFinisher, Surveyor, TilePredictor
from pass_ray.pipelines.slide_tasks import by_key, ranges_by_slide, tile_ranges
from pass_ray.reports.html import REPORT_FILE
from pass_ray.runs.fingerprints import Inputs
from pass_ray.runs.run_folder import Result
from pass_ray.runs.run_rules import open_run
from pass_ray.runs.shards import ShardStore
from pass_ray.runtime.actor_pool import complete_shards
from pass_ray.runtime.job_paths import paths_of, with_files_located
from pass_ray.runtime.resources import wants_gpu
from pass_ray.runtime.session import connect
from pass_ray.settings import DeviceOptions, PredictSettings, TileSettings
from pass_ray.settings.slides import SlideSettings
from pass_ray.tiling.cohort import read_cohort
from pass_ray.tiling.grid import SLIDES_FILE

_OUTPUTS = [PREDICTIONS_FILE, METRICS_FILE, SLIDES_FILE, REPORT_FILE]


def predict_slides(
    saved: SavedModel,
    model_files: list[str],
    source: Any,
    out: str,
    settings: PredictSettings,
    options: DeviceOptions,
) -> Result:
    settings = with_files_located(settings)
    config = saved.config
    positive = positive_class(config.classes, settings.positive or config.positive)
    require(
        positive is not None,
        f"Say which class to outline: --positive {' | '.join(config.classes)}",
    )
    assert positive is not None
    tiling = _tiling(config, settings)
    entries = read_cohort(source, tiling)
    named = [*paths_of(source), settings.annotations, settings.labels, *model_files]
    inputs = Inputs.of_slides(named, entries, saved.sha256)
    with open_run(
        out, "predict", settings, inputs, _OUTPUTS, options.overwrite, incremental=True
    ) as run:
        if run.finished:
            return run.report(REPORT_FILE)
        slides = by_key(entries, inputs)
        results = run.result_shards(list(slides), PREDICTIONS_FILE)
        if pending := results.pending():
            with connect(options, run, [slides[key].path for key in pending]) as session:
                gpu = config.needs_torch and wants_gpu(options.device)
                tiled = run.shards("tiled", pending)
                complete_shards(
                    Surveyor(tiling, run.work), slides, tiled, session, "Finding tissue"
                )
                records = {key: shard.records[0] for key, shard in tiled.items()}
                ranges = tile_ranges(records, _side_computed_on(config))
                staged = stage_model(saved, run)
                scanner = Predictor(staged, settings, positive, "cuda" if gpu else "cpu")
                predictor = TilePredictor(scanner, ShardStore(tiled.folder))
                scans = run.shards("scanned", list(ranges))
                complete_shards(predictor, ranges, scans, session, "Scanning", gpu)
                keys = ranges_by_slide(ranges)
                outliner = SlideResultWriter(
                    run.work, run.staging, config.classes, positive, settings.threshold
                )
                tasks = {key: (key, slides[key], keys.get(key, [])) for key in pending}
                finest = scales_for(config, settings)[1]
                finisher = SlideFinisher(predictor, scans.folder, outliner, finest)
                complete_shards(
                    finisher, tasks, results, session, "Drawing", gpu and settings.cascade
                )
        conclude_scan(run, config.classes, positive, results)
        return run.report(REPORT_FILE)


def _side_computed_on(config: AnyConfig) -> int:
    """An encoder may enlarge its tiles, and a task then holds fewer."""
    descriptor = getattr(config, "descriptor", None)
    return max(config.size[0], descriptor.size if isinstance(descriptor, EncoderDescriptor) else 0)


def _tiling(config: AnyConfig, settings: PredictSettings) -> TileSettings:
    """Tiles that show the field which the model was trained on."""
    side, field = config.size[0], config.field_um
    require(config.size[1] == side, "Only a model trained on square patches can scan slides.")
    require(
        field or settings.mpp,
        f"The model has no field width. Give --mpp, the µm/px of its {side} px input.",
    )
    require(
        not (field and settings.mpp) or abs(settings.mpp * side / field - 1) < 0.05,
        f"The model is for {(field or 0) / side:.3g} µm/px. Leave --mpp out, or see --slide-mpp.",
    )
    shared = {each.name: getattr(settings, each.name) for each in fields(SlideSettings)}
    return TileSettings(**shared, tile_size=side, mpp=field / side if field else settings.mpp)
