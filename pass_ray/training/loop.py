"""One worker's part in a fine-tuning: train, keep the best epoch, save it, and score the saved."""

import math
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import safetensors.torch
import torch
from torch import distributed

from pass_ray.data.predictions import prediction_table, write_predictions
from pass_ray.evaluation.held_out import HeldOutScores
from pass_ray.evaluation.operating_point import OperatingPoint
from pass_ray.io import storage
from pass_ray.io.cache import local_copy
from pass_ray.io.names import VALIDATION
from pass_ray.models.backbone import Network, build
from pass_ray.models.model_config import CnnConfig
from pass_ray.models.model_files import read_model, write_model
from pass_ray.runs.record import write_json
from pass_ray.training.classifier import CnnModel, saved_network
from pass_ray.training.history import best_epoch, validation_scores
from pass_ray.training.loader import TrainingBatches, prefetched
from pass_ray.training.recipes import RECIPES
from pass_ray.training.trainer import Trainer
from pass_ray.training.trial import Outcome, TrialSpec

_ROWS_AT_ONCE = 64
_REQUESTS_AT_ONCE = 32  # Each waits for object storage, and needs no CPU.
# In a batch for inference: what stays in a CPU's cache, and what fills a GPU.
_PIXELS_ON_A_CPU = 1 << 18
_PIXELS_ON_A_GPU = 1 << 24


def train_loop(
    trial: TrialSpec, device: torch.device, threads: int = 1, compile_model: bool = False
) -> Iterator[dict[str, float]]:
    """Yield each epoch's scores, from the trial's checkpoint on. The trial then has an outcome.

    Every worker of a process group must run this in step.
    """
    started = time.monotonic()
    settings = trial.settings
    files = trial.files
    recipe = RECIPES[settings.recipe]
    trainer = _start(trial, device, compile_model)
    read = trial.patches.reader()
    batches = TrainingBatches(
        trial.rows.train, trial.rows.added, read, recipe, settings, trial.steps
    )
    point = OperatingPoint.undoing(batches.class_frequencies(len(trial.config.classes)))
    model = CnnModel(_forward(trainer.network), replace(trial.config, operating_point=point))
    validation = trial.rows.held_out[trial.rows.held_out["split"] == VALIDATION]
    readers = threads if device.type == "cuda" else 1
    if trial.patches.is_streamed:
        readers = _REQUESTS_AT_ONCE
    for_all = partial(_on_all_workers, read=read, readers=readers, trainer=trainer)
    best_logits = None
    while len(trainer.history) < (trial.choices.epoch if trial.choices else settings.epochs):
        epoch_started = time.monotonic()
        loss = trainer.train_epoch(batches, readers)
        logits = for_all(model.logits, validation)
        trial.require_out()
        if not (math.isfinite(loss) and np.isfinite(logits).all()):
            if trainer.rank == 0:
                _record_divergence(trial, trainer.history)
            return
        scores = validation_scores(validation["target"].to_numpy(), point(logits))
        trainer.record({"train_loss": loss, **scores, "seconds": time.monotonic() - epoch_started})
        best = trainer.history[best_epoch(trainer.history) - 1]
        if best is trainer.history[-1]:
            best_logits = logits
        if trainer.rank == 0:
            if len(trainer.history) < settings.epochs:
                storage.write_bytes(files.checkpoint, trainer.checkpoint())
            write_json(files.history, trainer.history)
        best_score = {"best_balanced_accuracy": best["balanced_accuracy"]} if scores else {}
        yield {**trainer.history[-1], **best_score}

    if best_logits is None:  # The best epoch came before this process resumed.
        trainer.network.load_state_dict(trainer.best)
        best_logits = for_all(model.logits, validation)
    config = _calibrated(trial, model.config, validation, best_logits)
    with tempfile.TemporaryDirectory() as scratch:
        # Other workers reload a copy of their own, since shared storage may show a new file late.
        folder = files.model if trainer.rank == 0 else scratch
        trial.require_out()
        write_model(folder, config, safetensors.torch.save(trainer.best))
        saved = read_model(folder)
    assert isinstance(saved.config, CnnConfig)
    reloaded = CnnModel(
        _forward(saved_network(saved.config, saved.weights).network.to(device)), saved.config
    )
    probabilities = for_all(reloaded.predict, trial.rows.held_out)
    if trainer.rank == 0:
        trial.require_out()
        write_json(files.history, trainer.history)
        table = prediction_table(trial.rows.held_out, probabilities, config.classes)
        write_predictions(files.predictions, table)
        outcome = Outcome(
            "finished",
            seconds=time.monotonic() - started,
            best_epoch=best_epoch(trainer.history),
            operating_point=config.operating_point,
        )
        files.end(outcome)


def _start(trial: TrialSpec, device: torch.device, compile_model: bool) -> Trainer:
    settings = trial.settings
    torch.manual_seed(settings.seed)
    network = build(trial.config.backbone, len(trial.config.classes), trial.config.size)
    if settings.weights != "random":  # Random weights follow the seed.
        network.load_state_dict(safetensors.torch.load_file(local_copy(trial.first_weights)))
    trainer = Trainer(network, RECIPES[settings.recipe], settings, device, compile_model)
    if storage.exists(trial.files.checkpoint):
        trainer.restore(storage.read_bytes(trial.files.checkpoint))
    return trainer


def _forward(network: Network) -> Callable[[np.ndarray], np.ndarray]:
    """In torch and float32. The engine's conversion would not pay for one use of the weights."""

    def forward(images: np.ndarray) -> np.ndarray:
        pixels = _PIXELS_ON_A_GPU if network.mean.is_cuda else _PIXELS_ON_A_CPU
        batches = np.array_split(images, min(len(images), -(-images[..., 0].size // pixels)))
        return np.concatenate([network.outputs(batch.copy()).cpu().numpy() for batch in batches])

    return forward


def _record_divergence(trial: TrialSpec, history: list[dict[str, float]]) -> None:
    epoch = len(history) + 1
    write_json(trial.files.history, [*history, {"epoch": epoch, "train_loss": None}])
    error = f"The loss turned NaN in epoch {epoch}, so no model was saved. Lower --learning-rate."
    trial.files.end(Outcome("failed", error=error))


def _calibrated(
    trial: TrialSpec, config: CnnConfig, validation: pd.DataFrame, logits: np.ndarray
) -> CnnConfig:
    """`config` with the operating point that the validation rows, or else the folds, chose."""
    if trial.choices:
        point = trial.choices.operating_point or config.operating_point
        return replace(config, operating_point=point, held_out=trial.choices.held_out)
    targets = validation["target"].to_numpy()
    groups = validation["group"].to_numpy()
    point = config.operating_point.refined(logits, targets, groups)
    held_out = HeldOutScores.of(targets, groups, point(logits))
    return replace(config, operating_point=point, held_out=held_out)


def _on_all_workers(
    function: Callable[[Sequence[np.ndarray]], np.ndarray],
    rows: pd.DataFrame,
    read: Callable[[int], np.ndarray],
    readers: int,
    trainer: Trainer,
) -> np.ndarray:
    """`function` of every row's pixels. Each worker computes some, and gets all."""
    mine = np.array_split(rows["index"].to_numpy(), trainer.workers)[trainer.rank]
    chunks = np.array_split(mine, len(mine) // _ROWS_AT_ONCE + 1)
    images = prefetched(lambda indices: [read(index) for index in indices], chunks, readers)
    results: list[Any] = [np.concatenate(list(map(function, images)))] * trainer.workers
    if trainer.workers > 1:
        distributed.all_gather_object(results, results[trainer.rank])
    return np.concatenate(results)
