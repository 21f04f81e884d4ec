from dataclasses import dataclass
from typing import Literal

from pass_ray.settings.common import require_choices, require_range
from pass_ray.settings.data import DataSettings


@dataclass(frozen=True, kw_only=True)
class MilSettings(DataSettings):
    """How `mil` learns from slides' labels."""

    labels: str | None = None
    """A table of each slide's label, and any patient and split. It outranks the manifest."""
    folds: int | None = None
    """Cross-validate over this many folds of patients. By default 5, or any test split."""
    aggregator: Literal["auto", "discriminant", "attention"] = "auto"
    """How tiles make a slide's score. discriminant learns from each slide's most suspicious tiles,
    and suits few slides. attention is gated attention. auto takes attention only where inner folds
    clearly favour it."""
    method: Literal["none", "oversample", "rec"] = "none"
    """rec adds a stitched bag for each training slide, made of regions of slides of its class.
    oversample, the control, adds as many plain copies."""
    parts: int = 4
    """P, the number of regions in each stitched bag."""
    positive: str | None = None
    """The class to detect. By default, the one whose name means disease."""
    seed: int = 0
    """Chooses the folds, and every sample of tiles."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choices(self)
        require_range(self, "folds", 2, 100)
        require_range(self, "parts", 2, 256)
        require_range(self, "seed", 0, 2**32 - 1)
