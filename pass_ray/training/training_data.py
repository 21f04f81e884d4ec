"""What a training job has to work with, settled before Ray starts."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from pass_ray.data.manifest import load_manifest, refuse_leaks
from pass_ray.data.scale import commonest_size, field_width
from pass_ray.evaluation.classes import class_map
from pass_ray.evaluation.splits import with_validation
from pass_ray.io.images import Size
from pass_ray.io.names import TRAIN
from pass_ray.io.rows import is_stitched, places
from pass_ray.messages import counted, name_some, require, say
from pass_ray.settings.train import LearningSettings

_LARGEST_DEFAULT_SIDE = 512


@dataclass(frozen=True)
class TrainingData:
    """Labelled `originals`, with a validation split, apart from the `stitched` rows given."""

    originals: pd.DataFrame
    stitched: pd.DataFrame
    classes: list[str]
    ordered: bool
    size: Size
    field_um: float | None
    rows: pd.DataFrame
    notes: list[str]


def load_corpus(data: Sequence[str | pd.DataFrame], settings: LearningSettings) -> TrainingData:
    rows = _combine([load_manifest(source, settings) for source in data])
    if unlabelled := (rows["label"] == "").sum():
        say(f"Left out {counted(unlabelled, 'row')} with no label.")
    rows = rows[rows["label"] != ""]
    require(len(rows), "No patch has a label.")
    stitched = is_stitched(rows)
    require(
        not stitched.all(),
        "These patches are all stitched, and can't be validated on. Give the originals too: "
        "pass-ray train DATA SYNTH_OUT OUT",
    )
    require(
        (rows["split"][~stitched] == TRAIN).any(),
        "There are no labelled patches in the train split.",
    )
    classes, ordered = class_map(rows["label"], settings.ordered)
    originals, note = with_validation(rows[~stitched], settings.seed)
    train, notes = originals[originals["split"] == TRAIN], [note] if note else []
    if unseen := sorted(set(classes) - set(train["label"])):
        notes.append(f"No training patch is of class {name_some(unseen)}, so it can't be learned.")
        say(notes[-1])
    width, height = commonest_size(train, announce=not settings.size)
    scale = min(1, _LARGEST_DEFAULT_SIDE / max(width, height))
    size = (settings.size or round(width * scale), settings.size or round(height * scale))
    require(min(size) >= 32, "The patches are under 32 px a side. Give a --size.")
    field = field_width(train, width, settings.mpp)
    return TrainingData(originals, rows[stitched], classes, ordered, size, field, rows, notes)


def _combine(manifests: list[pd.DataFrame]) -> pd.DataFrame:
    rows = manifests[0]
    for number, more in enumerate(manifests[1:], 2):
        ids = more["id"].mask(more["id"].isin(rows["id"]), f"{number}:" + more["id"])
        rows = pd.concat([rows, more.assign(id=ids)], ignore_index=True)
    if len(manifests) > 1:
        refuse_leaks(rows)
        rows = rows[~places(rows).duplicated()]
    return rows
