"""model.json of format 1, as today's config. Such a model predicts as it always did."""

from collections.abc import Mapping
from typing import Any

from pass_ray.data.feature_store import View
from pass_ray.evaluation.classes import means_disease
from pass_ray.evaluation.operating_point import OperatingPoint
from pass_ray.messages import require_extra
from pass_ray.models.backbone_spec import BackboneSpec
from pass_ray.models.descriptors import Descriptor, EncoderDescriptor, MclbpDescriptor
from pass_ray.models.model_config import AnyConfig, CnnConfig, DetectorConfig


def migrate(stored: Mapping[str, Any]) -> AnyConfig:
    """Raises InputError if the model has a network, and torch is missing."""
    classes = tuple(stored["classes"])
    shared = {"classes": classes, "size": tuple(stored["size"]), "field_um": stored["field_um"]}
    if stored["kind"] == "cnn":
        return CnnConfig(
            **shared,
            ordered=stored["ordered"],
            backbone=_backbone(stored["backbone"], stored["mean"], stored["std"]),
            stain_normalisation=stored["stain_normalisation"],
            flip_averaging=stored["flip_averaging"],
            full_precision=True,
            operating_point=OperatingPoint.neutral(len(classes)),
        )
    positive = None if stored["positive"] is None else classes[stored["positive"]]
    if positive and means_disease(positive) is False:  # Format 1 chose by the alphabet.
        positive = None
    views = tuple(View(*view) for view in stored["views"])
    return DetectorConfig(**shared, positive=positive, descriptor=_descriptor(stored), views=views)


def _descriptor(stored: Mapping[str, Any]) -> Descriptor:
    if stored["descriptor"] == "mclbp":
        return MclbpDescriptor(pooling=stored["pooling"], denoiser=stored["denoiser"])
    backbone = _backbone(stored["descriptor"])
    return EncoderDescriptor(
        backbone=backbone,
        size=stored["encoder_size"],
        denoiser=stored["denoiser"],
        full_precision=True,
    )


def _backbone(name: str, *statistics: list[float]) -> BackboneSpec:
    require_extra("train", "torch", "timm")
    from pass_ray.models.backbone_names import format1_spec

    return format1_spec(name, *statistics)
