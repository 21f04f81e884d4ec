"""`pass-ray predict` on slides: find tissue, scan it, and then outline and draw each slide."""

from dataclasses import fields
from itertools import groupby
from typing import Any

from pass_ray.io import storage
from pass_ray.io.cohort import read_cohort
from pass_ray.io.fingerprints import cohort_fingerprint
from pass_ray.io.predictions import PREDICTIONS_FILE
from pass_ray.io.run import Result, open_run
from pass_ray.io.tiling import SLIDES_FILE
from pass_ray.messages import require
from pass_ray.models.loading import needs_torch
from pass_ray.models.metrics import METRICS_FILE
from pass_ray.models.scanning import Scanner, scales_for, stage_model
from pass_ray.models.splits import positive_class
from pass_ray.pipelines.capacity import wants_gpu
from pass_ray.pipelines.pool import complete_parts
from pass_ray.pipelines.runtime import connect
from pass_ray.pipelines.scan_tasks import SlideFinisher, Surveyor, TilePredictor
from pass_ray.pipelines.tile import slices, with_absolute_paths
from pass_ray.reports.outlining import Outliner
from pass_ray.reports.pages import REPORT_FILE
from pass_ray.reports.scan_summary import conclude_scan
from pass_ray.settings import DeviceOptions, PredictSettings, TileSettings
from pass_ray.settings.slides import SlideSettings

_OUTPUTS = [
    PREDICTIONS_FILE,
    METRICS_FILE,
    SLIDES_FILE,
    REPORT_FILE,
    "slides/*.heatmap.jpg",
    "slides/*.outlines.geojson",
]


def predict_slides(
    card: dict[str, Any],
    weights: bytes,
    source: str,
    out: str,
    settings: PredictSettings,
    options: DeviceOptions,
) -> Result:
    settings = with_absolute_paths(settings)
    positive = (
        positive_class(card["classes"], settings.positive)
        if settings.positive or card.get("positive") is None
        else card["positive"]
    )
    require(
        positive is not None,
        f"Say which class to outline: --positive {' | '.join(card['classes'])}",
    )
    assert positive is not None
    tiling = _tiling(card, settings)
    entries = read_cohort(source, tiling)
    inputs = cohort_fingerprint(entries)
    with open_run(
        out, "predict", settings, inputs + card["sha256"], _OUTPUTS, options.overwrite
    ) as run:
        if not run.finished:
            with connect(options, run, [entry.path for entry in entries]) as session:
                gpu = needs_torch(card) and wants_gpu(options.device)
                folders = {
                    stage: storage.join(run.work, stage) for stage in ("slides", "tiles", "drawn")
                }
                surveys = complete_parts(
                    Surveyor(tiling, run.work),
                    entries,
                    folders["slides"],
                    session,
                    "Finding tissue",
                )
                found = surveys.notes()
                tasks = slices(found.records, _side_computed_on(card))
                staged = stage_model(card, weights, run)
                scanner = Scanner(staged, settings, positive, "cuda" if gpu else "cpu")
                predictor = TilePredictor(scanner, surveys)
                scans = complete_parts(predictor, tasks, folders["tiles"], session, "Scanning", gpu)
                pieces = {
                    slide: [number for number, _ in same]
                    for slide, same in groupby(enumerate(tasks), lambda task: task[1][0])
                }
                outliner = Outliner(
                    run.work, run.out, card["classes"], positive, settings.threshold
                )
                slides = [
                    (n, entry, record, pieces.get(n, []))
                    for n, (entry, record) in enumerate(zip(entries, found.records, strict=True))
                ]
                finisher = SlideFinisher(predictor, scans, outliner, scales_for(card, settings)[1])
                drawn = complete_parts(
                    finisher, slides, folders["drawn"], session, "Drawing", gpu and settings.cascade
                )
            conclude_scan(run, card["classes"], positive, found, scans, drawn.notes().records)
        return run.report(REPORT_FILE)


def _side_computed_on(card: dict[str, Any]) -> int:
    """An encoder may enlarge its tiles, and a task then holds fewer."""
    encoded = card.get("descriptor", "mclbp") != "mclbp"
    return int(max(card["size"][0], card["encoder_size"] if encoded else 0))


def _tiling(card: dict[str, Any], settings: PredictSettings) -> TileSettings:
    """Tiles that show the field which the model was trained on."""
    side, field = card["size"][0], card["field_um"]
    require(card["size"][1] == side, "Only a model trained on square patches can scan slides.")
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
