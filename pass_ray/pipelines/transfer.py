"""`pass-ray transfer`: how well low-resolution and noisy patches can be classified, and how."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
import safetensors.numpy

from pass_ray.io import storage
from pass_ray.io.feature_files import read_view
from pass_ray.io.manifest import fingerprint, is_stitched, load_manifest
from pass_ray.io.names import TRAIN
from pass_ray.io.parts import Part
from pass_ray.io.patches import field_width
from pass_ray.io.predictions import PREDICTIONS_FILE, prediction_table, write_predictions
from pass_ray.io.run import Result, Run, open_run
from pass_ray.io.tables import write_csv
from pass_ray.messages import counted, require, say
from pass_ray.models.describing import Describer, View
from pass_ray.models.detector import ENCODER, Detector
from pass_ray.models.estimators import EXACT_SVM_ROWS, PCA_RANKS
from pass_ray.models.saved import MODEL_FOLDER, MODEL_OUTPUTS, write_model
from pass_ray.models.splits import class_map, has_groups, positive_class
from pass_ray.models.study import SCORES, Study, has_own_splits, split_for
from pass_ray.pipelines.features import Extraction
from pass_ray.pipelines.pool import complete_parts
from pass_ray.pipelines.runtime import connect
from pass_ray.pipelines.submission import input_path, output_path, with_weights_located
from pass_ray.reports.pages import REPORT_FILE
from pass_ray.reports.transferring import (
    cost_table,
    example_pictures,
    summarise,
    write_transfer_report,
)
from pass_ray.settings import DeviceOptions, TransferSettings

_RESULTS_FILE, _REPEATS_FILE = "results.csv", "repeats.csv"
_OUTPUTS = [_RESULTS_FILE, _REPEATS_FILE, PREDICTIONS_FILE, REPORT_FILE, *MODEL_OUTPUTS]
_CELL = ["hr", "lr", "sigma", "condition", "split"]


def transfer(
    data: storage.PathLike,
    out: storage.PathLike,
    settings: TransferSettings = TransferSettings(),
    options: DeviceOptions = DeviceOptions(),
) -> Result:
    """Score every pair of scales at every σ in all seven conditions, and save the detector."""
    settings, weights = with_weights_located(settings)
    rows = load_manifest(input_path(data))
    if stitched := is_stitched(rows).sum():
        say(f"Left out {counted(stitched, 'stitched patch')}: the study is of real ones.")
    rows = rows[~is_stitched(rows)]
    classes = class_map(rows["label"])[0]
    positive = positive_class(classes, settings.positive)
    _require_learnable(rows.assign(digest=rows["id"]), settings.seed)
    extraction = Extraction(rows, settings, _views(settings))
    field = field_width(rows, extraction.native[0], settings.mpp)
    card = {
        **extraction.card,
        "kind": "detector",
        "classes": classes,
        "positive": positive,
        "field_um": field,
    }
    with open_run(
        output_path(out),
        "transfer",
        settings,
        fingerprint(rows) + weights,
        _OUTPUTS,
        options.overwrite,
    ) as run:
        if not run.finished:
            extraction.stage_encoder(run)
            with connect(options, run, rows["path"]) as session:
                folder = storage.join(run.work, "features")
                described = extraction.run(run, folder, session, options.device)
                rows = described.rows.to_pandas().merge(
                    rows.drop(columns="digest", errors="ignore"), on="id"
                )
                rows["target"] = pd.Index(classes).get_indexer(rows["label"])
                _require_learnable(rows, settings.seed)
                student = _Student(
                    rows, card, extraction.views, settings, folder, extraction.encoder_file, run.out
                )
                studied = complete_parts(
                    student, student.tasks(), storage.join(run.work, "studied"), session, "Studying"
                )
            _conclude(run, student, studied.notes().records, described)
        return run.report(REPORT_FILE)


def _views(settings: TransferSettings) -> list[View]:
    """The finest clean view comes first."""
    lows = {low for _, low in _pairs(settings)}
    sigmas = sorted({0.0, *map(float, settings.sigma)})
    return [
        View(downsample, sigma, denoised)
        for downsample in sorted(settings.downsample)
        for sigma in sigmas
        for denoised in ((False, True) if sigma else (False,))
        if denoised or not sigma or downsample in lows
    ]


def _pairs(settings: TransferSettings) -> list[tuple[int, int]]:
    """(HR, LR). With one scale, the study is of noise alone."""
    return list(combinations(sorted(settings.downsample), 2)) or [(settings.downsample[0],) * 2]


def _require_learnable(rows: pd.DataFrame, seed: int) -> None:
    labelled = rows["label"] != ""
    require(labelled.any(), "No labelled patch can be read.")
    splits = split_for(rows, seed, 0)[labelled]
    sizes = rows["label"][labelled][splits == TRAIN].value_counts()
    require(
        (sizes >= 2).sum() >= 2 and (~splits.isin([TRAIN, ""])).any(),
        "The study needs patches to test on, and two classes with two training patches each "
        f"that differ from those. Training has: {sizes.to_dict()}.",
    )


@dataclass
class _Student:
    """Studies (repeat, LR view) or, given None, fits and saves the detector."""

    rows: pd.DataFrame
    card: dict[str, Any]
    views: Sequence[View]
    settings: TransferSettings
    folder: str
    encoder_file: str | None
    out: str

    def tasks(self) -> list[tuple[int, View] | None]:
        repeats = 1 if has_own_splits(self.rows) else self.settings.repeats
        scales = sorted({low for _, low in _pairs(self.settings)})
        views = [View(low, float(sigma)) for low in scales for sigma in self.settings.sigma]
        return [None, *((repeat, view) for repeat in range(repeats) for view in views)]

    def __call__(self, task: tuple[int, View] | None) -> Part:
        if task is None:
            self._save_detector()
            return Part(
                records=[
                    {
                        "examples": example_pictures(
                            self.rows, self.card, self.views, self.settings.seed
                        )
                    }
                ]
            )
        repeat, low = task
        highs = [View(high) for high, scale in _pairs(self.settings) if scale == low.downsample]
        found = [row for high in highs for row in self._study(repeat).results(high, low)]
        return Part(records=[{"repeat": repeat, **row} for row in found])

    @cached_property
    def _features(self) -> Callable[[View], np.ndarray]:
        @lru_cache(2)
        def load(view: View) -> np.ndarray:
            features = read_view(self.folder, self.views.index(view), len(self.rows))
            return Describer(self.card, {}).for_learning(features)

        return load

    @cached_property
    def _study(self) -> Callable[[int], Study]:
        @lru_cache(1)  # Tasks come repeat by repeat, and share its high-resolution fits.
        def study(repeat: int) -> Study:
            splits = split_for(self.rows, self.settings.seed, repeat)
            return Study(
                self.rows, splits, self._features, len(self.card["classes"]), self.card["positive"]
            )

        return study

    def _save_detector(self) -> None:
        study, views = (
            self._study(0),
            [view for view in self.views if view.denoised or not view.sigma],
        )
        card, tensors = {**self.card, "views": views}, study.detector(views)
        tested = np.concatenate(list(study.tests.values()))
        probabilities = Detector(card, tensors).from_features(
            self._features(views[0])[tested], views[0]
        )
        rows = self.rows.assign(split=split_for(self.rows, self.settings.seed, 0)).iloc[tested]
        write_predictions(
            storage.join(self.out, PREDICTIONS_FILE),
            prediction_table(rows, probabilities, card["classes"]),
        )
        if self.encoder_file:
            encoder = safetensors.numpy.load(storage.read_bytes(self.encoder_file))
            tensors |= {ENCODER + name: value for name, value in encoder.items()}
        write_model(storage.join(self.out, MODEL_FOLDER), card, safetensors.numpy.save(tensors))


def _conclude(run: Run, student: _Student, records: list[dict[str, Any]], described: Part) -> None:
    repeats = pd.DataFrame(records[1:])
    cells = repeats.drop(columns=["repeat", "pca_rank"]).groupby(_CELL, sort=False)
    results = cells.mean()
    if not has_own_splits(student.rows):
        results = results.join(cells[list(SCORES)].std().add_suffix("_sd"))
    results = results.reset_index().sort_values(["hr", "lr", "sigma"], kind="stable")
    write_csv(run.path(_RESULTS_FILE), results)
    write_csv(run.path(_REPEATS_FILE), repeats)
    notes = _notes(student, repeats["pca_rank"].min())
    seconds = np.median([record["seconds"] for record in described.records], axis=0)
    costs = cost_table(results, student.card, dict(zip(student.views, seconds, strict=True)))
    write_transfer_report(run, results, student.card, costs, records[0]["examples"], notes)
    counts = {"patches": len(student.rows), "unlabelled": int((student.rows["target"] < 0).sum())}
    run.finish(counts, described.rejected, "\n".join([*notes, summarise(results)]))


def _notes(student: _Student, rank: int) -> list[str]:
    rows, repeats = student.rows, counted(student.settings.repeats, "random 2:1 split")
    labelled, splits = rows[rows["target"] >= 0], split_for(rows, student.settings.seed, 0)
    if has_own_splits(rows):
        notes = ["DATA's own splits were used. The spread is a bootstrap's standard deviation."]
    elif has_groups(labelled):
        notes = [f"The mean and spread are over {repeats} by group."]
    else:
        notes = [f"The mean and spread are over {repeats} by patch, for want of groups."]
        notes[0] += " A slide may be on both sides, so the scores may flatter."
    if rank < PCA_RANKS[-1]:
        notes.append(f"With so few rows or varying features, PCA's rank was lowered to {rank}.")
    if twins := (splits == "").sum():
        notes.append(f"Dropped {counted(twins, 'training patch')} identical to held-out ones.")
    if (splits[labelled.index] == TRAIN).sum() > EXACT_SVM_ROWS:
        notes.append(f"Past {EXACT_SVM_ROWS:,} training rows, the SVM's kernel is approximated.")
    return notes
