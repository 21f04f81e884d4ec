"""One model's training, as a worker is told it, and the files that it leaves."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pass_ray.data.predictions import PREDICTIONS_FILE, probabilities_of, read_predictions
from pass_ray.io import storage
from pass_ray.runs.record import read_json, write_json
from pass_ray.settings.train import TrainSettings
from pass_ray.training.patch_store import PatchStore

HISTORY_FILE = "history.json"


@dataclass(frozen=True)
class Lesson:
    """`train` and `held_out` rows have an `id`, a class number `target` and a `slot` in `bank`."""

    settings: TrainSettings
    train: pd.DataFrame
    held_out: pd.DataFrame
    bank: PatchStore
    card: dict[str, Any]
    first_weights: str
    work: str
    out: str
    require_out: Callable[[], None]
    """Raises JobError unless this node sees OUT, and the job still holds it."""

    @property
    def checkpoint(self) -> str:
        return storage.join(self.work, "checkpoint.safetensors")

    @property
    def outcome_file(self) -> str:
        return storage.join(self.work, "outcome.json")

    def history(self) -> list[dict[str, float]]:
        path = storage.join(self.out, HISTORY_FILE)
        return read_json(path) if storage.exists(path) else []

    def outcome(self) -> dict[str, Any] | None:
        """How it ended: a `status` of finished, stopped or failed, with `seconds` or an `error`."""
        return read_json(self.outcome_file) if storage.exists(self.outcome_file) else None

    def is_waiting(self) -> bool:
        """Not ended yet, or ended by a fault of the machine that may since have been mended."""
        outcome = self.outcome()
        return outcome is None or bool(outcome.get("retry"))

    def end(self, status: str, **details: Any) -> None:
        write_json(self.outcome_file, {"status": status, **details})
        if not self.is_waiting():
            storage.remove(self.checkpoint)

    def probabilities(self) -> np.ndarray:
        """The saved predictions, in the order of `held_out`."""
        return probabilities_of(read_predictions(storage.join(self.out, PREDICTIONS_FILE), []))
