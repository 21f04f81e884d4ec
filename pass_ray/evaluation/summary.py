"""The entries of metrics.json, in words."""

from collections.abc import Mapping
from typing import Any

from pass_ray.messages import counted, name_some, tally
from pass_ray.reports.html import percent

_MOST_RECALLS = 20


def with_interval(scores: Mapping[str, Any], name: str) -> str:
    """Such as "81.2% (74.0 to 88.4)", for one entry of metrics.json."""
    bounds = scores["intervals"][name]
    suffix = f" ({percent(bounds[0])} to {percent(bounds[1])})" if bounds else ""
    return f"{percent(scores[name])}%{suffix}"


def heading(split: str, has_groups: bool) -> str:
    """A split's title. With no groups, one slide may be on both sides, and the title says so."""
    return split if has_groups else f"{split} (same-slide)"


def at_chance(scores: Mapping[str, Any]) -> bool:
    """Whether the balanced accuracy has an interval, and guessing would reach it."""
    bounds = scores["intervals"]["balanced_accuracy"]
    classes = sum(recall is not None for recall in scores["recall"].values())
    return bool(bounds and classes > 1 and bounds[0] <= 1 / classes)


def caveats(scores: Mapping[str, Any]) -> list[str]:
    """What a reader must know before trusting one entry's figures."""
    sentences = []
    if scores["groups"] == 1:
        sentences.append("One group gives no interval, and says little about new patients.")
    if scores["groups"] is None:
        sentences.append(
            "No groups are known, so these figures flatter, and say little of new slides."
        )
    if at_chance(scores):
        sentences.append("This is not clearly better than chance.")
    if left_out := scores.get("left_out"):
        named = {label or "unlabelled": count for label, count in left_out.items()}
        sentences.append(f"Not scored, having none of the model's classes: {tally(named)}.")
    return sentences


def score_lines(metrics: Mapping[str, Any], noun: str = "patch") -> list[str]:
    """A few indented lines for each split. `noun` is what a row is."""
    lines = []
    for split, scores in metrics.items():
        groups = f" of {counted(scores['groups'], 'group')}" if scores["groups"] else ""
        recalls = (f"{name} {percent(value)}" for name, value in scores["recall"].items())
        lines += [
            f"  {heading(split, bool(groups))}: balanced accuracy "
            f"{with_interval(scores, 'balanced_accuracy')}, "
            f"accuracy {percent(scores['accuracy'])}%, on {counted(scores['rows'], noun)}{groups}",
            f"    Recall (%): {name_some(recalls, _MOST_RECALLS)}",
            *(f"    {sentence}" for sentence in caveats(scores)),
        ]
    return lines
