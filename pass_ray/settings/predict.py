from dataclasses import dataclass

from pass_ray.settings.common import require_range
from pass_ray.settings.slides import SlideSettings


@dataclass(frozen=True, kw_only=True)
class PredictSettings(SlideSettings):
    """How `predict` applies a model."""

    mpp: float | None = None
    """For slides, if the model has no field width: the µm/px of its full-resolution input."""
    downsample: int | None = None
    """For a detector: a scale that it was fitted for. By default its finest; with --cascade, the
    screen's scale, and by default its second finest."""
    sigma: float = 0.0
    """For a detector: the noise that the input has. It is denoised first. None is added."""
    cascade: bool = False
    """For a detector on slides: screen at low resolution, and read full resolution only where
    the screen can't rule tumour out, and around tumour so found."""
    sensitivity: float = 0.98
    """The share of held-out tumour patches found at full resolution that the screen must pass."""
    positive: str | None = None
    """The class to outline and score. By default as for transfer."""
    threshold: float = 0.5
    """A tile is tumour from this probability up."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range(self, "mpp", 0.01, 100.0)
        require_range(self, "downsample", 1, 256)
        require_range(self, "sigma", 0.0, 10.0)
        require_range(self, "sensitivity", 0.01, 1.0)
        require_range(self, "threshold", 0.0, 1.0)
