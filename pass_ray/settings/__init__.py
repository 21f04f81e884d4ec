"""Each job's settings. Flags, `--help` and `--config` all derive from these dataclasses."""

from pass_ray.settings.common import DeviceOptions, InferenceOptions, RunOptions
from pass_ray.settings.data import DataSettings
from pass_ray.settings.features import FeatureSettings
from pass_ray.settings.mil import MilSettings
from pass_ray.settings.predict import PredictSettings
from pass_ray.settings.slides import CheckSettings, TileSettings
from pass_ray.settings.synth import SynthSettings
from pass_ray.settings.train import SweepSettings, TrainOptions, TrainSettings
from pass_ray.settings.transfer import TransferSettings

__all__ = [
    "CheckSettings",
    "DataSettings",
    "DeviceOptions",
    "FeatureSettings",
    "InferenceOptions",
    "MilSettings",
    "PredictSettings",
    "RunOptions",
    "SweepSettings",
    "SynthSettings",
    "TileSettings",
    "TrainOptions",
    "TrainSettings",
    "TransferSettings",
]
