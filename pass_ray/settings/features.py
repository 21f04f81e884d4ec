from dataclasses import dataclass
from typing import Literal

from pass_ray.messages import require
from pass_ray.settings.common import (
    MAX_SIZE,
    Precision,
    require_choices,
    require_range,
    require_several,
)
from pass_ray.settings.data import DataSettings
from pass_ray.settings.slides import GridSettings


@dataclass(frozen=True, kw_only=True)
class DescriptorSettings(DataSettings):
    """How patches become feature vectors."""

    descriptor: str | None = None
    """mclbp (multi-scale co-occurrence local binary patterns), or a frozen encoder: a preset such
    as uni, a timm model, hf-hub:REPOSITORY or local-dir:FOLDER. By default mclbp or, if DATA is the
    OUT of features, whatever made that."""
    pooling: Literal["sum", "moment", "fourier"] = "sum"
    """How mclbp pools the patterns that a turn exchanges."""
    weights: str = "pretrained"
    """For an encoder: pretrained, random, or the path of a weights file."""
    mean: tuple[float, ...] = ()
    """The mean of red, green and blue, from 0 to 1, that a --weights file expects. A preset, a
    timm tag or a config.json beside the file can say so instead."""
    std: tuple[float, ...] = ()
    """Their standard deviations, likewise."""
    encoder_size: int = 224
    """The side at which an encoder sees a full-size patch. It sees a half-size one at half that."""
    encoder_pooling: Literal["default", "class+mean"] | None = None
    """default is a transformer's class token or a CNN's average. class+mean joins the class token
    to the mean patch token. By default, what the encoder's makers use."""
    layers: tuple[int, ...] = ()
    """Join the outputs of these blocks of an encoder, counted from 1, in place of its last: a
    transformer's class token and mean patch token, or the average of a CNN's stage."""
    turns: int = 1
    """Average an encoder's vector over this many of the square's symmetries: 1, 4 or 8."""
    precision: Precision = "auto"
    """For an encoder. auto is 16 bits where the hardware has them and the model keeps its results,
    full is float32, and int8 is faster on CPUs and less exact."""
    size: int | None = None
    """The side of a full-size patch. By default, the commonest in DATA."""
    downsample: tuple[int, ...] = (1, 2, 4)
    """Scales, as how many times smaller than full size. A slide's tiles come from its pyramid."""
    denoiser: Literal["builtin", "bm3d"] = "builtin"
    """Which block matching and 3D filtering (BM3D) removes noise: ours, or that of the bm3d
    package, which is an extra for non-commercial use only and is far slower."""
    seed: int = 0
    """Chooses the noise and the splits."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choices(self)
        require_several(self, "downsample")
        require_range(self, "downsample", 1, 256)
        if hasattr(self, "sigma"):
            require_several(self, "sigma")
            require_range(self, "sigma", 0.0, 10.0)
        require(isinstance(self.layers, tuple), "--layers takes a tuple of values.")
        require_range(self, "layers", 1, 1000)
        require(
            not (self.layers and self.encoder_pooling),
            "Give --layers or --encoder-pooling, not both.",
        )
        require(self.turns in (1, 4, 8), f"--turns takes 1, 4 or 8, not {self.turns!r}.")
        require(
            self.encoder_pooling in (None, "default", "class+mean"),
            f"--encoder-pooling takes default or class+mean, not {self.encoder_pooling!r}.",
        )
        require_range(self, "size", 8, MAX_SIZE)
        require_range(self, "encoder_size", 16, 1024)
        require_range(self, "seed", 0, 2**32 - 1)


@dataclass(frozen=True, kw_only=True)
class FeatureSettings(DescriptorSettings, GridSettings):
    """What `features` computes and, if it is given slides, how it cuts them."""

    downsample: tuple[int, ...] = (1,)
    """Scales, as how many times smaller than full size. A slide's tiles come from its pyramid."""
    sigma: tuple[float, ...] = (0.0,)
    """Standard deviations of the Gaussian noise to add at each scale, where white is 1."""
    denoise: bool = False
    """Denoise each noisy patch with BM3D before describing it."""
    export: Literal["h5"] | None = None
    """Also write each slide's features as the HDF5 file that CLAM and TRIDENT read."""
    lesion_tiles: Literal["auto", "all", "none"] = "none"
    """On training slides, add a tumour tile centred on each outlined lesion that would have no
    labelled tile (auto), or on every lesion (all)."""
    seed: int = 0
    """Chooses the noise, and the tiles that --max-per-class keeps."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.export in (None, "h5"), "--export takes h5.")
        require(
            not self.export or len(self.downsample) == len(self.sigma) == 1,
            "An HDF5 file holds one vector a tile, so give --export one --downsample and --sigma.",
        )
