"""A network that is built only if it is needed, since a kept conversion runs without torch."""

import hashlib
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from safetensors import safe_open

from pass_ray.io.cache import local_copy
from pass_ray.io.images import Size
from pass_ray.models.backbone_spec import BackboneSpec

if TYPE_CHECKING:
    from pass_ray.models.backbone import Network

Weights = Mapping[str, np.ndarray] | str
"""A network's tensors by name, or the path of a safetensors file of them."""


@dataclass(eq=False)
class NetworkSource:
    """What `build` takes, and the weights to load."""

    spec: BackboneSpec
    classes: int
    size: Size
    weights: Weights

    @classmethod
    def of(cls, network: "Network") -> "NetworkSource":
        """For a network that is already built. Its weights must not change afterwards."""
        state = network.state_dict()
        tensors = {name: value.detach().cpu().numpy() for name, value in state.items()}
        source = cls(network.spec, network.classes, network.size, tensors)
        source.network = network
        return source

    @cached_property
    def network(self) -> "Network":
        import torch

        from pass_ray.models.backbone import build

        with torch.random.fork_rng(devices=[]):
            network = build(self.spec, self.classes, self.size)
        network.load_state_dict({name: torch.tensor(value) for name, value in self._tensors()})
        return network

    @cached_property
    def parameters(self) -> int:
        if not isinstance(self.weights, str):
            return sum(value.size for value in self.weights.values())
        with self._open() as file:
            return sum(math.prod(file.get_slice(name).get_shape()) for name in file.keys())  # noqa: SIM118

    @cached_property
    def fingerprint(self) -> str:
        """The same for the same network, wherever its weights came from."""
        hashed = hashlib.sha256(repr((self.spec, self.classes, tuple(self.size))).encode())
        for name, value in self._tensors():
            hashed.update(name.encode())
            hashed.update(np.ascontiguousarray(value).data)
        return hashed.hexdigest()

    def _tensors(self) -> Iterator[tuple[str, np.ndarray]]:
        if not isinstance(self.weights, str):
            yield from sorted(self.weights.items())
            return
        with self._open() as file:
            for name in sorted(file.keys()):
                yield name, file.get_tensor(name)

    def _open(self) -> Any:
        return safe_open(self._local_file, "numpy")

    @cached_property
    def _local_file(self) -> str:
        """Fetched once, since a conversion reads it while holding one of the cache's locks."""
        return local_copy(str(self.weights))
