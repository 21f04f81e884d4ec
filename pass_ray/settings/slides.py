"""The settings of jobs that read slides."""

from dataclasses import dataclass
from typing import Literal

from pass_ray.messages import require
from pass_ray.settings.common import MAX_SIZE, require_choices, require_range
from pass_ray.settings.data import DataSettings


@dataclass(frozen=True, kw_only=True)
class CohortSettings(DataSettings):
    """What is known about slides, for any job that reads them."""

    annotations: str | None = None
    """A folder of QuPath GeoJSON, or ASAP, ImageScope or HALO XML files, named as their slides."""
    labels: str | None = None
    """A table of slides and their labels, with any patients and splits."""
    class_map: tuple[str, ...] = ()
    """NAME=CLASS for each annotation group that is not a usual name for tumour or normal tissue.
    NAME=ignore drops its outlines."""
    exhaustive: bool = False
    """All tumour is outlined, so other tissue is normal. Camelyon's slides need no flag."""
    slide_mpp: float | None = None
    """The µm/px of slides that state none, or an implausible one."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choices(self)
        require_range(self, "slide_mpp", 0.01, 100.0)
        for pair in self.class_map:
            require(all(pair.rpartition("=")), f"--class-map takes NAME=CLASS, not {pair!r}.")


@dataclass(frozen=True, kw_only=True)
class CheckSettings(CohortSettings):
    """How `check` reads patches or slides."""


@dataclass(frozen=True, kw_only=True)
class SlideSettings(CohortSettings):
    """Which tiles a job keeps, and how it labels them."""

    min_tissue: float = 0.1
    """Keep a tile if at least this fraction of it is tissue."""
    label_threshold: float = 0.75
    """A tile takes a class that covers at least this fraction of it. One with any tumour takes
    no other class."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range(self, "min_tissue", 0.0, 1.0)
        require_range(self, "label_threshold", 0.001, 1.0)


@dataclass(frozen=True, kw_only=True)
class GridSettings(SlideSettings):
    """How slides are cut into tiles."""

    mpp: float | None = None
    """The tiles' µm/px: 0.5 unless --level is given. A level within 5% is used as it is."""
    level: int | None = None
    """Tile this pyramid level instead, whatever its µm/px."""
    tile_size: int = 256
    """A tile's side in pixels."""
    stride: int | None = None
    """Pixels from one tile to the next. By default the tile's side."""
    overlap: int | None = None
    """Pixels that neighbours share, instead of --stride."""
    max_per_class: int | None = None
    """Keep at most this many tiles of each class from each slide, drawn by the seed."""
    lesion_tiles: Literal["auto", "all", "none"] = "auto"
    """On training slides, add a tumour tile centred on each outlined lesion that would have no
    labelled tile (auto), or on every lesion (all)."""
    seed: int = 0
    """Chooses the tiles that --max-per-class keeps."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.mpp is None or self.level is None, "Give --mpp or --level, not both.")
        require(
            self.stride is None or self.overlap is None, "Give --stride or --overlap, not both."
        )
        require_range(self, "mpp", 0.01, 100.0)
        require_range(self, "level", 0, 30)
        require_range(self, "tile_size", 8, MAX_SIZE)
        require_range(self, "stride", 1, 1_000_000)
        require_range(self, "overlap", 0, self.tile_size - 1)
        require_range(self, "max_per_class", 1, 10**9)

    @property
    def step(self) -> int:
        """Pixels from one tile to the next, by --stride or --overlap."""
        return self.stride or self.tile_size - (self.overlap or 0)


@dataclass(frozen=True, kw_only=True)
class TileSettings(GridSettings):
    """How `tile` cuts slides, and what it writes."""

    export: Literal["png", "jpg"] | None = None
    """Write image files. Other jobs need none: they read the slides."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.export in (None, "png", "jpg"), "--export takes png or jpg.")
