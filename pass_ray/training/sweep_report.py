"""A sweep's tables and plots, as a page, as Markdown and as LaTeX."""

import re
from collections.abc import Sequence

import pandas as pd

from pass_ray.evaluation.significance import balanced_accuracy, difference
from pass_ray.evaluation.summary import heading
from pass_ray.io import storage
from pass_ray.reports.html import REPORT_FILE, percent, write_page
from pass_ray.runs.run_folder import Run
from pass_ray.training.sweep_grid import Setting
from pass_ray.training.sweep_plots import against_groups, against_parts
from pass_ray.training.sweep_results import SweepResults
from pass_ray.training.trial import TrialKey
from pass_ray.training.verdict import CONTROLS, control_of, points

TABLE_FILES = ("table.md", "table.tex")
_SCORES = {"balanced_accuracy": "Bal. acc", "accuracy": "Acc", "weighted_f1": "F1"}


def trial_line(key: TrialKey, results: SweepResults) -> str:
    """How a trial that has just ended did."""
    outcome = results.trials[key].outcome()
    assert outcome
    if not (scores := results.scores(key)):
        return f"  {key.name}: {outcome.status}. {outcome.error or ''}".rstrip()
    found = (
        f"{split} {percent(scores.get(f'{split}_balanced_accuracy'))}%" for split in results.splits
    )
    return f"  {key.name}: balanced accuracy on {', '.join(found)} ({outcome.seconds:.0f} s)"


def write_sweep_report(
    run: Run, results: SweepResults, judged_on: str, verdict: str, notes: list[str]
) -> None:
    """Write report.html and the TABLE_FILES. `verdict` is about the split `judged_on`."""
    table = _scores(results)
    storage.write_bytes(run.path(TABLE_FILES[0]), as_markdown(table).encode())
    storage.write_bytes(run.path(TABLE_FILES[1]), as_latex(table).encode())
    shown = results.splits[results.splits.index(judged_on) :]
    trials = results.table()
    write_page(
        run.path(REPORT_FILE),
        "sweep.html",
        record=run.record,
        notes=notes,
        verdict=verdict,
        judged_on=judged_on,
        table=table,
        names=len(_names(results.settings).columns),
        best=results.settings.index(results.ranking()[0]),
        differences={
            heading(split, results.has_groups): _differences(results, split) for split in shown
        },
        by_groups=against_groups({split: results.draws(split) for split in shown}),
        by_parts=against_parts({split: results.draws(split) for split in shown}),
        unfinished=trials[trials["status"] != "finished"].to_dict("records"),
    )


def _names(settings: Sequence[Setting]) -> pd.DataFrame:
    cells = [[str(value or "-") for value in setting] for setting in settings]
    names = pd.DataFrame(cells, columns=["Model", "Recipe", "Method", "P", "Groups"])
    return names if any(each.train_groups for each in settings) else names.drop(columns="Groups")


def _scores(results: SweepResults) -> pd.DataFrame:
    def mean_and_std(setting: Setting, score: str) -> str:
        values = pd.Series(
            [results.scores(key).get(score) for key in results.finished_of(setting)], dtype=float
        )
        return percent(values.mean()) + (f" ± {percent(values.std())}" * (len(values) > 1))

    table = _names(results.settings)
    table["Trials"] = [str(len(results.finished_of(setting))) for setting in results.settings]
    for split in results.splits:
        for score, title in _SCORES.items():
            cells = [mean_and_std(setting, f"{split}_{score}") for setting in results.settings]
            table[f"{heading(split, results.has_groups)} {title} (%)"] = cells
    return table


def _differences(results: SweepResults, split: str) -> pd.DataFrame:
    """Each setting's own score, and its difference from its controls and from the first recipe."""
    draws = results.draws(split)
    first = results.settings[0]
    against = {
        f"against {words}": [control_of(setting, method) for setting in draws]
        for method, words in CONTROLS.items()
    }
    if len({(setting.backbone, setting.recipe) for setting in draws}) > 1:
        title = f"against {first.backbone}, {first.recipe}, {first.method}"
        against[title] = [first._replace(train_groups=setting.train_groups) for setting in draws]
    gaps = {
        title: [
            difference(draws[setting], draws.get(other, {})) if other != setting else None
            for setting, other in zip(draws, others, strict=True)
        ]
        for title, others in against.items()
    }
    comparisons = sum(gap is not None for column in gaps.values() for gap in column)
    table = _names(list(draws))
    table["Balanced accuracy"] = [points(balanced_accuracy(each))[1:] for each in draws.values()]
    for title, column in gaps.items():
        if any(column):
            table[title] = [
                points(gap) + " *" * (abs(gap.mean) > gap.margin(comparisons)) if gap else ""
                for gap in column
            ]
    return table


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
