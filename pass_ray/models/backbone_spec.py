"""All that is needed to rebuild a network offline, as plain data."""

import json
import math
from dataclasses import dataclass, field
from typing import Any

from pass_ray.messages import require

LIBRARIES = ("timm", "transformers")
POOLINGS = ("default", "class+mean")


@dataclass(frozen=True)
class BackboneSpec:
    """A network's architecture and the preprocessing that its weights expect.

    Attributes:
        name: What the user called it.
        library: "timm" or "transformers".
        architecture: A timm model name, with any tag, or a transformers `model_type`.
        mean: Of red, green and blue, on a scale from 0 to 1.
        std: Likewise.
        arguments: timm's keyword arguments, with layers given by name, or a transformers config.
        pooling: "default" is the architecture's own: a ViT's class token, or a CNN's average.
            "class+mean" joins the class token to the mean patch token.
        layers: If any, an encoder's vector joins the outputs of these blocks, counted from 1, in
            place of `pooling`: a ViT's class token and mean patch token, or a CNN stage's average.
        input_size: The (width, height) that the weights were made for.
        crop_fraction: The central fraction of each side that an encoder sees.
        source: Where the pretrained weights are: "hf-hub:REPOSITORY", "local-dir:FOLDER", or ""
            for those that timm lists under `architecture`.

    Raises:
        InputError: If a value is out of range.
    """

    name: str
    library: str
    architecture: str
    mean: tuple[float, ...]
    std: tuple[float, ...]
    arguments: dict[str, Any] = field(default_factory=dict, hash=False)
    pooling: str = "default"
    input_size: tuple[int, int] = (224, 224)
    crop_fraction: float = 1.0
    source: str = ""
    layers: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        # One form for each field, so that a spec equals itself after a trip through JSON.
        object.__setattr__(self, "mean", tuple(map(float, self.mean)))
        object.__setattr__(self, "std", tuple(map(float, self.std)))
        object.__setattr__(self, "input_size", tuple(map(int, self.input_size)))
        object.__setattr__(self, "layers", tuple(sorted(set(map(int, self.layers)))))
        object.__setattr__(self, "arguments", json.loads(json.dumps(self.arguments)))
        require(self.library in LIBRARIES, f"The library {self.library!r} is unknown.")
        require(self.pooling in POOLINGS, f"The pooling {self.pooling!r} is unknown.")
        require(
            not self.layers or self.library == "timm",
            f"--layers is for timm's models, and {self.name} is not one.",
        )
        require(0 < self.crop_fraction <= 1, "A crop fraction must be above 0 and at most 1.")
        require(
            len(self.mean) == 3 and all(0 <= value <= 1 for value in self.mean),
            f"--mean takes three numbers from 0 to 1 (red, green, blue), not {self.mean}.",
        )
        require(
            len(self.std) == 3 and all(0 < value < math.inf for value in self.std),
            f"--std takes three numbers above 0 (red, green, blue), not {self.std}.",
        )
