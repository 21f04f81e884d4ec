"""A published model's config, from the Hugging Face hub or a folder, and why a download failed."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

from pass_ray.io import storage
from pass_ray.messages import InputError, require
from pass_ray.models.weight_files import FOLDER, HUB

_NO_ACCESS = (401, 403)
_NOT_FOUND = 404

# These choose code to fetch and run, or say how the publisher ran the model, not what it is.
_RUNTIME_KEYS = ("implementation", "quantization", "dtype", "_name_or_path", "transformers_")


def repository_and_revision(source: str) -> tuple[str, str | None]:
    repository, _, revision = source.removeprefix(HUB).partition("@")
    return repository, revision or None


@contextmanager
def explaining_downloads(name: str, source: str) -> Iterator[None]:
    """Turn a failed download into an InputError with the fix.

    The error's own text is left out, because it can quote the request and so the token.
    """
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # The hub, its HTTP client and each library raise their own kinds.
        page = f"https://huggingface.co/{repository_and_revision(source)[0]}"
        status = _http_status(error)
        if status in _NO_ACCESS and source:
            fix = (
                f"The repository is gated, private or misspelt. Accept its licence at {page}, "
                "and set HF_TOKEN to a token from https://huggingface.co/settings/tokens."
            )
        elif status == _NOT_FOUND and source:
            fix = f"The hub has no such model. Check the name at {page}."
        else:
            fix = (
                f"The download failed ({type(error).__name__}). Without a network, give "
                "--weights a file for this backbone that you have downloaded elsewhere."
            )
        raise InputError(f"Can't get {name} with pretrained weights. {fix}") from None


def _http_status(error: BaseException | None) -> int | None:
    while error is not None:
        if status := getattr(getattr(error, "response", None), "status_code", None):
            return int(status)
        error = error.__cause__
    return None


def published_fields(source: str) -> dict[str, Any]:
    """The fields of a BackboneSpec that the config at `source` gives, or {} if it has no config."""
    config = _read_json(source, "config.json")
    try:
        if "architecture" in config:
            return _timm_fields(config)
        if "model_type" in config:
            return _transformers_fields(config, _read_json(source, "preprocessor_config.json"))
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(f"The config.json of {source} is not valid: {error}") from None
    return {}


def _timm_fields(config: dict[str, Any]) -> dict[str, Any]:
    data = config.get("pretrained_cfg", config)  # Early configs are flat.
    fields: dict[str, Any] = {
        "library": "timm",
        "architecture": str(config["architecture"]),
        "arguments": dict(config.get("model_args") or {}),
    }
    if "mean" in data and "std" in data:
        fields |= {"mean": tuple(data["mean"]), "std": tuple(data["std"])}
    if "input_size" in data:
        _, height, width = data["input_size"]
        fields["input_size"] = (width, height)
    return fields


def _transformers_fields(config: dict[str, Any], processor: dict[str, Any]) -> dict[str, Any]:
    fields: dict[str, Any] = {
        "library": "transformers",
        "architecture": str(config["model_type"]),
        "arguments": without_runtime_keys(config),
    }
    if processor.get("do_normalize") is False:
        fields |= {"mean": (0, 0, 0), "std": (1, 1, 1)}
    elif "image_mean" in processor and "image_std" in processor:
        fields |= {"mean": tuple(processor["image_mean"]), "std": tuple(processor["image_std"])}
    size = processor.get("crop_size") or processor.get("size") or config.get("image_size")
    if isinstance(size, dict):
        size = size.get("height") or size.get("shortest_edge")
    if isinstance(size, int):
        fields["input_size"] = (size, size)
    return fields


def without_runtime_keys(config: dict[str, Any]) -> dict[str, Any]:
    """A transformers config that describes the architecture alone."""
    return {
        key: without_runtime_keys(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if key not in ("id2label", "label2id") and not any(word in key for word in _RUNTIME_KEYS)
    }


def _read_json(source: str, file: str) -> dict[str, Any]:
    """{} if there is no such file."""
    if source.startswith(FOLDER):
        path = storage.join(source.removeprefix(FOLDER), file)
        content = storage.read_bytes(path) if storage.exists(path) else b"{}"
    else:
        content = _download(source, file) or b"{}"
    try:
        found = json.loads(content)
    except ValueError:
        found = None
    require(isinstance(found, dict), f"The {file} of {source} is not a JSON object.")
    return found


def _download(source: str, file: str) -> bytes | None:
    repository, revision = repository_and_revision(source)
    with explaining_downloads(repository, source):
        try:
            path = huggingface_hub.hf_hub_download(repository, file, revision=revision)
        except LocalEntryNotFoundError:  # The hub was not reached, so the file may well exist.
            raise
        except EntryNotFoundError:
            return None
    return Path(path).read_bytes()
