"""Open a saved model of any kind."""

from typing import TYPE_CHECKING, TypeAlias, get_args

from pass_ray.io import storage
from pass_ray.messages import require
from pass_ray.models.model_config import CnnConfig, DetectorConfig, MilConfig
from pass_ray.models.model_files import SavedModel, read_model
from pass_ray.settings.common import InferenceOptions, Precision

if TYPE_CHECKING:
    from pass_ray.detector.model import Detector
    from pass_ray.mil.model import MilModel
    from pass_ray.training.classifier import CnnModel
    from pass_ray.training.frozen_model import FrozenModel

Model: TypeAlias = "CnnModel | FrozenModel | Detector | MilModel"


def load_model(
    path: storage.PathLike,
    device: str = "cpu",
    precision: Precision = "auto",
    batch_size: int | None = None,
) -> Model:
    """Open a model. This needs no Ray.

    Args:
        path: A job's OUT, or its model/ folder.
        device: Where any network runs, as torch names it.
        precision: "auto" is the fastest that keeps the network's results, "full" is float32, and
            "int8" is faster and less exact.
        batch_size: The most patches that a network takes at once. By default, what suits `device`.

    Returns:
        A model with `classes`, a `config`, and `predict(images)` for their probabilities. One
        from `mil` takes the images as one slide's tiles, and gives that slide's.

    Raises:
        InputError: If there is no model, if it is damaged or from a newer pass-ray, or if an
            argument is out of range.
    """
    choices = get_args(Precision)
    require(precision in choices, f"precision takes {', '.join(choices)}, not {precision!r}.")
    InferenceOptions(batch_size=batch_size)  # Checks its range.
    return from_saved(read_model(storage.absolute(path)), device, precision, batch_size)


def from_saved(
    saved: SavedModel, device: str, precision: str = "auto", batch_size: int | None = None
) -> Model:
    """As `load_model`. `precision` may also be one that a model's `choose_precision` gave."""
    config = saved.config
    if isinstance(config, CnnConfig):
        from pass_ray.training.classifier import CnnModel

        return CnnModel.from_saved(config, saved.weights, device, precision, batch_size)
    if isinstance(config, DetectorConfig):
        from pass_ray.detector.model import Detector

        return Detector.from_saved(config, saved.weights, device, precision, batch_size)
    if isinstance(config, MilConfig):
        from pass_ray.mil.model import MilModel

        return MilModel.from_saved(config, saved.weights, device, precision, batch_size)
    from pass_ray.training.frozen_model import FrozenModel

    return FrozenModel.from_saved(config, saved.weights, device, precision, batch_size)
