"""A sweep's balanced accuracy, against P and against the number of training groups."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pass_ray.evaluation.significance import Draws, balanced_accuracy
from pass_ray.reports.html import panels
from pass_ray.training.sweep_grid import Setting

BySplit = Mapping[str, Mapping[Setting, Draws]]
_STYLES = ("-", "--", ":", "-.")
_NUDGE = 0.03  # Of the distance between ticks, so that error bars do not hide each other.


def against_parts(by_split: BySplit) -> list[str]:
    """A picture for each backbone, recipe and number of groups. A control is a level band."""
    settings = list(dict.fromkeys(setting for draws in by_split.values() for setting in draws))
    ticks = sorted({setting.parts for setting in settings} - {0})
    uris: list[str] = []
    if len(ticks) < 2 and len({setting.train_groups for setting in settings}) > 1:
        return uris  # `against_groups` shows it all.
    for block in dict.fromkeys(setting._replace(method="", parts=0) for setting in settings):
        with panels(len(by_split), uris, sharey=True) as row:
            for axes, (split, draws) in zip(row, by_split.items(), strict=True):
                same = [each for each in draws if each._replace(method="", parts=0) == block]
                for number, method in enumerate(dict.fromkeys(each.method for each in same)):
                    line = [each for each in same if each.method == method]
                    style = {"color": f"C{number}", "label": method}
                    if line[0].parts:
                        places = [ticks.index(each.parts) + _NUDGE * number for each in line]
                        _draw_line(axes, places, [draws[each] for each in line], style)
                    else:
                        _draw_band(axes, draws[line[0]], style)
                groups = f", {block.train_groups} groups" if block.train_groups else ""
                title = f"{block.backbone}, {block.recipe}{groups}\n{split}"
                _finish(axes, title, "P, the number of donors", ticks)
            row[-1].legend(loc="upper left", bbox_to_anchor=(1, 1))
    return uris


def against_groups(by_split: BySplit) -> list[str]:
    """A picture for each split, if several numbers of training groups were tried."""
    uris: list[str] = []
    for split, draws in by_split.items():
        ticks = sorted({setting.train_groups for setting in draws})
        if len(ticks) < 2:
            continue
        lines = list(dict.fromkeys(setting._replace(train_groups=0) for setting in draws))
        models = list(dict.fromkeys((line.backbone, line.recipe) for line in lines))
        methods = list(dict.fromkeys((line.method, line.parts) for line in lines))
        with panels(len(models), uris, sharey=True) as row:
            for axes, model in zip(row, models, strict=True):
                for line in (line for line in lines if (line.backbone, line.recipe) == model):
                    number = methods.index((line.method, line.parts))
                    found = [n for n in ticks if line._replace(train_groups=n) in draws]
                    style = {
                        "color": f"C{number}",
                        "linestyle": _STYLES[number // 8 % len(_STYLES)],
                        "label": line.method + (f", P = {line.parts}" if line.parts else ""),
                    }
                    places = [ticks.index(count) + _NUDGE * number for count in found]
                    scored = [draws[line._replace(train_groups=count)] for count in found]
                    _draw_line(axes, places, scored, style)
                _finish(axes, f"{', '.join(model)}\n{split}", "Training groups", ticks)
            row[-1].legend(loc="upper left", bbox_to_anchor=(1, 1))
    return uris


def _draw_line(
    axes: Any, places: Sequence[float], settings: Sequence[Draws], style: dict[str, str]
) -> None:
    scores = list(map(balanced_accuracy, settings))
    means = [100 * score.mean for score in scores]
    errors = np.nan_to_num([100 * score.error for score in scores])
    axes.errorbar(places, means, errors, marker="o", capsize=3, **style)


def _draw_band(axes: Any, draws: Draws, style: dict[str, str]) -> None:
    score = balanced_accuracy(draws)
    mean = 100 * score.mean
    error = np.nan_to_num(100 * score.error)
    axes.axhline(mean, linestyle="--", **style)
    axes.axhspan(mean - error, mean + error, color=style["color"], alpha=0.12, linewidth=0)


def _finish(axes: Any, title: str, xlabel: str, ticks: Sequence[int]) -> None:
    axes.set(xlabel=xlabel, ylabel="Balanced accuracy (%)")
    axes.set_title(title, fontsize="medium")
    axes.set_xticks(range(len(ticks)), ticks)
    axes.set_xlim(-0.4, len(ticks) - 0.4)
