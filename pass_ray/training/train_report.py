"""The page and the closing lines of `train`."""

from typing import Any

import numpy as np

from pass_ray.io.images import resize
from pass_ray.reports.html import REPORT_FILE, image_uri, panels, percent, write_page
from pass_ray.runs.run_folder import Run
from pass_ray.training.trial import Lesson

_SCORES = {
    "accuracy": "Accuracy",
    "weighted_f1": "Weighted F1",
    "balanced_accuracy": "Balanced accuracy",
    "auc": "AUC",
    "quadratic_kappa": "Quadratic kappa",
}
_MISTAKES, _THUMBNAIL = 12, 160


def best_epoch(lesson: Lesson) -> int:
    return int(max(lesson.history(), key=lambda epoch: epoch["weighted_f1"])["epoch"])


def summarise(lesson: Lesson, metrics: dict[str, Any]) -> str:
    best = f"Epoch {best_epoch(lesson)} of {lesson.settings.epochs} was best on validation."
    return "\n".join([best, *score_lines(metrics)])


def score_lines(metrics: dict[str, Any]) -> list[str]:
    lines = []
    for split, found in metrics.items():
        low, high = map(percent, found["intervals"]["accuracy"])
        lines.append(
            f"  {split}: accuracy {percent(found['accuracy'])}% ({low} to {high}), "
            f"weighted F1 {percent(found['weighted_f1'])}%, on {found['rows']:,} patches"
        )
    return lines


def write_training_report(
    run: Run, lesson: Lesson, metrics: dict[str, Any], probabilities: np.ndarray, notes: list[str]
) -> None:
    write_page(
        run.path(REPORT_FILE),
        "train.html",
        record=run.record,
        notes=notes,
        metrics=metrics,
        scores={name: title for name, title in _SCORES.items() if name in metrics["validation"]},
        classes=lesson.card["classes"],
        best_epoch=best_epoch(lesson),
        curves=_curves(lesson),
        mistakes={split: _worst_mistakes(lesson, probabilities, split) for split in metrics},
    )


def _curves(lesson: Lesson) -> list[str]:
    history = lesson.history()
    uris: list[str] = []
    lines = {
        "Loss": {"train_loss": "training", "validation_loss": "validation"},
        "Validation score": {"accuracy": "accuracy", "weighted_f1": "weighted F1"},
    }
    with panels(2, uris) as both:
        for axes, (title, names) in zip(both, lines.items(), strict=True):
            for name, label in names.items():
                axes.plot(
                    range(1, len(history) + 1),
                    [epoch[name] for epoch in history],
                    ".-",
                    label=label,
                )
            axes.axvline(best_epoch(lesson), color="grey", linestyle=":", label="best epoch")
            axes.set(title=title, xlabel="Epoch")
            axes.locator_params(axis="x", integer=True)
            axes.legend()
    return uris


def _worst_mistakes(lesson: Lesson, probabilities: np.ndarray, split: str) -> list[dict[str, Any]]:
    rows = lesson.held_out.assign(called=probabilities.argmax(1), confidence=probabilities.max(1))
    wrong = rows[(rows["split"] == split) & (rows["called"] != rows["target"])]
    read, (width, height) = lesson.bank.reader(), lesson.bank.size
    size = (
        (_THUMBNAIL, max(1, _THUMBNAIL * height // width))
        if width > _THUMBNAIL
        else (width, height)
    )
    return [
        {
            **row,
            "predicted": lesson.card["classes"][row["called"]],
            "picture": image_uri(resize(read(row["slot"]), size)),
        }
        for row in wrong.nlargest(_MISTAKES, "confidence").to_dict("records")
    ]
