"""Carry out a lesson on one worker: train, keep the best epoch, predict, and save."""

import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import safetensors.torch
import torch
from torch import distributed

from pass_ray.data.predictions import PREDICTIONS_FILE, prediction_table, write_predictions
from pass_ray.evaluation.metrics import Scorer
from pass_ray.io import storage
from pass_ray.io.cache import local_copy
from pass_ray.io.names import VALIDATION
from pass_ray.models.backbone import build
from pass_ray.models.model_files import MODEL_FOLDER, write_model
from pass_ray.runs.record import write_json
from pass_ray.training.classifier import CnnModel
from pass_ray.training.loader import TrainingBatches, prefetched
from pass_ray.training.recipes import RECIPES
from pass_ray.training.trainer import Trainer
from pass_ray.training.trial import HISTORY_FILE, Lesson


def teach(
    lesson: Lesson,
    device: torch.device,
    threads: int,
    compile_model: bool,
    report: Callable[[dict[str, float]], None],
) -> None:
    """Go on from the lesson's checkpoint, if it has one. `report` gets each epoch's scores."""
    started, settings = time.monotonic(), lesson.settings
    recipe, read = RECIPES[settings.recipe], lesson.bank.reader()
    torch.manual_seed(settings.seed)
    network = build(settings.backbone, len(lesson.card["classes"]), lesson.bank.size)
    if settings.weights != "random":  # Random weights follow the seed.
        network.load_state_dict(safetensors.torch.load_file(local_copy(lesson.first_weights)))
    learner = Trainer(network, recipe, settings, device, compile_model)
    if storage.exists(lesson.checkpoint):
        learner.restore(storage.read_bytes(lesson.checkpoint))
    card = {
        **lesson.card,
        **network.normalisation,
        "flip_averaging": recipe.flip_averaging,
        "stain_normalisation": recipe.stain_normalisation,
    }
    model, batches = CnnModel(network, card), TrainingBatches(lesson.train, read, recipe, settings)

    def predict(rows: pd.DataFrame) -> np.ndarray:
        share = np.array_split(rows["slot"].to_numpy(), learner.workers)[learner.rank]
        chunks = np.array_split(share, len(share) // 128 + 1)
        images = prefetched(lambda slots: [read(slot).copy() for slot in slots], chunks, 1)
        return np.concatenate(_from_every_worker(np.concatenate(list(map(model.predict, images)))))

    validation = lesson.held_out[lesson.held_out["split"] == VALIDATION]
    targets = validation["target"].to_numpy()
    while len(learner.history) < settings.epochs:
        epoch_started = time.monotonic()
        loss = learner.train_epoch(batches, threads if device.type == "cuda" else 1)
        probabilities = predict(validation)
        lesson.require_out()
        if not (math.isfinite(loss) and np.isfinite(probabilities).all()):
            if learner.rank == 0:
                failed = {"epoch": len(learner.history) + 1, "train_loss": None}
                write_json(storage.join(lesson.out, HISTORY_FILE), [*learner.history, failed])
                error = f"The loss turned NaN in epoch {len(learner.history) + 1}"
                lesson.end(
                    "failed", error=f"{error}, so no model was saved. Lower --learning-rate."
                )
            return
        scores = Scorer(targets, probabilities)()
        surprise = -np.log(probabilities[np.arange(len(targets)), targets].clip(1e-12))
        learner.record(
            {
                "train_loss": loss,
                "validation_loss": float(surprise.mean()),
                "accuracy": float(scores["accuracy"]),
                "balanced_accuracy": float(scores["balanced_accuracy"]),
                "weighted_f1": float(scores["weighted_f1"]),
                "seconds": time.monotonic() - epoch_started,
            }
        )
        if learner.rank == 0:
            storage.write_bytes(lesson.checkpoint, learner.checkpoint())
            write_json(storage.join(lesson.out, HISTORY_FILE), learner.history)
        best = max(epoch["weighted_f1"] for epoch in learner.history)
        report({**learner.history[-1], "best_weighted_f1": best})

    network.load_state_dict(learner.best)
    table = prediction_table(lesson.held_out, predict(lesson.held_out), model.classes)
    if learner.rank == 0:
        write_json(storage.join(lesson.out, HISTORY_FILE), learner.history)
        write_predictions(storage.join(lesson.out, PREDICTIONS_FILE), table)
        write_model(
            storage.join(lesson.out, MODEL_FOLDER), card, safetensors.torch.save(learner.best)
        )
        lesson.end("finished", seconds=time.monotonic() - started)


def _from_every_worker(mine: np.ndarray) -> list[np.ndarray]:
    if not distributed.is_initialized():
        return [mine]
    shares: list[Any] = [None] * distributed.get_world_size()
    distributed.all_gather_object(shares, mine)
    return shares
