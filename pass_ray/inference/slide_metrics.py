"""Scores for scanned slides, as far as labels and annotations allow, with intervals by group."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pass_ray.evaluation.intervals import Blocks, interval, standard_errors
from pass_ray.evaluation.metrics import Scorer, evaluate_splits
from pass_ray.inference.froc import FALSE_POSITIVES_PER_SLIDE, FrocCurve
from pass_ray.inference.plan import ScanPlan
from pass_ray.inference.slide_summary import FAILED, SlideSummary
from pass_ray.inference.tile_metrics import as_classes, read_false_positives, read_sample
from pass_ray.inference.truth import has_slide_label_only, is_positive

_TILE_COLUMNS = ["slide", "group", "label", "tumor", "map_probability"]


def score_cohort(path: str, slides: Sequence[SlideSummary], plan: ScanPlan) -> dict[str, Any]:
    """metrics.json: the scores of unseen slides, with those of any seen ones under `seen`.

    `path` is predictions.parquet. The result is empty if nothing can be scored.
    """
    if plan.classifies_slides:
        return _with_seen_apart(slides, lambda members: _score_classes(members, plan))
    total = sum(slide.tiles_read for slide in slides)
    if not total or all(slide.is_positive is None and not slide.has_outlines for slide in slides):
        return {}
    tiles, probabilities = read_sample(path, _TILE_COLUMNS, total)
    most = round(max(FALSE_POSITIVES_PER_SLIDE) * len(slides)) + 1
    false_positives = read_false_positives(path, most)

    def score(members: Sequence[SlideSummary]) -> dict[str, Any]:
        chosen = tiles["slide"].isin([slide.slide for slide in members]).to_numpy()
        scores = _Scores(members)
        scores.add_tiles(tiles[chosen], probabilities[chosen], plan, sampled=len(tiles) < total)
        scores.add_calls()
        scores.add_dice()
        scores.add_froc(false_positives)
        return scores.metrics

    return _with_seen_apart(slides, score)


def _with_seen_apart(
    slides: Sequence[SlideSummary], score: Callable[[Sequence[SlideSummary]], dict[str, Any]]
) -> dict[str, Any]:
    seen = score([slide for slide in slides if slide.seen])
    return score([slide for slide in slides if not slide.seen]) | ({"seen": seen} if seen else {})


def _score_classes(slides: Sequence[SlideSummary], plan: ScanPlan) -> dict[str, Any]:
    """For a model of whole slides."""
    cohort = _Cohort.of(slides, lambda slide: slide.status if slide.call is None else "")
    known = [(slide.true_class or slide.label, slide.group) for slide in cohort.counted]
    rows = pd.DataFrame(known, columns=["label", "group"]).assign(split="slides")
    probabilities = np.array([list(slide.probabilities.values()) for slide in cohort.counted])
    metrics = evaluate_splits(rows, probabilities, plan.config.classes, plan.config.ordered)
    if metrics:
        metrics["slides"]["not_assessed"] = dict(cohort.left_out)
    return metrics


@dataclass(frozen=True)
class _Cohort:
    """The slides that one score counts, and how many it leaves out for each reason."""

    counted: list[SlideSummary]
    left_out: Counter[str]

    @classmethod
    def of(
        cls, slides: Sequence[SlideSummary], why_not: Callable[[SlideSummary], str]
    ) -> "_Cohort":
        counted = [slide for slide in slides if not why_not(slide)]
        return cls(counted, Counter(filter(None, map(why_not, slides))))


class _Scores:
    """Gathers the scores of some slides in `metrics`."""

    def __init__(self, slides: Sequence[SlideSummary]) -> None:
        self._slides = slides
        self.metrics: dict[str, Any] = {}

    def add_tiles(
        self, tiles: pd.DataFrame, probabilities: np.ndarray, plan: ScanPlan, sampled: bool
    ) -> None:
        inherited = has_slide_label_only(tiles).to_numpy()
        tiles = tiles.assign(label=tiles["label"].mask(inherited, ""), split="tiles")
        classes = plan.config.classes
        own = tiles.assign(label=as_classes(tiles["label"], classes))[~inherited]
        self.metrics |= evaluate_splits(own, probabilities[~inherited], classes)
        if "tiles" in self.metrics:
            self.metrics["tiles"] |= {"slide_label_only": int(inherited.sum()), "sampled": sampled}
        targets = tiles["label"].map(is_positive(classes, plan.positive_names))
        known = tiles[targets.notna()]
        if targets.nunique() == 2:
            scorer = _binary_scorer(targets.dropna().to_numpy(int), known["map_probability"])
            self._add("map_auc", lambda weights: scorer(weights)["auc"], known["group"].to_numpy())
            left_out = {"slide label only": inherited.sum()}
            left_out["unlabelled or of an unknown class"] = (targets.isna() & ~inherited).sum()
            self._count("map_auc", "tiles", len(known), left_out)

    def add_calls(self) -> None:
        cohort = _Cohort.of(self._slides, _why_not_ranked)
        slides = cohort.counted
        targets = np.array([slide.is_positive for slide in slides], int)
        if len(set(targets)) == 2:
            scorer = _binary_scorer(targets, [slide.score for slide in slides])
            self._add_by_slide("slide_auc", lambda weights: scorer(weights)["auc"], cohort)
        for name, truth in (("sensitivity", True), ("specificity", False)):
            same = [slide for slide in self._slides if slide.is_positive is truth]
            cohort = _Cohort.of(same, lambda slide: slide.status if slide.call is None else "")
            self._add_mean(name, [slide.call == truth for slide in cohort.counted], cohort)

    def add_dice(self) -> None:
        cohort = _Cohort.of(self._slides, _why_no_dice)
        self._add_mean("dice", [slide.dice for slide in cohort.counted], cohort)
        self._add_mean("lesion_dice", [slide.lesion_dice for slide in cohort.counted], cohort)

    def add_froc(self, false_positives: Mapping[str, np.ndarray]) -> None:
        cohort = _Cohort.of(self._slides, _why_not_outlined)
        slides = cohort.counted
        hits = [np.array(slide.hits) for slide in slides]
        if lesions := sum(map(len, hits)):
            false = [false_positives.get(slide.slide, np.empty(0)) for slide in slides]
            curve = FrocCurve(hits, false)
            self._add_by_slide("froc", lambda weights: curve.sensitivities(weights).mean(), cohort)
            found = curve.sensitivities(np.ones(len(slides))).tolist()
            self.metrics["lesions"] = lesions
            self.metrics["sensitivity_by_false_positives"] = dict(
                zip(FALSE_POSITIVES_PER_SLIDE, found, strict=True)
            )

    def _add_mean(self, name: str, values: Sequence[Any], cohort: _Cohort) -> None:
        if values:
            numbers = np.array(values, float)
            self._add_by_slide(name, lambda weights: weights @ numbers / weights.sum(), cohort)

    def _add_by_slide(
        self, name: str, score: Callable[[np.ndarray], float], cohort: _Cohort
    ) -> None:
        self._add(name, score, np.array([slide.group for slide in cohort.counted]))
        self._count(name, "slides", len(cohort.counted), cohort.left_out)

    def _add(self, name: str, score: Callable[[np.ndarray], float], groups: np.ndarray) -> None:
        blocks = Blocks.of(groups)
        value = float(score(np.ones(len(groups))))
        error = float(standard_errors(lambda weights: {name: score(weights)}, blocks)[name])
        # A jackknife sees no doubt in a perfect score, and too little in a rate of few slides.
        is_rate = name in ("sensitivity", "specificity") or value in (0, 1)
        bounds = interval(value, error, blocks, len(groups) if is_rate else None)
        self.metrics[name] = value
        self.metrics.setdefault("intervals", {})[name] = bounds

    def _count(self, name: str, unit: str, count: int, left_out: Mapping[str, Any]) -> None:
        reasons = {reason: int(number) for reason, number in left_out.items() if number}
        self.metrics.setdefault("counted", {})[name] = {unit: count, "left_out": reasons}


def _why_not_ranked(slide: SlideSummary) -> str:
    if slide.score is None:
        return slide.status
    return "no known label" if slide.is_positive is None else ""


def _why_not_outlined(slide: SlideSummary) -> str:
    if slide.status == FAILED:
        return FAILED
    return "not fully annotated" if slide.hits is None else ""


def _why_no_dice(slide: SlideSummary) -> str:
    return _why_not_outlined(slide) or ("no true lesion" if slide.dice is None else "")


def _binary_scorer(targets: np.ndarray, scores: Any) -> Scorer:
    scores = np.asarray(scores, float)
    return Scorer(targets, np.column_stack([1 - scores, scores]))
