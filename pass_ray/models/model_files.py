"""A saved model: model.json and weights.safetensors. Nothing in it is pickled."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from pass_ray.io import storage
from pass_ray.messages import InputError, require
from pass_ray.runs.run_folder import read_json, write_json

MODEL_FORMAT_VERSION = 1
MODEL_FOLDER, CARD_FILE, WEIGHTS_FILE = "model", "model.json", "weights.safetensors"
MODEL_OUTPUTS = [f"{MODEL_FOLDER}/{CARD_FILE}", f"{MODEL_FOLDER}/{WEIGHTS_FILE}"]


def write_model(folder: str, card: Mapping[str, Any], weights: bytes) -> None:
    card = {**card, "format_version": MODEL_FORMAT_VERSION}
    storage.write_bytes(storage.join(folder, WEIGHTS_FILE), weights)
    write_json(storage.join(folder, CARD_FILE), {**card, "sha256": _digest(card, weights)})


def read_model(folder: str) -> tuple[dict[str, Any], bytes]:
    """The card and weights in `folder`, or in its model/, checked against their digest."""
    if storage.exists(storage.join(folder, MODEL_FOLDER, CARD_FILE)):
        folder = storage.join(folder, MODEL_FOLDER)
    path = storage.join(folder, CARD_FILE)
    require(
        storage.exists(path), f"{folder} holds no model. Give the OUT of train, sweep or transfer."
    )
    damaged = f"The model in {folder} is damaged or was edited. Copy it again from its run."
    try:
        card = read_json(path)
        newer = card["format_version"] > MODEL_FORMAT_VERSION
        weights = b"" if newer else storage.read_bytes(storage.join(folder, WEIGHTS_FILE))
    except (ValueError, KeyError, TypeError, FileNotFoundError):
        raise InputError(damaged) from None
    require(not newer, f"A newer pass-ray saved the model in {folder}. Upgrade pass-ray to use it.")
    require(card.get("sha256") == _digest(card, weights), damaged)
    return card, weights


def _digest(card: Mapping[str, Any], weights: bytes) -> str:
    described = json.dumps({key: card[key] for key in card if key != "sha256"}, sort_keys=True)
    return hashlib.sha256(described.encode() + weights).hexdigest()
