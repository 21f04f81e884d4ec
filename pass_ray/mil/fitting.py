"""Fit a slide classifier on training slides alone, in memory that does not grow with their tiles.

Each slide has a random sample of its tiles in memory. A slide with more tiles than that is read
whole twice, one at a time: to add its highest-scoring tiles, and to be scored by an inner fold.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from pass_ray.evaluation.splits import inner_folds
from pass_ray.kernels.seeds import generator
from pass_ray.messages import require
from pass_ray.mil.attention import GatedAttention
from pass_ray.mil.bags import Bag, PackedBags, stitched_bags
from pass_ray.mil.discriminant import MOST_TOP_TILES, Discriminant
from pass_ray.mil.heads import Head, fit_mean_pooling, log_losses
from pass_ray.mil.model import Aggregator, BagClassifier, project
from pass_ray.models.affine import Affine, fit_projection
from pass_ray.settings.mil import MilSettings

AggregatorName = Literal["discriminant", "attention"]
_COMPONENTS = 128
_PROJECTION_TILES = 20_000
_WHITENING = 0.15  # Components are divided by this power of their variance. 0.5 would be in full.
_INNER_FOLDS = 5
# For each of an aggregator's statistics. A lesion widens a slide's scores whatever its stain does
# to their mean, so the discriminant's spread is trusted most until the slides say otherwise.
_PRIOR_SLOPES = {"discriminant": (0.3, 0.0, 0.7), "attention": (1.0,)}
_ADDED_TILES = 4 * MOST_TOP_TILES  # With room for the refitted score to prefer others.


class Tiles(NamedTuple):
    """Some or all of a slide's tiles."""

    features: np.ndarray
    corners: np.ndarray


@dataclass(frozen=True)
class TrainingSlide:
    sample: Tiles
    positions: np.ndarray
    """Where the sample's tiles are among all the slide's."""
    tiles: int
    mean: np.ndarray
    """The mean features of all of them."""
    read: Callable[[], Tiles]
    """Reads all of them."""
    target: int

    @property
    def is_whole(self) -> bool:
        return len(self.positions) == self.tiles


class Fit(NamedTuple):
    classifier: BagClassifier
    aggregator: AggregatorName
    control: Affine
    """The mean-pooling control's logits, from a slide's mean features."""
    checked: np.ndarray
    """The positions of the slides that an inner fold held out."""
    probabilities: np.ndarray
    """What those folds gave them."""


def fit_classifier(
    slides: Sequence[TrainingSlide],
    units: np.ndarray,
    classes: int,
    sought: Sequence[int],
    settings: MilSettings,
) -> Fit:
    """Fit on `slides`, whose patients are `units`, looking for tiles of the classes `sought`.

    The aggregator is chosen, and its head fitted, on inner folds of whole patients.

    Raises:
        InputError: If no inner fold leaves every class to learn from.
    """
    targets = np.array([slide.target for slide in slides])
    folds = inner_folds(targets, units, _INNER_FOLDS)
    folds = [(train, held) for train, held in folds if len(set(targets[train])) == classes]
    require(folds, "There are too few patients of each class to check a model on. Add some.")
    projection = _fit_projection(slides, settings.seed)
    bags = _training_bags(slides, projection, classes, sought)

    def fit(rows: Sequence[int], names: Sequence[AggregatorName]) -> dict[str, Aggregator]:
        packed = PackedBags(_with_added_bags([bags[r] for r in rows], classes, sought, settings))
        return {
            name: GatedAttention.fit(packed, classes, generator(settings.seed, "attention"))
            if name == "attention"
            else Discriminant.fit(packed, classes, sought)
            for name in names
        }

    names: list[AggregatorName] = (
        ["discriminant", "attention"] if settings.aggregator == "auto" else [settings.aggregator]
    )
    statistics: dict[str, list[np.ndarray]] = {name: [] for name in names}
    for train, held in folds:
        aggregators = fit(train.tolist(), names)
        for row in held:
            slide = slides[row]
            whole = (
                bags[row].points if slide.is_whole else project(slide.read().features, projection)
            )
            for name, aggregator in aggregators.items():
                statistics[name].append(aggregator.statistics(whole))
    checked = np.concatenate([held for _, held in folds])
    heads = {
        name: Head.fit(np.array(statistics[name]), targets[checked], _PRIOR_SLOPES[name])
        for name in names
    }
    probabilities = {name: heads[name](np.array(statistics[name])) for name in names}
    first, last = (log_losses(probabilities[names[at]], targets[checked]) for at in (0, -1))
    chosen = names[-1] if _is_clearly_positive(first - last) else names[0]
    aggregator = fit(range(len(bags)), [chosen])[chosen]
    return Fit(
        BagClassifier(projection, aggregator, heads[chosen], np.array(sought)),
        chosen,
        fit_mean_pooling(np.array([slide.mean for slide in slides]), targets, folds),
        checked,
        probabilities[chosen],
    )


def _is_clearly_positive(gains: np.ndarray) -> bool:
    """By over one standard error, the usual margin before cross-validation takes a larger model."""
    return bool(gains.mean() > gains.std() / np.sqrt(len(gains)))


def _fit_projection(slides: Sequence[TrainingSlide], seed: int) -> Affine:
    rng = generator(seed, "projection")
    allowance = -(-_PROJECTION_TILES // len(slides))
    samples = (slide.sample.features for slide in slides)
    features = np.concatenate([each[rng.permutation(len(each))[:allowance]] for each in samples])
    projection = fit_projection(features, _COMPONENTS)
    scale = (projection(features).var(0) + np.float32(1e-12)) ** -_WHITENING
    return Affine(projection.weights * scale, projection.bias * scale)


def _training_bags(
    slides: Sequence[TrainingSlide], projection: Affine, classes: int, sought: Sequence[int]
) -> list[Bag]:
    """Each slide's sample, and the suspicious tiles that the sample missed."""
    bags = [
        Bag(
            project(slide.sample.features, projection),
            slide.sample.corners,
            np.ones(len(slide.positions), bool),
            slide.tiles,
            slide.target,
        )
        for slide in slides
    ]
    if all(slide.is_whole for slide in slides):
        return bags
    first = Discriminant.fit(PackedBags(bags), classes, sought)
    for index, (slide, bag) in enumerate(zip(slides, bags, strict=True)):
        if not slide.is_whole:
            features, corners = slide.read()
            points = project(features, projection)
            highest = np.argsort(-first.tile_scores(points)[:, sought], axis=0)[:_ADDED_TILES]
            added = np.setdiff1d(highest, slide.positions)
            bags[index] = replace(
                bag,
                points=np.concatenate([bag.points, points[added]]),
                corners=np.concatenate([bag.corners, corners[added]]),
                is_random=np.append(bag.is_random, np.zeros(len(added), bool)),
            )
    return bags


def _with_added_bags(
    bags: list[Bag], classes: int, sought: Sequence[int], settings: MilSettings
) -> list[Bag]:
    """`bags`, and those that --method makes from them."""
    if settings.method == "none":
        return bags
    if settings.method == "oversample":
        return bags + bags
    guide = Discriminant.fit(PackedBags(bags), classes, sought)
    rng = generator(settings.seed, "stitched bags")
    return bags + stitched_bags(bags, settings.parts, guide.tile_scores, rng)
