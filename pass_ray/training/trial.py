"""One model's training: what sets it apart, what a worker is told, and the files that it leaves."""

import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, fields
from typing import Literal, Protocol

import numpy as np
import pandas as pd

from pass_ray.data.feature_store import View
from pass_ray.data.predictions import PREDICTIONS_FILE
from pass_ray.evaluation.held_out import HeldOutScores
from pass_ray.evaluation.operating_point import OperatingPoint
from pass_ray.io import storage
from pass_ray.io.names import file_name
from pass_ray.messages import JobError
from pass_ray.models.model_config import CnnConfig, FrozenConfig
from pass_ray.models.model_files import MODEL_FOLDER
from pass_ray.runs.record import read_json, write_json
from pass_ray.settings.train import STITCHING, LearningSettings, TrainSettings
from pass_ray.training.patch_store import PatchStore

HISTORY_FILE = "history.json"
_STORAGE_LAG_SECONDS = 90


@dataclass(frozen=True)
class TrialKey:
    """All that differs between a job's trials. These are Tune's parameters."""

    backbone: str
    recipe: str
    method: str
    parts: int
    """P, or 0 for a method that has none."""
    train_groups: int
    """How many groups it trains on, or 0 for all."""
    seed: int
    fold: int | None = None

    @classmethod
    def of(cls, settings: TrainSettings, fold: int | None = None) -> "TrialKey":
        assert settings.backbone
        return cls(
            settings.backbone,
            settings.recipe,
            settings.method,
            settings.parts if settings.method in STITCHING else 0,
            settings.train_groups or 0,
            settings.seed,
            fold,
        )

    def settings(self, shared: LearningSettings) -> TrainSettings:
        """The settings with which `train` would run this trial."""
        values = {field.name: getattr(shared, field.name) for field in fields(LearningSettings)}
        values |= {name: getattr(self, name) for name in ("backbone", "recipe", "method", "seed")}
        return TrainSettings(
            **values,
            parts=self.parts or TrainSettings.parts,
            train_groups=self.train_groups or None,
        )

    @property
    def name(self) -> str:
        """For people and folders."""
        words = [self.backbone, self.recipe, self.method]
        words += [f"P{self.parts}"] if self.parts else []
        words += [f"groups{self.train_groups}"] if self.train_groups else []
        words += [f"seed{self.seed}"]
        words += [] if self.fold is None else [f"fold{self.fold}"]
        return file_name("-".join(words))


@dataclass(frozen=True)
class Outcome:
    """How a trial ended."""

    status: Literal["finished", "stopped", "failed"]
    seconds: float | None = None
    """Its own work."""
    total_seconds: float | None = None
    """That, and what Ray added to start and end it."""
    error: str | None = None
    retry: bool = False
    """Whether the fault was the machine's, and may since have been mended."""
    best_epoch: int | None = None
    operating_point: OperatingPoint | None = None


@dataclass(frozen=True)
class TrialFiles:
    """`work` holds what a trial needs to resume, and `out` its results."""

    work: str
    out: str

    @property
    def checkpoint(self) -> str:
        return storage.join(self.work, "checkpoint.safetensors")

    @property
    def outcome_file(self) -> str:
        return storage.join(self.work, "outcome.json")

    @property
    def history(self) -> str:
        return storage.join(self.out, HISTORY_FILE)

    @property
    def predictions(self) -> str:
        return storage.join(self.out, PREDICTIONS_FILE)

    @property
    def model(self) -> str:
        return storage.join(self.out, MODEL_FOLDER)

    def outcome(self) -> Outcome | None:
        if not storage.exists(self.outcome_file):
            return None
        stored = read_json(self.outcome_file)
        if point := stored["operating_point"]:
            stored["operating_point"] = OperatingPoint(point["scale"], tuple(point["offsets"]))
        return Outcome(**stored)

    def awaited_outcome(self) -> Outcome:
        """The outcome that a worker is known to have written. NFS may show a new file late."""
        deadline = time.monotonic() + _STORAGE_LAG_SECONDS
        while not (outcome := self.outcome()):
            if time.monotonic() > deadline:
                raise JobError(f"A worker wrote {self.outcome_file}, but this node can't see it.")
            time.sleep(0.5)
        return outcome

    def is_waiting(self) -> bool:
        """Whether it has yet to end, or is worth trying again."""
        outcome = self.outcome()
        return outcome is None or outcome.retry

    def end(self, outcome: Outcome) -> None:
        write_json(self.outcome_file, asdict(outcome))
        if not outcome.retry:
            storage.remove(self.checkpoint)


@dataclass(frozen=True)
class FoldChoices:
    """What the folds chose on their validation rows, for a final fit that has none."""

    epoch: int
    operating_point: OperatingPoint | None
    held_out: HeldOutScores


@dataclass(frozen=True)
class TrialRows:
    """Manifest rows with a class number `target`, and an `index` by which to read their pixels."""

    train: pd.DataFrame
    """The original rows, from which donors are drawn."""
    added: pd.DataFrame
    """The rows that stitching or a control adds. See `added_rows`."""
    held_out: pd.DataFrame


@dataclass(frozen=True)
class TrialSpec:
    """One fine-tuning."""

    settings: TrainSettings
    rows: TrialRows
    patches: PatchStore
    config: CnnConfig
    steps: int
    first_weights: str
    choices: FoldChoices | None
    files: TrialFiles
    require_out: Callable[[], None]
    """Raises JobError unless this node sees OUT, and the job still holds it."""


class Features(Protocol):
    """Stored or newly computed features, and the weights of the encoder that made them."""

    def read(self, view: View, rows: pd.DataFrame) -> np.ndarray: ...

    def encoder_tensors(self) -> dict[str, np.ndarray]: ...


@dataclass(frozen=True)
class FrozenTrialSpec:
    """One fit of a head on a frozen encoder. Its fields are as in TrialSpec."""

    settings: TrainSettings
    rows: TrialRows
    sources: pd.DataFrame
    """The manifest row of each `index` that an added row may need."""
    features: Features
    config: FrozenConfig
    files: TrialFiles
    require_out: Callable[[], None]
