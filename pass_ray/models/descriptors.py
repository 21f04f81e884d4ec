"""How a patch becomes a feature vector, as plain data that a model stores."""

from dataclasses import dataclass
from typing import Literal

from pass_ray.models.backbone_spec import BackboneSpec


@dataclass(frozen=True, kw_only=True)
class MclbpDescriptor:
    """Histograms of grey texture, which need no torch."""

    kind: Literal["mclbp"] = "mclbp"
    pooling: str = "sum"
    denoiser: str = "builtin"


@dataclass(frozen=True, kw_only=True)
class EncoderDescriptor:
    """A frozen network, which sees a full-size patch at `size` px a side."""

    kind: Literal["encoder"] = "encoder"
    backbone: BackboneSpec
    size: int
    denoiser: str = "builtin"
    turns: int = 1
    """The vector is the mean over this many of the square's symmetries: 1, 4 turns, or all 8."""
    full_precision: bool = False
    """Whether pixels are resized as floats, and `--precision auto` is float32, as in format 1."""


Descriptor = MclbpDescriptor | EncoderDescriptor
