"""The page and the closing lines of `transfer`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from pass_ray.data.feature_store import View
from pass_ray.detector.experiment import CONDITIONS
from pass_ray.detector.scores import SCORES
from pass_ray.evaluation.classes import positive_class
from pass_ray.evaluation.summary import score_lines
from pass_ray.models.model_config import DetectorConfig
from pass_ray.reports.html import LINE_COLOURS, REPORT_FILE, panels, percent, write_page
from pass_ray.runs.run_folder import Run

_HEADLINE = "balanced_accuracy"
_HEADLINE_LABEL = "Balanced accuracy (%)"
_PAIR = ["split", "hr", "lr", "sigma"]
_COLOURS = dict(zip(CONDITIONS, LINE_COLOURS, strict=True))


def _distinct(results: pd.DataFrame) -> pd.DataFrame:
    """Without the rows that would denoise a clean patch, which only repeat others."""
    return results[(results["sigma"] > 0) | ~results["condition"].str.startswith("bm3d")]


def _with_interval(results: pd.DataFrame, score: str) -> list[str]:
    """A narrow cell breaks before the bracket, and not inside it."""
    return [
        percent(mean) + ("" if np.isnan(low) else f" ({percent(low)}\xa0to\xa0{percent(high)})")
        for mean, low, high in results[[score, f"{score}_low", f"{score}_high"]].to_numpy()
    ]


def _by_condition(results: pd.DataFrame, cells: list[str]) -> pd.DataFrame:
    """A column for each condition that was run, and for σ if there was any noise."""
    table = results.assign(cell=cells).pivot(index=_PAIR, columns="condition", values="cell")
    table = table[[name for name in CONDITIONS if name in table]].fillna("")
    table = table.rename_axis(index=["Split", "HR", "LR", "σ"], columns=None).reset_index()
    return table if results["sigma"].any() else table.drop(columns="σ")


def summarise(results: pd.DataFrame, metrics: Mapping[str, Any]) -> str:
    """The least noisy results, and then the detector's."""
    shown = _distinct(results[results["sigma"] == results["sigma"].min()])
    table = _by_condition(shown, list(map(percent, shown[_HEADLINE])))
    lines = [f"{_HEADLINE_LABEL}:", table.to_string(index=False)]
    return "\n".join([*lines, "The detector, at its finest scale:", *score_lines(metrics)])


def cost_table(
    results: pd.DataFrame, config: DetectorConfig, seconds: Mapping[View, float]
) -> pd.DataFrame:
    """What each of the detector's views costs, beside its score on the first split.

    `seconds` are for one patch, and lack any view that this run did not compute.
    """
    width, height = config.size
    patches, unit = 1000.0, "1,000 patches"
    if config.field_um:
        patches, unit = 1e6 / (config.field_um**2 * height / width), "mm²"
    first = results[results["split"] == results["split"].iloc[0]]
    first = first[first["hr"] == first["hr"].min()]
    first = first.assign(cell=_with_interval(first, _HEADLINE))
    cells = {View(first["hr"].iloc[0]): first["cell"][first["condition"] == "hr"].iloc[0]}
    for low, sigma, cell in first[first["condition"] == "bm3d+pls"][["lr", "sigma", "cell"]].values:
        cells[View(low, sigma, sigma > 0)] = cell
    table = pd.DataFrame(
        {
            "Downsample": view.downsample,
            "σ": f"{view.sigma:g}",
            "Condition": "hr" if view == config.views[0] else "bm3d+pls" if view.sigma else "pls",
            f"Megapixels per {unit}": f"{patches * width * height / view.downsample**2 / 1e6:.3g}",
            f"Seconds per {unit}": f"{patches * seconds[view]:.3g}" if view in seconds else "n/a",
            _HEADLINE_LABEL: cell,
        }
        for view, cell in cells.items()
    )
    return table if results["sigma"].any() else table.drop(columns="σ")


def _plot(results: pd.DataFrame) -> str:
    """A panel for each pair of scales: against noise, or by condition if there is only one σ."""
    uris: list[str] = []
    pairs = results.groupby(["split", "hr", "lr"])
    against_noise = results["sigma"].nunique() > 1
    with panels(pairs.ngroups, uris, sharey=True) as every:
        for axes, ((split, high, low), pair) in zip(every, pairs, strict=True):
            (_draw_against_noise if against_noise else _draw_by_condition)(axes, pair)
            axes.set(title=f"{split}: HR {high}, LR {low}", ylabel=_HEADLINE_LABEL)
        if against_noise:
            every[min(2, len(every) - 1)].legend(loc="upper left", bbox_to_anchor=(1, 1))
    return uris[0]


def _draw_points(axes: Any, x: Any, rows: pd.DataFrame, condition: str, marker: str) -> None:
    mean, low, high = (100 * rows[_HEADLINE + suffix] for suffix in ("", "_low", "_high"))
    axes.errorbar(
        x,
        mean,
        [(mean - low).clip(0), (high - mean).clip(0)],
        fmt=marker + ("--" if condition.endswith("retrained") else "-"),
        color=_COLOURS[condition],
        elinewidth=0.8,
        label=condition,
    )


def _draw_against_noise(axes: Any, pair: pd.DataFrame) -> None:
    sigmas = np.unique(pair["sigma"])
    step = np.diff(sigmas).min() / 40  # Sideways, so that no interval hides another.
    for number, condition in enumerate(CONDITIONS):
        line = pair[pair["condition"] == condition]
        shift = step * (number - (len(CONDITIONS) - 1) / 2)
        _draw_points(axes, line["sigma"] + shift, line, condition, ".")
    axes.set(xlabel="σ", xticks=sigmas)


def _draw_by_condition(axes: Any, pair: pd.DataFrame) -> None:
    pair = _distinct(pair)
    for number, condition in enumerate(pair["condition"]):
        _draw_points(axes, [number], pair.iloc[[number]], condition, "o")
    axes.set_xticks(range(len(pair)), pair["condition"], rotation=30, ha="right")


def write_transfer_report(
    run: Run,
    results: pd.DataFrame,
    config: DetectorConfig,
    metrics: Mapping[str, Any],
    seconds: Mapping[View, float],
    examples: list[dict[str, str]],
    splitting: str,
    notes: list[str],
) -> None:
    """Write report.html. `splitting` is the sentence that says how the rows were divided."""
    shown = _distinct(results)
    tables = {score: _by_condition(shown, _with_interval(shown, score)) for score in SCORES}
    positive = positive_class(config.classes, config.positive)
    write_page(
        run.path(REPORT_FILE),
        "transfer.html",
        record=run.record,
        notes=notes,
        splitting=splitting,
        detector=[line.strip() for line in score_lines(metrics)],
        headline=tables.pop(_HEADLINE),
        tables=tables,
        noisy=bool(results["sigma"].any()),
        positive=None if positive is None else config.classes[positive],
        plot=_plot(results),
        examples=examples,
        costs=cost_table(results, config, seconds),
    )
