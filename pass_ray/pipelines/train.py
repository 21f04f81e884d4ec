"""`pass-ray train`: from labelled patches to a saved model and its test figures."""

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TypeVar

import pandas as pd

from pass_ray.data.predictions import PREDICTIONS_FILE
from pass_ray.evaluation.metrics import METRICS_FILE, evaluate_splits
from pass_ray.io import storage
from pass_ray.messages import require_extra, say
from pass_ray.models.model_files import MODEL_OUTPUTS
from pass_ray.pipelines.train_prepare import Preparation
from pass_ray.reports.html import REPORT_FILE
from pass_ray.reports.progress import progress
from pass_ray.runs.fingerprints import Inputs
from pass_ray.runs.record import write_json
from pass_ray.runs.run_folder import Result, Run
from pass_ray.runs.run_rules import open_run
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
from pass_ray.runtime.resources import place, refuse_early
from pass_ray.runtime.session import connect
from pass_ray.settings.train import LearningSettings, TrainOptions, TrainSettings
from pass_ray.training.train_report import summarise, write_training_report
from pass_ray.training.training_data import TrainingData, load_corpus
from pass_ray.training.trial import HISTORY_FILE, Lesson

Sources = Data | Sequence[Data]
Settings = TypeVar("Settings", bound=LearningSettings)


@restoring_process()
def train(
    data: Sources,
    out: storage.PathLike,
    settings: TrainSettings = TrainSettings(),
    options: TrainOptions = TrainOptions(),
) -> Result:
    """Fine-tune on one DATA or several, and score the best epoch on every held-out split."""
    corpus, settings, inputs = read_inputs(data, settings)
    preparation = Preparation(corpus, [settings])
    outputs = [*MODEL_OUTPUTS, METRICS_FILE, PREDICTIONS_FILE, HISTORY_FILE, REPORT_FILE]
    with open_run(output_path(out), "train", settings, inputs, outputs, options.overwrite) as run:
        if not run.finished:
            from pass_ray.models.pretrained import stage_weights
            from pass_ray.pipelines.train_ray import fit

            weights = stage_weights(
                settings.backbone, len(corpus.classes), corpus.size, settings.weights, run.work
            )
            with connect(options, run, corpus.originals["path"]) as session:
                refuse_early(options, settings.batch_size, corpus.size)
                preparation.decode(run, session)
                placement = place(options, settings.batch_size, corpus.size)
                lesson = preparation.lesson(
                    settings, weights, storage.join(run.work, "train"), run.staging
                )
                if not lesson.outcome():
                    say(f"Training on {len(lesson.train):,} rows, by {placement}.")
                    with _showing_epochs(lesson):
                        fit(lesson, placement, options.compile)
            _conclude(run, lesson, corpus, preparation)
        return run.report(REPORT_FILE)


def read_inputs(data: Sources, settings: Settings) -> tuple[TrainingData, Settings, Inputs]:
    """The corpus, the settings with any weights file made absolute, and a fingerprint of both."""
    require_extra("train", "torch", "timm", "tensorboardX")
    sources = [data] if isinstance(data, (str, os.PathLike, pd.DataFrame)) else data
    located = [input_data(source) for source in sources]
    corpus = load_corpus(located, settings)
    settings = with_files_located(settings)
    named = [*paths_of(*located), weights_file(settings)]
    return corpus, settings, Inputs(named, corpus.rows, weights_stamp(settings))


@contextmanager
def _showing_epochs(lesson: Lesson) -> Iterator[None]:
    ended = threading.Event()

    def follow() -> None:
        with progress("Training", lesson.settings.epochs) as advance:
            shown = 0
            while not ended.wait(1):
                with suppress(OSError):
                    for _ in lesson.history()[shown:]:
                        shown += 1
                        advance()

    follower = threading.Thread(target=follow, daemon=True)
    follower.start()
    try:
        yield
    finally:
        ended.set()
        follower.join()


def _conclude(run: Run, lesson: Lesson, corpus: TrainingData, preparation: Preparation) -> None:
    outcome = lesson.outcome()
    assert outcome
    if outcome["status"] == "failed":
        run.fail(outcome["error"], HISTORY_FILE)
    probabilities = lesson.probabilities()
    metrics = evaluate_splits(lesson.held_out, probabilities, corpus.classes, corpus.ordered)
    write_json(run.path(METRICS_FILE), metrics)
    write_training_report(run, lesson, metrics, probabilities, preparation.notes)
    counts = {
        "train": len(lesson.train),
        "extra": int(lesson.train["extra"].sum()),
        **preparation.counts,
    }
    counts |= {split: scores["rows"] for split, scores in metrics.items()}
    run.finish(counts, preparation.rejected, summarise(lesson, metrics))
