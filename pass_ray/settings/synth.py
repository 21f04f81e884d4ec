"""The settings of `synth`."""

from dataclasses import dataclass
from typing import Literal

from pass_ray.settings.common import require_stitching
from pass_ray.settings.data import DataSettings


@dataclass(frozen=True, kw_only=True)
class SynthSettings(DataSettings):
    """What `synth` makes."""

    method: Literal["slic", "rec"] = "slic"
    """slic: regions made of superpixels. rec: equal rectangles."""
    parts: int = 4
    """P, the number of donors and regions in each new patch, from 2 to 256."""
    per_class: int | Literal["balance"] = 600
    """How many patches to make for each class, or balance to top each up to the largest."""
    size: int | None = None
    """The side of the new patches, in pixels. By default, the commonest size in DATA."""
    format: Literal["png", "jpg"] = "png"
    """png is exact. jpg (quality 95) is smaller."""
    seed: int = 0
    """Chooses donors and layouts."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_stitching(self)
