"""A sweep's Table 1, as a page, as Markdown and as LaTeX."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from pass_ray.evaluation.significance import (
    CHOSEN_BY,
    CONTROLS,
    SETTING,
    Difference,
    best_setting,
    by_seed,
    differences,
    verdict,
)
from pass_ray.io import storage
from pass_ray.reports.html import REPORT_FILE, panels, percent, write_page
from pass_ray.runs.run_folder import Run

TABLE_FILES = ("table.md", "table.tex")
_NAMES = ["Model", "Recipe", "Method", "P"]


def write_sweep_report(
    run: Run, results: pd.DataFrame, splits: Sequence[str], notes: list[str]
) -> None:
    settings = list(results[SETTING].drop_duplicates().itertuples(index=False, name=None))
    table = _table(results, settings, splits)
    storage.write_bytes(run.path(TABLE_FILES[0]), as_markdown(table).encode())
    storage.write_bytes(run.path(TABLE_FILES[1]), as_latex(table).encode())
    write_page(
        run.path(REPORT_FILE),
        "sweep.html",
        record=run.record,
        notes=notes,
        verdict=verdict(results),
        table=table,
        best=settings.index(best_setting(results)),
        differences=_differences(results, settings, splits),
        plots=_plots(results, splits),
        unfinished=results[results["status"] != "finished"].to_dict("records"),
    )


def _named(settings: list[tuple]) -> pd.DataFrame:
    return pd.DataFrame([(*names, str(parts or "-")) for *names, parts in settings], columns=_NAMES)


def _table(results: pd.DataFrame, settings: list[tuple], splits: Sequence[str]) -> pd.DataFrame:
    def spread(scores: pd.Series) -> str:
        return percent(scores.mean()) + (
            f" ± {percent(scores.std())}" if scores.count() > 1 else ""
        )

    table = _named(settings)
    table["Seeds"] = (
        by_seed(results, CHOSEN_BY).reindex(settings).count(axis=1).astype(str).tolist()
    )
    for split in splits:
        for score, title in (("accuracy", "Acc"), ("weighted_f1", "F1")):
            scores = by_seed(results, f"{split}_{score}").reindex(settings)
            table[f"{split} {title} (%)"] = scores.apply(spread, axis=1).tolist()
    return table


def _differences(
    results: pd.DataFrame, settings: list[tuple], splits: Sequence[str]
) -> pd.DataFrame:
    def shown(gap: Difference | None) -> str:
        if gap is None:
            return ""
        margin = "" if np.isnan(gap.margin) else f" ± {percent(gap.margin)}"
        return f"{100 * gap.mean:+.1f}{margin}{' *' * gap.clear}"

    table = _named(settings)
    for split in splits:
        score, title = (CHOSEN_BY, "F1") if split == "validation" else (f"{split}_accuracy", "Acc")
        found = differences(results, score)
        for control in CONTROLS:
            if any(cells := [shown(found.get((setting, control))) for setting in settings]):
                table[f"{split} {title} against {control}"] = cells
    return table[(table.iloc[:, len(_NAMES) :] != "").any(axis=1)]


def _plots(results: pd.DataFrame, splits: Sequence[str]) -> list[str]:
    uris: list[str] = []
    finished = results[results["status"] == "finished"]
    parts = sorted(set(results["parts"]) - {0})
    for (backbone, recipe), block in finished.groupby(["backbone", "recipe"], sort=False):
        with panels(len(splits), uris, sharey=True) as row:
            for axes, split in zip(row, splits, strict=True):
                for index, (method, same) in enumerate(block.groupby("method", sort=False)):
                    scores = (100 * same[f"{split}_accuracy"]).groupby(same["parts"])
                    means, style = scores.mean(), {"color": f"C{index}", "label": method}
                    if 0 in means.index:
                        axes.axhline(means[0], linestyle="--", **style)
                    else:
                        places = [parts.index(count) + 0.04 * (index - 2) for count in means.index]
                        axes.errorbar(places, means, scores.std(), marker="o", capsize=3, **style)
                axes.set(title=f"{backbone}, {recipe}: {split}", xlabel="P", ylabel="Accuracy (%)")
                axes.set_xticks(range(len(parts)), parts)
            row[-1].legend(loc="upper left", bbox_to_anchor=(1, 1))
    return uris


def as_markdown(table: pd.DataFrame) -> str:
    rows = [
        [re.sub(r"([\\|<>*`\[\]])", r"\\\1", cell) for cell in row]
        for row in [table.columns, *table.to_numpy()]
    ]
    rows.insert(1, ["---"] * table.shape[1])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def as_latex(table: pd.DataFrame) -> str:
    styled = table.style.hide().format(escape="latex").format_index(escape="latex", axis=1)
    return str(styled.to_latex(hrules=True)).replace("±", r"$\pm$")
