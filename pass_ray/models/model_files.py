"""A saved model: model.json and weights.safetensors. Nothing in it is pickled."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict
from typing import Annotated, Any, NamedTuple

from pass_ray.io import storage
from pass_ray.messages import InputError, require, require_extra
from pass_ray.models.format1 import migrate
from pass_ray.models.model_config import AnyConfig
from pass_ray.runs.record import read_json

MODEL_FORMAT_VERSION = 2
MODEL_FOLDER = "model"
CONFIG_FILE = "model.json"
WEIGHTS_FILE = "weights.safetensors"
MODEL_OUTPUTS = [f"{MODEL_FOLDER}/{CONFIG_FILE}", f"{MODEL_FOLDER}/{WEIGHTS_FILE}"]


class SavedModel(NamedTuple):
    config: AnyConfig
    weights: bytes
    """A safetensors file."""
    sha256: str


def write_model(folder: str, config: AnyConfig, weights: bytes) -> None:
    """Write the two files in `folder`, model.json last."""
    fields = {"format_version": MODEL_FORMAT_VERSION, **asdict(config)}
    fields["sha256"] = _digest(fields, weights)
    # A line for each field, since some hold thousands of numbers.
    lines = (f"  {json.dumps(name)}: {json.dumps(value)}" for name, value in fields.items())
    storage.write_bytes(storage.join(folder, WEIGHTS_FILE), weights)
    text = "{\n" + ",\n".join(lines) + "\n}\n"
    storage.write_bytes(storage.join(folder, CONFIG_FILE), text.encode())


def read_model(folder: str) -> SavedModel:
    """The model in `folder` or in its model/, of any format so far.

    Raises:
        InputError: If there is none, if it is damaged, edited or of a newer format, or if it
            needs torch and that is missing.
    """
    if storage.exists(storage.join(folder, MODEL_FOLDER, CONFIG_FILE)):
        folder = storage.join(folder, MODEL_FOLDER)
    path = storage.join(folder, CONFIG_FILE)
    require(storage.exists(path), f"{folder} holds no model. Give the OUT of a job that saves one.")
    damaged = f"The model in {folder} is damaged or was edited. Copy it again from its run."
    try:
        fields = read_json(path)
        newer = fields["format_version"] > MODEL_FORMAT_VERSION
        weights = b"" if newer else storage.read_bytes(storage.join(folder, WEIGHTS_FILE))
    except (ValueError, KeyError, TypeError, FileNotFoundError):
        raise InputError(damaged) from None
    require(not newer, f"A newer pass-ray saved the model in {folder}. Upgrade pass-ray to use it.")
    require(fields.get("sha256") == _digest(fields, weights), damaged)
    config = migrate(fields) if fields["format_version"] == 1 else _parse(fields, damaged)
    if config.needs_torch:
        require_extra("train", "torch", "timm")
    return SavedModel(config, weights, fields["sha256"])


def _parse(fields: Mapping[str, Any], damaged: str) -> AnyConfig:
    from pydantic import Field, TypeAdapter, ValidationError

    adapter: TypeAdapter[AnyConfig] = TypeAdapter(Annotated[AnyConfig, Field(discriminator="kind")])
    try:
        return adapter.validate_python(fields)
    except ValidationError:
        raise InputError(damaged) from None


def _digest(fields: Mapping[str, Any], weights: bytes) -> str:
    described = json.dumps({key: fields[key] for key in fields if key != "sha256"}, sort_keys=True)
    digest = hashlib.sha256(described.encode())
    digest.update(weights)
    return digest.hexdigest()
