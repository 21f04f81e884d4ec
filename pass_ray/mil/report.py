"""The page and the closing lines of `mil`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pass_ray.evaluation.summary import at_chance, score_lines, with_interval
from pass_ray.messages import counted
from pass_ray.reports.html import REPORT_FILE, panels, percent, write_page
from pass_ray.runs.run_folder import Run

_MOST_WRONG = 50


def verdict(split: str, scores: Mapping[str, Any]) -> str:
    """What one entry of metrics.json shows, beside chance and beside the control."""
    if scores["auc"] is None:
        return f"{split}: the slides are all of one class, so there is no AUC."
    sentence = (
        f"{split}: AUC {with_interval(scores, 'auc')}, against "
        f"{with_interval(scores['mean_pooling'], 'auc')} for mean pooling."
    )
    bounds = scores["intervals"]["auc"]
    gain = scores["auc_gain"]["interval"]
    if not (bounds and gain):
        return f"{sentence} There are too few patients for an interval."
    if bounds[0] <= 0.5 and at_chance(scores):
        return f"{sentence} The model is not clearly better than chance."
    standing = "better than" if gain[0] > 0 else "worse than" if gain[1] < 0 else "different from"
    hedge = "not clearly " if gain[0] <= 0 <= gain[1] else ""
    points = 100 * scores["auc_gain"]["value"]
    return (
        f"{sentence} It is {hedge}{standing} that control: {points:+.1f} points "
        f"({percent(gain[0])} to {percent(gain[1])})."
    )


def summarise(metrics: Mapping[str, Any]) -> str:
    lines = [verdict(split, scores) for split, scores in metrics.items()]
    lines += score_lines(metrics, "slide")
    for split, scores in metrics.items():
        patients = scores["patients"]
        if patients and patients["rows"] < scores["rows"]:
            lines.append(
                f"  {split}, by patient: AUC {with_interval(patients, 'auc')}, balanced accuracy "
                f"{with_interval(patients, 'balanced_accuracy')}, on "
                f"{counted(patients['rows'], 'patient')}"
            )
    return "\n".join(lines)


def _score_table(scores: Mapping[str, Any]) -> pd.DataFrame:
    lines = {
        "Slides": scores,
        "Patients": scores["patients"],
        "Slides, by mean pooling (the control)": scores["mean_pooling"],
    }
    return pd.DataFrame(
        {
            "Scored": name,
            "Number": line["rows"],
            "AUC": with_interval(line, "auc"),
            "Balanced accuracy": with_interval(line, "balanced_accuracy"),
            "Accuracy": with_interval(line, "accuracy"),
        }
        for name, line in lines.items()
        if line
    )


def _confusion_table(scores: Mapping[str, Any], classes: Sequence[str]) -> pd.DataFrame:
    table = pd.DataFrame(scores["confusion"], columns=[f"Called {name}" for name in classes])
    table.insert(0, "Recall (%)", list(map(percent, scores["recall"].values())))
    table.insert(0, "Label", list(classes))
    return table


def _roc_curves(
    targets: np.ndarray, curves: Mapping[str, np.ndarray], classes: Sequence[str], shown: list[int]
) -> list[str]:
    from sklearn.metrics import roc_curve  # A second to import.

    uris: list[str] = []
    shown = [target for target in shown if 0 < np.mean(targets == target) < 1]
    if shown:
        with panels(len(shown), uris) as every:
            for axes, target in zip(every, shown, strict=True):
                for name, probabilities in curves.items():
                    alarms, hits, _ = roc_curve(targets == target, probabilities[:, target])
                    axes.plot(alarms, hits, label=name)
                axes.plot([0, 1], [0, 1], ":", color="grey", label="chance")
                axes.set(title=classes[target], xlabel="1 - specificity", ylabel="Sensitivity")
            every[0].legend(loc="lower right")
    return uris


def _wrong_calls(
    slides: pd.DataFrame, probabilities: np.ndarray, classes: Sequence[str]
) -> pd.DataFrame:
    """The most confident first, since those are the labels to check."""
    order = np.argsort(-probabilities.max(1), kind="stable")
    order = order[(probabilities.argmax(1) != slides["target"].to_numpy())[order]][:_MOST_WRONG]
    table = (
        slides[["id", "group", "label"]].iloc[order].set_axis(["Slide", "Patient", "Label"], axis=1)
    )
    table["Called"] = np.array(classes)[probabilities.argmax(1)[order]]
    table["Probability (%)"] = list(map(percent, probabilities.max(1)[order]))
    return table


def write_mil_report(
    run: Run,
    slides: pd.DataFrame,
    curves: Mapping[str, np.ndarray],
    metrics: Mapping[str, Any],
    classes: Sequence[str],
    positive: int | None,
    notes: list[str],
) -> None:
    """Write report.html. `curves` are the probabilities of `slides`: ours, then the control's."""
    ours = next(iter(curves.values()))
    shown = list(range(len(classes)))
    if len(classes) == 2:
        shown = [1 if positive is None else positive]
    sections = {}
    for split, scores in metrics.items():
        members = (slides["split"] == split).to_numpy()
        own = {name: probabilities[members] for name, probabilities in curves.items()}
        sections[split] = {
            "verdict": verdict(split, scores),
            "scores": _score_table(scores),
            "patients": scores["patients"],
            "confusion": _confusion_table(scores, classes),
            "plots": _roc_curves(slides["target"].to_numpy()[members], own, classes, shown),
            "wrong": _wrong_calls(slides[members], ours[members], classes),
        }
    write_page(run.path(REPORT_FILE), "mil.html", record=run.record, notes=notes, sections=sections)
