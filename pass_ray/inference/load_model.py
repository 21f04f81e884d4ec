"""Open a saved model of any kind."""

from typing import TYPE_CHECKING

from pass_ray.io import storage
from pass_ray.models.model_config import CnnConfig
from pass_ray.models.model_files import SavedModel, read_model

if TYPE_CHECKING:
    from pass_ray.detector.model import Detector
    from pass_ray.training.classifier import CnnModel


def load_model(path: storage.PathLike, device: str = "cpu") -> "CnnModel | Detector":
    """Open a model. This needs no Ray.

    Args:
        path: A job's OUT, or its model/ folder.
        device: Where any network runs, as torch names it.

    Returns:
        A model with `classes`, a `config`, and `predict(images)` for their probabilities.

    Raises:
        InputError: If there is no model, or it is damaged or from a newer pass-ray.
    """
    return from_saved(read_model(storage.absolute(path)), device)


def from_saved(saved: SavedModel, device: str) -> "CnnModel | Detector":
    if isinstance(saved.config, CnnConfig):
        from pass_ray.training.classifier import CnnModel

        return CnnModel.from_saved(saved.config, saved.weights, device)
    from pass_ray.detector.model import Detector

    return Detector.from_saved(saved.config, saved.weights, device)
