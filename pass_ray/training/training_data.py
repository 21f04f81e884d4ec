"""What a training job has to work with, settled before Ray starts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd

from pass_ray.data.manifest import load_manifest, refuse_leaks
from pass_ray.data.scale import commonest_size, field_width, working_size
from pass_ray.data.tile_index import read_tile_index
from pass_ray.evaluation.classes import class_map
from pass_ray.io.images import Size
from pass_ray.io.names import TRAIN
from pass_ray.io.rows import is_stitched, places
from pass_ray.kernels.seeds import generator
from pass_ray.messages import counted, require, say, tally
from pass_ray.runs.record import read_record
from pass_ray.settings import SynthSettings
from pass_ray.settings.train import LearningSettings

_LARGEST_DEFAULT_SIDE = 512  # The stitching paper's.
MOST_ROWS = 300_000  # Tiles whose rows fit, with torch, in a driver of 2 GB.
_TRAINING_FRACTION = 0.75  # Of a sample. More held-out tiles would narrow no interval.
_SMALLEST_SIDE = 32  # A CNN halves its input five times.


@dataclass(frozen=True)
class TrainingData:
    """The labelled rows of DATA, each with its class number as `target`."""

    originals: pd.DataFrame
    """Sorted by id, so that no draw depends on the manifest's order."""
    stitched: pd.DataFrame
    """The rows that `synth` made, with its `method`."""
    classes: list[str]
    ordered: bool
    size: Size
    native_size: Size
    field_um: float | None


def read_labelled_rows(
    data: Sequence[str | pd.DataFrame], settings: LearningSettings
) -> pd.DataFrame:
    """One manifest of every DATA's labelled rows. Raises InputError for a leak, or if none is."""
    rows = _combine([_with_method(_load(source, settings), source) for source in data])
    if unlabelled := (rows["label"] == "").sum():
        say(f"Left out {counted(unlabelled, 'row')} with no label.")
    rows = rows[rows["label"] != ""]
    require(len(rows), "No patch has a label.")
    return rows


def training_data(
    rows: pd.DataFrame, settings: LearningSettings, native: Size | None = None
) -> TrainingData:
    """Find the classes and the scale of labelled `rows`, whose `native` size may be known.

    Raises:
        InputError: If they can't be trained on.
    """
    stitched = is_stitched(rows)
    require(
        not stitched.all(),
        "These patches are all stitched, and can't be validated on. Give the originals too: "
        "pass-ray train DATA SYNTH_OUT OUT",
    )
    classes, ordered = class_map(rows["label"], settings.ordered)
    rows = rows.assign(target=pd.Index(classes).get_indexer(rows["label"]))
    originals = rows[~stitched].drop(columns=["sources", "source_ids", "method"], errors="ignore")
    originals = originals.sort_values("id", ignore_index=True)
    train = originals if settings.folds else originals[originals["split"] == TRAIN]
    require(len(train), "There are no labelled patches in the train split.")
    native = native or commonest_size(train, announce=not settings.size)
    scale = min(1, _LARGEST_DEFAULT_SIDE / max(native))
    size = working_size((round(native[0] * scale), round(native[1] * scale)), settings.size)
    require(
        min(size) >= _SMALLEST_SIDE,
        f"The patches are under {_SMALLEST_SIDE} px a side. Give a --size.",
    )
    field = field_width(originals, native[0], settings.mpp)
    return TrainingData(originals, rows[stitched], classes, ordered, size, native, field)


def _load(source: str | pd.DataFrame, settings: LearningSettings) -> pd.DataFrame:
    """DATA's manifest or, of a cohort too large to hold, an even sample of its labelled tiles."""
    index = read_tile_index(source, settings)
    if not index or index.slides["tiles"].sum() <= MOST_ROWS:
        return load_manifest(source, settings)
    labelled = index.counts.drop(columns="", errors="ignore")
    splits = index.slides["split"].unique()
    fractions = dict.fromkeys(splits, 1 / len(splits))
    if TRAIN in splits and len(splits) > 1 and not settings.folds:
        fractions = dict.fromkeys(splits, (1 - _TRAINING_FRACTION) / (len(splits) - 1))
        fractions[TRAIN] = _TRAINING_FRACTION
    each = MOST_ROWS / max(1, labelled.shape[1])
    most = {split: int(each * fraction) for split, fraction in fractions.items()}
    rows = replace(index, counts=labelled).sample(most, generator(settings.seed, "tiles"))
    say(
        f"Using {len(rows):,} of {counted(int(labelled.sum().sum()), 'labelled tile')}, drawn by "
        f"the seed: of each class, at most {tally(most)}. `predict` scores every tile."
    )
    return rows


def _with_method(rows: pd.DataFrame, source: str | pd.DataFrame) -> pd.DataFrame:
    """Say how stitched rows were made, in case one must be made again from other donors."""
    if not is_stitched(rows).any():
        return rows
    record = read_record(source) if isinstance(source, str) else None
    method = (record or {}).get("settings", {}).get("method", SynthSettings.method)
    return rows.drop(columns="regions", errors="ignore").assign(method=method)


def _combine(manifests: list[pd.DataFrame]) -> pd.DataFrame:
    rows = manifests[0]
    for number, more in enumerate(manifests[1:], 2):
        ids = more["id"].mask(more["id"].isin(rows["id"]), f"{number}:" + more["id"])
        rows = pd.concat([rows, more.assign(id=ids)], ignore_index=True)
    if len(manifests) > 1:
        refuse_leaks(rows)
        rows = rows[~places(rows).duplicated()]
    return rows
