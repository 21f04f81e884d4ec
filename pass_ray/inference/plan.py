"""What `predict` will do with a model: its scales, its tiles, and the classes to detect."""

from dataclasses import dataclass, fields

import pandas as pd

from pass_ray.data.patches import scaled
from pass_ray.data.scale import FIELD_TOLERANCE
from pass_ray.evaluation.classes import means_disease, positive_class
from pass_ray.io.images import Size
from pass_ray.messages import InputError, name_some, require, say
from pass_ray.models.descriptors import EncoderDescriptor
from pass_ray.models.model_config import AnyConfig, DetectorConfig, MilConfig
from pass_ray.settings import PredictSettings, TileSettings
from pass_ray.settings.slides import SlideSettings

_KINDS = {
    "cnn": "A fine-tuned classifier",
    "frozen": "A frozen-encoder classifier",
    "detector": "A low-resolution detector",
    "mil": "A slide classifier",
}
_COARSEST_SCREEN = 4  # By default. A coarser screen saves little more, and sees far less.
_MOST_STRIDE_TILES = 64
_LEAST_STRIDE_TILES = 1 / 16
# What a tile costs whatever its size, as the side of a picture that costs as much to describe.
_OVERHEAD_SIDE = {"mclbp": 80, "encoder": 40}
_MOST_SCREEN_COST = 0.5  # Of a full scan. Past this, reading again takes what the screen saved.


@dataclass(frozen=True)
class Scales:
    """How small a model sees its input. A downsample is relative to the model's full size."""

    config: AnyConfig
    chosen: int | None
    """The downsample for all input, or None for the finest that each patch has the pixels for."""
    sigma: float

    @classmethod
    def of(cls, config: AnyConfig, settings: PredictSettings) -> "Scales":
        """Raises InputError for a scale or noise that the model was not fitted for."""
        if not isinstance(config, DetectorConfig):
            require(
                not (settings.cascade or settings.sigma or (settings.downsample or 1) > 1),
                "--cascade, --downsample and --sigma are for the detectors that transfer saves.",
            )
            return cls(config, config.downsample if isinstance(config, MilConfig) else 1, 0.0)
        from pass_ray.detector.model import fitted_view

        fitted_view(config, settings.downsample, settings.sigma)
        return cls(config, None if settings.cascade else settings.downsample, settings.sigma)

    def downsample_for(self, size: Size) -> int:
        """For a patch that has this many pixels in its file or slide."""
        if self.chosen:
            return self.chosen
        from pass_ray.detector.model import view_for_size

        assert isinstance(self.config, DetectorConfig)
        return view_for_size(self.config, size, self.sigma).downsample

    def other_fields(self, rows: pd.DataFrame, widths: pd.Series, mpp: float | None) -> pd.Series:
        """The width in µm of each row that is known to show another field than the model's.

        `widths` are the rows' in pixels. `mpp`, if given, outranks their own µm/px.
        """
        field = self.config.field_um
        if not field or (mpp is None and "mpp" not in rows):
            return pd.Series(dtype=float)
        shown = (widths * (mpp or rows["mpp"])).dropna().astype(float)
        return shown[~shown.between(field / FIELD_TOLERANCE, field * FIELD_TOLERANCE)]

    def require_field(self, rows: pd.DataFrame, widths: pd.Series, mpp: float | None) -> None:
        """Raise InputError if there are `other_fields`."""
        others = self.other_fields(rows, widths, mpp)
        if len(others) and (field := self.config.field_um):
            side = self.config.size[0]
            raise InputError(
                f"The model is for patches {field:.4g} µm wide, and {rows['id'][others.index[0]]} "
                f"shows {others.iloc[0]:.4g} µm. Give predict the slides, or tile them with "
                f"--mpp {field / side:.4g} --tile-size {side}. If the patches' µm/px is wrong, "
                "give the true --mpp."
            )


@dataclass(frozen=True)
class ScanPlan:
    """How slides are scanned."""

    settings: PredictSettings
    scales: Scales
    field_um: float
    positive: tuple[int, ...]
    """The numbers of the classes to detect. A model of whole slides needs none."""
    screen: int | None
    """The downsample that a cascade screens at, or None for a full scan."""

    @classmethod
    def of(cls, config: AnyConfig, settings: PredictSettings) -> "ScanPlan":
        """Raises InputError if the model can't scan slides with these settings."""
        if isinstance(config, MilConfig):
            from pass_ray.mil.model import require_encoder

            require_encoder(config)
        scales = Scales.of(config, settings)
        side = config.size[0]
        require(config.size[1] == side, "Only a model trained on square patches can scan slides.")
        least = max(1, round(side * _LEAST_STRIDE_TILES))
        require(
            least <= (settings.stride or side) <= side * _MOST_STRIDE_TILES,
            f"For this model's {side} px tiles, --stride must be from {least} to "
            f"{side * _MOST_STRIDE_TILES:,}.",
        )
        return cls(
            settings,
            scales,
            _field_um(config, settings.mpp),
            _positive(config, settings.positive),
            _screen(config, settings) if settings.cascade else None,
        )

    @property
    def config(self) -> AnyConfig:
        return self.scales.config

    @property
    def classifies_slides(self) -> bool:
        """Whether the model gives a slide's class from all its tiles, and not each tile's."""
        return isinstance(self.config, MilConfig)

    @property
    def positive_names(self) -> list[str]:
        return [self.config.classes[number] for number in self.positive]

    @property
    def mpp(self) -> float:
        """The µm/px of the model's full-size input."""
        return self.field_um / self.config.size[0]

    @property
    def side_computed_on(self) -> int:
        """An encoder may enlarge its tiles, and a task then holds fewer."""
        return max(self.config.size[0], _side_described(self.config)) // (self.screen or 1)

    def describe(self) -> str:
        """The model and its scale, for a report."""
        config = self.config
        network = getattr(getattr(config, "descriptor", config), "backbone", None)
        return (
            f"{_KINDS[config.kind]} on {network.name if network else 'MCLBP texture'}, for "
            f"{name_some(config.classes, 12)}. Its tiles are {self.field_um:.4g} µm wide: "
            f"{config.size[0]} px at {self.mpp:.3g} µm/px."
        )

    def tiling(self, slide_mpp: float | None = None) -> TileSettings:
        """Tiles of the model's field, with no more pixels than a slide of `slide_mpp` can give."""
        side = self.config.size[0]
        pixels = side
        if slide_mpp and slide_mpp > self.mpp * FIELD_TOLERANCE:
            available = round(self.field_um / slide_mpp)
            pixels = scaled(self.config.size, self.scales.downsample_for((available,) * 2))[0]
            pixels = min(pixels, (self.config.native_size or self.config.size)[0])
        stride = self.settings.stride and max(1, round(self.settings.stride * pixels / side))
        shared = {each.name: getattr(self.settings, each.name) for each in fields(SlideSettings)}
        return TileSettings(**shared, tile_size=pixels, mpp=self.field_um / pixels, stride=stride)


def _field_um(config: AnyConfig, mpp: float | None) -> float:
    side = config.size[0]
    pixels = (config.native_size or config.size)[0]  # Format 1 does not say its files' size.
    if config.field_um:
        agrees = (abs((mpp or 0) * each / config.field_um - 1) < 0.05 for each in (pixels, side))
        require(
            mpp is None or any(agrees),
            f"The model's training patches had {config.field_um / pixels:.3g} µm/px. "
            "Leave --mpp out, or see --slide-mpp.",
        )
        return config.field_um
    files = f"its training patches, which are {pixels} px wide"
    if not config.native_size:
        files = f"its training patches once they were resized to {side} px"
    if mpp is None:
        raise InputError(f"The model does not know its scale. Give --mpp, the µm/px of {files}.")
    say(f"Tiles are {mpp * pixels:.4g} µm wide, taking --mpp as the scale of {files}.")
    return mpp * pixels


def _positive(config: AnyConfig, chosen: tuple[str, ...] | None) -> tuple[int, ...]:
    classes = config.classes
    numbers = [positive_class(classes, name) for name in chosen or [config.positive]]
    if numbers == [None] and not all(name.isdecimal() for name in classes):
        numbers = [number for number, name in enumerate(classes) if means_disease(name)]
    positive = tuple(sorted(number for number in numbers if number is not None))
    require(
        0 < len(positive) < len(classes) or (isinstance(config, MilConfig) and not chosen),
        f"Say which classes to detect, leaving at least one: --positive {' | '.join(classes)}",
    )
    return positive if len(positive) < len(classes) else ()


def _side_described(config: AnyConfig) -> int:
    descriptor = getattr(config, "descriptor", None)
    return descriptor.size if isinstance(descriptor, EncoderDescriptor) else config.size[0]


def _screen(config: AnyConfig, settings: PredictSettings) -> int | None:
    assert isinstance(config, DetectorConfig)
    finest, *coarser = sorted({view.downsample for view in config.views})
    cheap = [downsample for downsample in coarser if downsample <= _COARSEST_SCREEN * finest]
    screen = settings.downsample or max(cheap, default=min(coarser, default=finest))
    require(screen > finest, "--cascade needs a --downsample above the detector's finest.")
    overhead = _OVERHEAD_SIDE[config.descriptor.kind] ** 2
    coarse, fine = (overhead + (_side_described(config) / each) ** 2 for each in (screen, finest))
    if coarse > _MOST_SCREEN_COST * fine:
        say("Scanning in full, which for this model's small tiles is faster than a cascade.")
        return None
    return screen
