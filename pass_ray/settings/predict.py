from dataclasses import dataclass

from pass_ray.settings.common import Precision, require_range, require_several
from pass_ray.settings.slides import SlideSettings


@dataclass(frozen=True, kw_only=True)
class PredictSettings(SlideSettings):
    """How `predict` applies a model."""

    mpp: float | None = None
    """The µm/px of image files, as in train. For patches, that is the input's. For slides, it is
    the training patches', and is needed only if the model does not know it."""
    stride: int | None = None
    """For slides: the model's pixels from one tile to the next. By default a tile's side. Half
    of that gives a map twice as fine, and takes four times as long."""
    positive: tuple[str, ...] | None = None
    """For slides: the classes to detect, whose probabilities are added. By default the model's
    own choice, or else those whose names mean disease."""
    threshold: float = 0.5
    """The map's probability at a lesion's border."""
    downsample: int | None = None
    """For a detector: a scale that it was fitted for. By default the finest that the input has the
    pixels for. With --cascade, the screen's scale, and by default the coarsest up to 4."""
    sigma: float = 0.0
    """For a detector: the noise that the input has. It is denoised first. None is added."""
    cascade: bool = False
    """For a detector on slides: screen at low resolution, and read full resolution only where that
    could change the lesions."""
    sensitivity: float = 0.98
    """How sure the screen must be that reading a tile again would change nothing."""
    precision: Precision = "auto"
    """For a network. auto is the fastest that keeps its results, full is float32, and int8 is
    faster and less exact."""

    def __post_init__(self) -> None:
        if isinstance(self.positive, str):
            object.__setattr__(self, "positive", (self.positive,))
        super().__post_init__()
        if self.positive is not None:
            require_several(self, "positive")
        require_range(self, "mpp", 0.01, 100.0)
        require_range(self, "stride", 1, 1_000_000)
        require_range(self, "threshold", 0.0, 1.0)
        require_range(self, "downsample", 1, 256)
        require_range(self, "sigma", 0.0, 10.0)
        require_range(self, "sensitivity", 0.01, 1.0)
