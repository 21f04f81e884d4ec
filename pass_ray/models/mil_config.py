"""The config of a model that classifies whole slides by multiple instance learning."""

from dataclasses import dataclass
from typing import Literal

from pass_ray.models.descriptors import Descriptor, EncoderDescriptor
from pass_ray.models.model_config import ModelConfig


@dataclass(frozen=True, kw_only=True)
class MilConfig(ModelConfig):
    """Its `held_out` scores are of slides. `size` is (0, 0) if it has no `descriptor`."""

    kind: Literal["mil"] = "mil"
    descriptor: Descriptor | None
    """What made its features. None if they came from .h5 files, which do not say."""
    downsample: int = 1
    """The scale at which the descriptor saw each tile."""
    aggregator: Literal["discriminant", "attention"]

    @property
    def needs_torch(self) -> bool:
        return isinstance(self.descriptor, EncoderDescriptor)
