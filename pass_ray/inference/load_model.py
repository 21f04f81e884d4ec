"""Open a saved model of either kind."""

from typing import TYPE_CHECKING, Any

from pass_ray.io import storage
from pass_ray.messages import require_extra
from pass_ray.models.model_files import read_model

if TYPE_CHECKING:
    from pass_ray.detector.model import Detector
    from pass_ray.training.classifier import CnnModel


def load_model(path: storage.PathLike, device: str = "cpu") -> "CnnModel | Detector":
    """The model in `path`, which is a job's OUT or its model/ folder. Needs no Ray.

    Either kind has `classes`, and `predict(images)` for their probabilities.
    """
    return from_saved(*read_model(storage.absolute(path)), device)


def needs_torch(card: dict[str, Any]) -> bool:
    """Refuses a model that does, if torch is missing."""
    if neural := card["kind"] == "cnn" or card["descriptor"] != "mclbp":
        require_extra("train", "torch", "timm")
    return bool(neural)


def from_saved(card: dict[str, Any], weights: bytes, device: str) -> "CnnModel | Detector":
    needs_torch(card)
    if card["kind"] == "cnn":
        from pass_ray.training.classifier import CnnModel

        return CnnModel.from_saved(card, weights, device)
    from pass_ray.detector.model import Detector

    return Detector.from_saved(card, weights, device)
