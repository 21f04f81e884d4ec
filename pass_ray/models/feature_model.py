"""What the models that classify a descriptor's features have in common."""

from functools import cached_property
from typing import Generic, Self, TypeVar

import numpy as np
import safetensors.numpy

from pass_ray.models.extractors import FeatureExtractor
from pass_ray.models.model_config import DetectorConfig, FrozenConfig, MilConfig
from pass_ray.models.model_tensors import encoder_of

IMAGES_AT_ONCE = 256
Config = TypeVar("Config", bound=DetectorConfig | FrozenConfig | MilConfig)


class FeatureModel(Generic[Config]):
    """`tensors` hold the classifier and any encoder. The other arguments are as for `Engine`."""

    def __init__(
        self,
        config: Config,
        tensors: dict[str, np.ndarray],
        device: str = "cpu",
        precision: str = "auto",
        batch_size: int | None = None,
    ) -> None:
        self.config = config
        self.classes = list(config.classes)
        self.size = config.size
        self._tensors = tensors
        self._running = (device, precision, batch_size)

    @classmethod
    def from_saved(
        cls,
        config: Config,
        weights: bytes,
        device: str = "cpu",
        precision: str = "auto",
        batch_size: int | None = None,
    ) -> Self:
        """From the bytes of a safetensors file."""
        return cls(config, safetensors.numpy.load(weights), device, precision, batch_size)

    @cached_property
    def _extractor(self) -> FeatureExtractor:
        assert self.config.descriptor
        return FeatureExtractor(self.config.descriptor, encoder_of(self._tensors), *self._running)
