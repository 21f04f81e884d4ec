"""Which encoder the frozen recipe uses, and how, where the user does not say."""

from typing import Any

from pass_ray.models.descriptors import EncoderDescriptor
from pass_ray.models.stored_features import FeatureStore
from pass_ray.settings.features import DescriptorSettings
from pass_ray.settings.train import DEFAULT_ENCODER, LearningSettings
from pass_ray.training.training_data import TrainingData

# For the default encoder, chosen by folds over patients. docs/accuracy.md has the comparison.
_LAYERS = (4, 6, 8)
_SMALLEST_SIDE = 96
_LARGEST_SIDE = 224


def default_encoder(store: FeatureStore | None) -> str:
    """Whatever made DATA's stored features, or else DINO ViT-S, which needs no token."""
    if not store:
        return DEFAULT_ENCODER
    descriptor = store.config.descriptor
    return descriptor.backbone.name if isinstance(descriptor, EncoderDescriptor) else "mclbp"


def descriptor_settings(
    name: str, settings: LearningSettings, data: TrainingData, store: FeatureStore | None
) -> DescriptorSettings:
    """How the encoder `name` describes the patches. A `store` that it made keeps its own way."""
    chosen: dict[str, Any] = {}
    is_stored = store is not None and name == default_encoder(store)
    if name == DEFAULT_ENCODER and not is_stored:
        side = min(max(*data.size, _SMALLEST_SIDE), _LARGEST_SIDE)
        chosen = {"encoder_size": side + -side % 16, "layers": _LAYERS}
    given = ("encoder_size", "layers", "turns", "size", "mean", "std", "weights", "precision")
    chosen |= {field: getattr(settings, field) for field in given if getattr(settings, field)}
    return DescriptorSettings(descriptor=None if is_stored else name, downsample=(1,), **chosen)
