"""The files of the user's that a network is built from. They count among a job's inputs."""

import os
from collections.abc import Iterable

from pass_ray.io import storage
from pass_ray.runs.fingerprints import digest

HUB, FOLDER = "hf-hub:", "local-dir:"
_MODEL_SUFFIXES = (".json", ".safetensors", ".bin", ".pth", ".pt")


def network_files(names: Iterable[str | None], weights: str) -> list[str]:
    """The weights file, if one is named, and each `local-dir:` model's configs and weights."""
    files = [] if weights in ("pretrained", "random") else [storage.absolute(weights)]
    for name in names:
        if name and name.startswith(FOLDER):
            folder = storage.absolute(name.removeprefix(FOLDER))
            found = sorted(os.listdir(folder)) if os.path.isdir(folder) else []
            files += [
                storage.join(folder, file) for file in found if file.endswith(_MODEL_SUFFIXES)
            ]
    return files


def network_stamp(names: Iterable[str | None], weights: str) -> str:
    """Changes when one of `network_files` does, or the config.json beside the weights file."""
    named = network_files((), weights)
    others = network_files(names, "random")
    configs = [storage.join(storage.parent(path), "config.json") for path in named]
    others += filter(storage.exists, configs)
    stamps = [*storage.stamps(named), *([digest(*storage.stamps(others))] if others else [])]
    return "".join(f" {stamp}" for stamp in stamps)
