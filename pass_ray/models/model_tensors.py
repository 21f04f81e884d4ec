"""How a model's weights file holds a frozen encoder beside the model's own tensors."""

from collections.abc import Mapping

import numpy as np

_PREFIX = "encoder/"


def encoder_part(encoder: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """An encoder's tensors, under the names that a model stores them by."""
    return {_PREFIX + name: tensor for name, tensor in encoder.items()}


def encoder_of(tensors: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The encoder's tensors among a model's, under their own names."""
    return {
        name.removeprefix(_PREFIX): tensors[name] for name in tensors if name.startswith(_PREFIX)
    }
