"""The frozen recipe's trial: fit a head on features, save it, and score the saved model."""

import time
from dataclasses import replace

import numpy as np
import pandas as pd

from pass_ray.data.patches import read_patch
from pass_ray.data.predictions import prediction_table, write_predictions
from pass_ray.evaluation.held_out import HeldOutScores
from pass_ray.evaluation.splits import split_units
from pass_ray.io.images import UnreadableError
from pass_ray.io.names import VALIDATION
from pass_ray.io.rows import capped, row_batches
from pass_ray.kernels.seeds import generator
from pass_ray.messages import InputError
from pass_ray.models.extractors import FeatureExtractor
from pass_ray.models.model_config import FrozenConfig
from pass_ray.models.model_files import read_model, write_model
from pass_ray.training.added_rows import AddedPatches
from pass_ray.training.frozen_head import fit_head, tune_head
from pass_ray.training.frozen_model import FULL_SIZE, FrozenModel, frozen_weights
from pass_ray.training.history import validation_scores
from pass_ray.training.trial import FrozenTrialSpec, Outcome

MOST_FITTED_ROWS = 50_000  # A linear head gains little from more, and these fit in 2 GB.
_MIXING = ("cutmix", "mixup", "cutout")


def fit_frozen(trial: FrozenTrialSpec, device: str = "cpu") -> dict[str, float]:
    """Give the trial its model, predictions and outcome, and return its scores on validation.

    The penalty and the operating point come from inner folds of the original rows alone, since an
    added row mixes patients.

    Raises:
        InputError: If the method needs pixels that can't be read.
    """
    started = time.monotonic()
    settings = trial.settings
    classes = len(trial.config.classes)
    encoder = trial.features.encoder_tensors()
    extractor = FeatureExtractor(trial.config.descriptor, encoder, device, settings.precision)
    train = trial.rows.train
    rng = generator(settings.seed, "fitted rows")
    train = train[capped(train["label"], MOST_FITTED_ROWS // classes, rng)]
    targets = train["target"].to_numpy()
    features = extractor.for_learning(trial.features.read(FULL_SIZE, train))
    tuning = tune_head(features, targets, split_units(train), classes)
    memberships = np.eye(classes, dtype=np.float32)[targets]
    if len(trial.rows.added):
        more_features, more_memberships = _embed_added(trial, extractor)
        features = np.concatenate([features, more_features])
        memberships = np.concatenate([memberships, more_memberships])
    head = fit_head(features, memberships, tuning.inverse_penalty)

    held = (targets[tuning.held], train["group"].to_numpy()[tuning.held])
    point = trial.config.operating_point.refined(tuning.logits, *held)
    held_out = HeldOutScores.of(*held, point(tuning.logits)) if len(tuning.held) else None
    config = replace(trial.config, operating_point=point, held_out=held_out)
    trial.require_out()
    write_model(trial.files.model, config, frozen_weights(head, encoder))

    saved = read_model(trial.files.model)
    assert isinstance(saved.config, FrozenConfig)
    model = FrozenModel.from_saved(saved.config, saved.weights)
    probabilities = [
        model.from_features(trial.features.read(FULL_SIZE, rows))
        for rows in row_batches(trial.rows.held_out, MOST_FITTED_ROWS)
    ]
    stacked = np.concatenate([np.empty((0, classes), np.float32), *probabilities])
    table = prediction_table(trial.rows.held_out, stacked, config.classes)
    write_predictions(trial.files.predictions, table)
    trial.files.end(Outcome("finished", seconds=time.monotonic() - started))
    chosen = (trial.rows.held_out["split"] == VALIDATION).to_numpy()
    return validation_scores(trial.rows.held_out["target"].to_numpy()[chosen], stacked[chosen])


def _embed_added(
    trial: FrozenTrialSpec, extractor: FeatureExtractor
) -> tuple[np.ndarray, np.ndarray]:
    """The added rows' features, and how much each belongs to each class."""
    settings = trial.settings
    added = trial.rows.added
    classes = len(trial.config.classes)
    patches = AddedPatches(
        added,
        trial.rows.train,
        lambda index: _read(trial.sources.loc[index], trial.config),
        settings.seed,
        fresh=True,
    )
    order = generator(settings.seed, "order").permutation(len(added))
    features = []
    memberships = []
    for step, batch in enumerate(np.array_split(order, -(-len(order) // settings.batch_size))):
        images = np.stack([patches(position) for position in batch])
        targets = added["target"].to_numpy(np.int64)[batch]
        membership = np.eye(classes, dtype=np.float32)[targets]
        if settings.method in _MIXING:
            from pass_ray.training.mixing import mix_pixels

            rng = generator(settings.seed, "mixing", step)
            images, membership = mix_pixels(images, targets, settings.method, classes, rng)
        features.append(extractor.for_learning(extractor.encode(list(images), FULL_SIZE)))
        memberships.append(membership)
    return np.concatenate(features), np.concatenate(memberships)


def _read(row: pd.Series, config: FrozenConfig) -> np.ndarray:
    try:
        return read_patch(row, config.size)
    except UnreadableError as error:
        raise InputError(
            f"This --method needs the pixels as well as their features, but {row['path']}: {error}"
        ) from None
