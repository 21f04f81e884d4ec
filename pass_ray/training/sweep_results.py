"""The scores of a sweep's trials, and which setting and trial are best on validation."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass

import numpy as np
import pandas as pd

from pass_ray.data.predictions import probabilities_of
from pass_ray.evaluation.intervals import Blocks
from pass_ray.evaluation.metrics import Scorer
from pass_ray.evaluation.significance import Counts, Draws
from pass_ray.io.names import VALIDATION, in_split_order
from pass_ray.training.cross_validation import trial_predictions
from pass_ray.training.sweep_grid import Setting
from pass_ray.training.training_data import TrainingData
from pass_ray.training.trial import TrialFiles, TrialKey

CHOSEN_BY = f"{VALIDATION}_balanced_accuracy"


@dataclass(frozen=True)
class _Scored:
    scores: dict[str, float]
    """By `SPLIT_SCORE`."""
    counts: dict[str, Counts]
    """By split."""


class SweepResults:
    """Reads each trial's predictions once, when `update` finds that it has finished."""

    def __init__(self, trials: Mapping[TrialKey, TrialFiles], data: TrainingData) -> None:
        self.trials = trials
        self.settings = list(dict.fromkeys(map(Setting.of, trials)))
        self._classes = pd.Index(data.classes)
        rows = data.originals
        self._blocks = Blocks.of(rows["group"].to_numpy())
        self._block_of = pd.Series(self._blocks.numbers, rows["id"])
        self._scored: dict[TrialKey, _Scored] = {}
        for key in trials:
            self.update(key)

    @property
    def has_groups(self) -> bool:
        return self._blocks.unit == "group"

    @property
    def finished(self) -> list[TrialKey]:
        return [key for key in self.trials if key in self._scored]

    @property
    def splits(self) -> list[str]:
        return in_split_order(split for found in self._scored.values() for split in found.counts)

    def update(self, key: TrialKey) -> None:
        outcome = self.trials[key].outcome()
        if not outcome or outcome.status != "finished":
            return
        table = trial_predictions(self.trials[key])
        rows = table.select(["id", "label", "split"]).to_pandas()
        targets = self._classes.get_indexer(rows["label"])
        blocks = self._block_of[rows["id"]].to_numpy()
        probabilities = probabilities_of(table)
        correct = probabilities.argmax(1) == targets
        shape = (len(self._blocks), len(self._classes))
        scored = self._scored[key] = _Scored({}, {})
        for split in in_split_order(rows["split"].unique()):
            chosen = (rows["split"] == split).to_numpy()
            scores = Scorer(targets[chosen], probabilities[chosen])()
            del scores["recall"]
            scored.scores.update({f"{split}_{name}": value for name, value in scores.items()})
            scored.counts[split] = Counts.of(
                blocks[chosen], targets[chosen], correct[chosen], shape
            )

    def scores(self, key: TrialKey) -> dict[str, float]:
        """Empty unless the trial has finished."""
        return self._scored[key].scores if key in self._scored else {}

    def finished_of(self, setting: Setting) -> list[TrialKey]:
        return [key for key in self.finished if Setting.of(key) == setting]

    def draws(self, split: str) -> dict[Setting, Draws]:
        """What `difference` compares, for each setting with a finished trial."""
        found: dict[Setting, dict] = {}
        for key in self.finished:
            if counts := self._scored[key].counts.get(split):
                found.setdefault(Setting.of(key), {})[key.seed, key.fold] = counts
        return dict(found)

    def validation_score(self, setting: Setting) -> float:
        return float(np.mean([self.scores(key)[CHOSEN_BY] for key in self.finished_of(setting)]))

    def ranking(self) -> list[Setting]:
        """Settings by their mean on validation, with those that finished the most draws first."""
        finished = [setting for setting in self.settings if self.finished_of(setting)]
        return sorted(
            finished, key=lambda each: (-len(self.finished_of(each)), -self.validation_score(each))
        )

    def best_trial(self, setting: Setting) -> TrialKey:
        return max(self.finished_of(setting), key=lambda key: self.scores(key)[CHOSEN_BY])

    def possible_winners(self) -> set[TrialKey]:
        """The finished trials that may yet be the best trial of the best setting."""
        undecided = {
            Setting.of(key)
            for key, files in self.trials.items()
            if key not in self._scored and files.is_waiting()
        }
        ranking = self.ranking()
        decided = [setting for setting in ranking if setting not in undecided]
        return {
            self.best_trial(each) for each in ranking if each in undecided or each in decided[:1]
        }

    def table(self) -> pd.DataFrame:
        """results.csv: a row for each trial."""
        rows = []
        for key, files in self.trials.items():
            outcome = files.outcome()
            ending = {
                name: getattr(outcome, name, None)
                for name in ("status", "seconds", "total_seconds", "error")
            }
            rows.append({"trial": key.name, **asdict(key), **ending, **self.scores(key)})
        return pd.DataFrame(rows)
