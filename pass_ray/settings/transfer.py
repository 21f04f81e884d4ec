from dataclasses import dataclass

from pass_ray.messages import require
from pass_ray.settings.common import require_range
from pass_ray.settings.features import DescriptorSettings


@dataclass(frozen=True, kw_only=True)
class TransferSettings(DescriptorSettings):
    """The experiment that `transfer` runs."""

    sigma: tuple[float, ...] = (0.0, 0.2, 0.4, 0.6, 0.8)
    """Standard deviations of the Gaussian noise on the low-resolution patch, where white is 1."""
    repeats: int = 10
    """How many 2:1 splits to average, if DATA has no splits of its own. Each three in a row test
    every group once."""
    folds: int | None = None
    """Cross-validate over this many folds of all rows, in place of --repeats and DATA's splits."""
    mpp: float | None = None
    """The µm/px of the patch files, if the manifest has none. The model then knows its field."""
    positive: str | None = None
    """The class to detect. By default, the one whose name means disease."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range(self, "repeats", 1, 1000)
        require_range(self, "folds", 2, 100)
        require_range(self, "mpp", 0.01, 100.0)
        require(
            len(self.downsample) > 1 or any(self.sigma),
            "Give two values of --downsample, or a --sigma above 0.",
        )
