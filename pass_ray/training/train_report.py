"""The page, the progress line and the closing lines of `train`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from pass_ray.data.patches import read_rows
from pass_ray.data.predictions import probabilities_of
from pass_ray.evaluation.classes import positive_class
from pass_ray.evaluation.summary import caveats, heading, score_lines
from pass_ray.io import storage
from pass_ray.io.names import VALIDATION
from pass_ray.reports.html import REPORT_FILE, image_uri, panels, percent, write_page
from pass_ray.runs.record import read_json
from pass_ray.runs.run_folder import Run
from pass_ray.training.history import best_epoch
from pass_ray.training.training_data import TrainingData
from pass_ray.training.trial import TrialFiles, TrialKey

_SCORES = {
    "balanced_accuracy": "Balanced accuracy",
    "accuracy": "Accuracy",
    "weighted_f1": "Weighted F1",
    "auc": "AUC",
    "quadratic_kappa": "Quadratic kappa",
}
_MISTAKES = 12
_THUMBNAIL = 160
_MOST_CURVES = 10
History = list[dict[str, float]]


def epoch_status(scores: Mapping[str, float]) -> str:
    """One epoch's entry in history.json, for the progress bar."""
    status = f"epoch {scores['epoch']}, loss {scores['train_loss']:.3f}"
    if "balanced_accuracy" in scores:
        status += f", balanced accuracy {percent(scores['balanced_accuracy'])}%"
    return status


def write_training_report(
    run: Run,
    data: TrainingData,
    predictions: pa.Table,
    metrics: dict[str, Any],
    final: TrialFiles,
    folds: Mapping[TrialKey, TrialFiles],
    notes: list[str],
) -> str:
    """Write report.html, and return the summary with which the job ends."""
    trials = folds.values() if folds else [final]
    histories = [read_json(files.history) for files in trials if storage.exists(files.history)]
    lead = _lead(histories, len(folds), list(metrics))
    probabilities = probabilities_of(predictions)
    rows = predictions.select(["id", "split", "label", "predicted"]).to_pandas()
    rows["confidence"] = probabilities.max(1)
    write_page(
        run.path(REPORT_FILE),
        "train.html",
        record=run.record,
        notes=notes,
        lead=lead,
        metrics=metrics,
        headings={split: heading(split, bool(metrics[split]["groups"])) for split in metrics},
        caveats={split: caveats(scores) for split, scores in metrics.items()},
        scores={
            name: title for name, title in _SCORES.items() if name in next(iter(metrics.values()))
        },
        classes=data.classes,
        roc=_roc_curves(rows, probabilities, data.classes, list(metrics)),
        curves=_learning_curves(histories),
        mistakes={split: _worst_mistakes(rows[rows["split"] == split], data) for split in metrics},
    )
    return "\n".join([lead, *score_lines(metrics)])


def _lead(histories: list[History], folds: int, splits: list[str]) -> str:
    if folds:
        return (
            f"Each row was scored by the one of {folds} folds that held it out. The saved model "
            "was then fitted afresh with nothing held out."
        )
    if not histories:
        return "A head was fitted on the frozen encoder's features of the training split."
    lead = f"Epoch {best_epoch(histories[0])} of {len(histories[0])} was best on validation."
    if splits == [VALIDATION]:
        lead += " Validation also set the threshold, so these figures lean high: try --folds 5."
    return lead


def _roc_curves(
    rows: pd.DataFrame, probabilities: np.ndarray, classes: list[str], splits: list[str]
) -> list[str]:
    from sklearn.metrics import roc_curve

    shown = list(range(len(classes)))[:_MOST_CURVES]
    if len(classes) == 2:  # The other's curve is this one's mirror image.
        shown = [0] if positive_class(classes, None) == 0 else [1]
    uris: list[str] = []
    with panels(len(splits), uris) as each:
        for axes, split in zip(each, splits, strict=True):
            chosen = (rows["split"] == split).to_numpy()
            for target in shown:
                truth = (rows["label"] == classes[target]).to_numpy()[chosen]
                if truth.any() and not truth.all():
                    false, true, _ = roc_curve(truth, probabilities[chosen, target])
                    style = {"color": f"C{target}", "label": f" {classes[target][:30]}"}
                    axes.plot(100 * false, 100 * true, **style)
            axes.plot([0, 100], [0, 100], color="grey", linestyle=":", label=" chance")
            axes.set(title=split, xlabel="False positive rate (%)", ylabel="Recall (%)")
            axes.legend(loc="lower right", fontsize="small")
    return uris


def _learning_curves(histories: list[History]) -> list[str]:
    uris: list[str] = []
    if not histories:
        return uris
    lines = {
        "Loss": {"train_loss": "training", "validation_loss": "validation"},
        "Validation score": {"accuracy": "accuracy", "balanced_accuracy": "balanced accuracy"},
    }
    with panels(2, uris) as both:
        for axes, (title, names) in zip(both, lines.items(), strict=True):
            for history in histories:
                epochs = pd.DataFrame(history)
                for number, (name, label) in enumerate(names.items()):
                    axes.plot(epochs["epoch"], epochs[name], f".-C{number}", label=label)
                axes.axvline(best_epoch(history), color="grey", linestyle=":", label="best epoch")
                if history is histories[0]:
                    axes.legend()
            axes.set(title=title, xlabel="Epoch")
            axes.locator_params(axis="x", integer=True)
    return uris


def _worst_mistakes(rows: pd.DataFrame, data: TrainingData) -> list[dict[str, Any]]:
    wrong = rows[rows["predicted"] != rows["label"]].nlargest(_MISTAKES, "confidence")
    known = data.originals.drop(columns=["predicted", "confidence"], errors="ignore")
    wrong = wrong[["id", "predicted", "confidence"]].merge(known, on="id")
    width, height = data.size
    size = (_THUMBNAIL, max(1, _THUMBNAIL * height // width)) if width > _THUMBNAIL else data.size
    wrong, images, _ = read_rows(wrong, size)
    return [
        {**row, "picture": image_uri(image)}
        for row, image in zip(wrong.to_dict("records"), images, strict=True)
    ]
