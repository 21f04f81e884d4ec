"""From the name of a backbone to its BackboneSpec."""

import re
from collections.abc import Sequence
from difflib import get_close_matches
from typing import Any

import timm

from pass_ray.io import storage
from pass_ray.messages import InputError, require, require_extra
from pass_ray.models.backbone_spec import BackboneSpec
from pass_ray.models.hub import published_fields
from pass_ray.models.presets import PRESETS, find_preset
from pass_ray.models.weight_files import FOLDER, HUB

_CLASSIC_WEIGHTS = {"resnet50": "resnet50.tv_in1k"}  # The paper's, not timm's later default.
_REPOSITORY = re.compile(r"\w[\w.-]*/[\w.-]+(@.+)?")
Fields = dict[str, Any]


def resolve_backbone(
    name: str,
    weights: str = "pretrained",
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
) -> BackboneSpec:
    """Describe the network that `name` means. This may download a config, but never weights.

    Args:
        name: A preset such as "uni"; a timm architecture, with or without a tag; or
            "hf-hub:OWNER/REPOSITORY" or "local-dir:FOLDER", of a timm or transformers model.
            "hf-hub:" may be left out.
        weights: "pretrained", "random", or the path of a weights file.
        mean: Of red, green and blue, from 0 to 1. It overrides any other source.
        std: Likewise. Give both or neither.

    Raises:
        InputError: If the name is unknown, its config can't be read, or nothing says which mean
            and std the weights expect. A bare architecture does not say that of a file.
    """
    require((mean is None) == (std is None), "Give both --mean and --std, or neither.")
    beside = None
    if weights not in ("pretrained", "random"):
        path = storage.absolute(weights)
        require(
            storage.info(path).is_file,
            f"Can't get {name} with {weights} weights: there is no such file.",
        )
        beside = FOLDER + path.rpartition("/")[0]
    source = _as_source(name)
    if preset := find_preset(source or name):
        fields = _preset_fields(preset, beside)
    elif source:
        fields = _source_fields(source, beside)
    else:
        fields = _timm_fields(name, must_have_weights=weights == "pretrained")
        if beside and "." not in name:
            fields = _for_a_file(fields, beside, statistics_given=mean is not None)
    if mean is not None:
        fields |= {"mean": mean, "std": std}
    require(
        "mean" in fields,
        f"Nothing says which mean and std these weights for {name} expect, and a wrong guess "
        "spoils the model. Give --mean R G B --std R G B, put their config.json beside them, or "
        "name the preset or timm tag that they belong to, such as uni or resnet50.tv_in1k.",
    )
    if fields["library"] == "transformers":
        require_extra("transformers", "transformers")
    return BackboneSpec(name=name, **fields)


def format1_spec(
    name: str, mean: Sequence[float] | None = None, std: Sequence[float] | None = None
) -> BackboneSpec:
    """The network of a model stored in format 1, which holds only a timm name. Needs no network.

    `mean` and `std` are those stored with the model. Without them, timm's for the name are used.
    """
    fields = _timm_fields(name, must_have_weights=False)
    if mean is not None:
        fields |= {"mean": mean, "std": std}
    return BackboneSpec(name=name, **fields)


def _as_source(name: str) -> str | None:
    if name.startswith(FOLDER):
        return FOLDER + storage.absolute(name.removeprefix(FOLDER))
    repository = re.sub(r"^hf[-_]hub:", "", name)
    if _REPOSITORY.fullmatch(repository):
        return HUB + repository
    require(
        ":" not in name and "/" not in name,
        f"{name!r} names no model. Write hf-hub:OWNER/REPOSITORY or local-dir:FOLDER.",
    )
    return None


def _preset_fields(preset: Fields, beside: str | None) -> Fields:
    if "architecture" in preset:
        return {"library": "timm", **preset}
    published = _source_fields(preset["source"], beside)
    arguments = published["arguments"] | preset.get("arguments", {})
    return {**published, **preset, "arguments": arguments}


def _source_fields(source: str, beside: str | None) -> Fields:
    """A config beside the weights file spares a visit to the hub."""
    offline = published_fields(beside) if beside and source.startswith(HUB) else {}
    fields = offline or published_fields(source)
    require(fields, f"{source} has no config.json of a timm or transformers model.")
    require(
        fields["library"] != "timm" or timm.is_model(fields["architecture"]),
        f"{source} needs {fields['architecture']}, which this version of timm lacks.",
    )
    return {**fields, "source": source}


def _timm_fields(name: str, must_have_weights: bool) -> Fields:
    """What timm lists for a name, with the tag spelt out because timm's default can change."""
    full_name = timm.models.get_deprecated_models().get(name) or _CLASSIC_WEIGHTS.get(name, name)
    if ":" in name or not timm.is_model(full_name):
        raise _unknown(name, [*PRESETS, *timm.list_models()])
    architecture = full_name.partition(".")[0]
    try:
        config = timm.get_pretrained_cfg(full_name) or timm.models.PretrainedCfg()
    except RuntimeError:
        raise _unknown(name, timm.list_models(f"{architecture}.*", include_tags=True)) from None
    require(
        config.has_weights or not must_have_weights,
        f"timm has no pretrained weights for {name}. Give --weights random, or a file.",
    )
    _, height, width = config.input_size
    return {
        "library": "timm",
        "architecture": f"{architecture}.{config.tag}" if config.tag else architecture,
        "mean": config.mean,
        "std": config.std,
        "input_size": (width, height),
    }


def _for_a_file(listed: Fields, beside: str, statistics_given: bool) -> Fields:
    """timm's mean and std belong to its own weights, so a file has only those of its config."""
    fields = {key: value for key, value in listed.items() if key not in ("mean", "std")}
    published = published_fields(beside)
    architecture = listed["architecture"].partition(".")[0]
    if published.get("architecture", "").partition(".")[0] == architecture:
        return fields | published
    require(
        statistics_given or not published,
        f"The config.json beside the weights is for {published.get('architecture')}, not "
        f"{architecture}. Name the model as {beside}, or give --mean and --std.",
    )
    return fields


def _unknown(name: str, known: list[str]) -> InputError:
    nearest = get_close_matches(name.lower(), known, n=1, cutoff=0.5)
    hint = f"Did you mean {nearest[0]}?" if nearest else "Try efficientnet_b0 or resnet50."
    return InputError(f"There is no preset, and timm has no model, named {name!r}. {hint}")
