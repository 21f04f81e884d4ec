"""Which differences between a sweep's settings are more than the luck of seeds."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

SETTING = ["backbone", "recipe", "method", "parts"]
CHOSEN_BY = "validation_weighted_f1"
CONTROLS = ("none", "oversample")


@dataclass(frozen=True)
class Difference:
    """A mean paired difference, and the half width of its interval: NaN with one seed."""

    mean: float
    margin: float

    @property
    def clear(self) -> bool:
        return bool(abs(self.mean) > self.margin)


def by_seed(results: pd.DataFrame, score: str) -> pd.DataFrame:
    """Finished trials' scores, with a row for each setting and a column for each seed."""
    finished = results[results["status"] == "finished"]
    return finished.pivot_table(score, SETTING, "seed", sort=False)


def best_setting(results: pd.DataFrame) -> tuple:
    """The highest mean validation score, among the settings that finished the most seeds."""
    scores = by_seed(results, CHOSEN_BY)
    seeds = scores.count(axis=1)
    return tuple(scores[seeds == seeds.max()].mean(axis=1).idxmax())


def seed_variance(scores: pd.DataFrame) -> tuple[float, int]:
    """The variance, and its degrees of freedom, that neither setting nor seed explains."""
    setting, seed = np.nonzero(scores.notna().to_numpy())
    design = np.hstack([np.eye(len(scores))[setting], np.eye(scores.shape[1])[seed]])
    observed = scores.to_numpy()[setting, seed]
    effects, _, rank, _ = np.linalg.lstsq(design, observed)
    freedom = len(observed) - int(rank)
    return (
        float(np.sum((observed - design @ effects) ** 2)) / freedom if freedom else np.nan
    ), freedom


def differences(results: pd.DataFrame, score: str) -> dict[tuple[tuple, str], Difference]:
    """Each setting minus each control of its backbone and recipe, paired by seed.

    Intervals hold together at 95% (Bonferroni). Three seeds say little about one pair's variance,
    so it is pooled over the backbone and recipe, as in a randomised block design.
    """
    scores, pairs = by_seed(results, score), {}
    for block, same in scores.groupby(level=["backbone", "recipe"], sort=False):
        variance, freedom = seed_variance(same)
        rows = dict(same.iterrows())
        for control in CONTROLS:
            if (against := rows.get((*block, control, 0))) is not None:
                for setting, row in rows.items():
                    gaps = (row - against).dropna()
                    if len(gaps) and setting[2] not in ("none", control):
                        pairs[setting, control] = (
                            gaps.mean(),
                            np.sqrt(2 * variance / len(gaps)),
                            freedom,
                        )
    return {
        key: Difference(mean, error * stats.t.ppf(1 - 0.025 / len(pairs), freedom))
        for key, (mean, error, freedom) in pairs.items()
    }


def verdict(results: pd.DataFrame) -> str:
    """One sentence, from validation alone, that names the best P or says that none is."""
    scores = by_seed(results, CHOSEN_BY)
    stitched = results[(results["parts"] > 0) & (results["status"] == "finished")]
    if stitched.empty:
        return "No stitching trial finished, so there is no P to compare."
    setting = best_setting(stitched)
    backbone, recipe, method, parts = setting
    leader = f"{method} with P = {parts} on {backbone}"
    gaps = {
        control: gap
        for (key, control), gap in differences(results, CHOSEN_BY).items()
        if key == setting
    }
    variance, freedom = seed_variance(scores.xs((backbone, recipe), drop_level=False))
    if not gaps or not freedom:
        return f"No P is clearly better: {leader} leads, but a test takes a control and two seeds."
    if unbeaten := [name for name, gap in gaps.items() if not (gap.clear and gap.mean > 0)]:
        rival = "no stitching" if unbeaten[0] == "none" else "plain oversampling"
        return f"No P is clearly better: the best, {leader}, does not clearly beat {rival}."
    rivals = scores.xs((backbone, recipe, method))
    leads = [
        (rivals.loc[parts] - row).dropna() for other, row in rivals.iterrows() if other != parts
    ]
    critical = stats.t.ppf(1 - 0.025 / max(1, len(rivals) * (len(rivals) - 1) // 2), freedom)
    if all(
        len(lead) and lead.mean() > critical * np.sqrt(2 * variance / len(lead)) for lead in leads
    ):
        return f"P = {parts} is best: {leader} clearly beats its controls and any other P tried."
    return f"Stitching helps, but no P is clearly better than the others: {leader} leads."
