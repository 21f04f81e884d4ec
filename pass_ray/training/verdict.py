"""What a sweep shows about stitching, claiming only what was compared."""

from collections.abc import Mapping, Sequence

import numpy as np

from pass_ray.evaluation.significance import Draws, Estimate, difference
from pass_ray.messages import counted
from pass_ray.training.sweep_grid import Setting

CONTROLS = {"none": "no stitching", "oversample": "plain copies"}


def control_of(setting: Setting, method: str) -> Setting:
    return setting._replace(method=method, parts=0)


def points(gap: Estimate, comparisons: int = 1) -> str:
    """Such as "+1.7 ± 1.5"."""
    margin = gap.margin(comparisons)
    return f"{100 * gap.mean:+.1f}" + ("" if np.isnan(margin) else f" ± {100 * margin:.1f}")


def verdict(draws: Mapping[Setting, Draws], ranking: Sequence[Setting], has_groups: bool) -> str:
    """A line for each number of training groups, on the stitching that `ranking` puts first.

    Its intervals allow for every stitching setting that might have come first.
    """
    stitched = [setting for setting in ranking if setting.parts and setting in draws]
    if not stitched:
        return "No stitching trial finished, so nothing is known about stitching."
    lines = []
    for groups in sorted({setting.train_groups for setting in stitched}):
        leader = next(setting for setting in stitched if setting.train_groups == groups)
        opening = f"With {counted(groups, 'training group')}: " if groups else ""
        lines.append(opening + _on_leader(leader, draws, len(stitched)))
    if not has_groups:
        lines.append(
            "These are same-slide figures: with no groups, they say little of new patients."
        )
    return "\n".join(lines)


def _on_leader(leader: Setting, draws: Mapping[Setting, Draws], comparisons: int) -> str:
    name = f"{leader.method} with P = {leader.parts} ({leader.backbone}, {leader.recipe})"
    gaps = {
        words: gap
        for method, words in CONTROLS.items()
        if (gap := difference(draws[leader], draws.get(control_of(leader, method), {})))
    }
    if not gaps:
        return f"{name} has no control, so its gain is unknown. Add --method oversample."
    found = " and ".join(
        f"{points(gap, comparisons)} against {words}" for words, gap in gaps.items()
    )
    found = f"{name} is {found}, in points of balanced accuracy."
    if any(np.isnan(gap.error) for gap in gaps.values()):
        return f"Stitching can't be judged without two draws and two held-out groups: {found}"
    if not all(gap.is_above_zero(comparisons) for gap in gaps.values()):
        return f"Stitching is not clearly better: {found}"
    return f"Stitching helps: {found}{_on_parts(leader, draws)}"


def _on_parts(leader: Setting, draws: Mapping[Setting, Draws]) -> str:
    tried = [setting for setting in draws if setting._replace(parts=leader.parts) == leader]
    if len(tried) < 2:
        return ""
    leads = [difference(draws[leader], draws[other]) for other in tried if other != leader]
    values = ", ".join(str(setting.parts) for setting in tried)
    if all(lead and lead.is_above_zero(len(tried)) for lead in leads):
        return f" P = {leader.parts} is the best of {values}."
    return f" No P of {values} is clearly the best."
