"""The slides that `mil` learns from: where their features are, their labels, and their folds."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from pass_ray.data.feature_store import open_files, slide_file
from pass_ray.data.folders import users_files
from pass_ray.data.groups import find_groups
from pass_ray.data.manifest import refuse_leaks
from pass_ray.data.tables import require_chosen_columns
from pass_ray.evaluation.splits import assign_folds
from pass_ray.io import storage
from pass_ray.io.images import UnreadableError
from pass_ray.io.names import CROSS_VALIDATION, TRAIN, VALIDATION
from pass_ray.io.rows import TEXT_COLUMNS
from pass_ray.messages import counted, name_some, require, say
from pass_ray.mil.sources import H5_SUFFIXES, H5Slides, StoredSlides, h5_width
from pass_ray.models.stored_features import FeatureStore
from pass_ray.runs.record import MANIFEST_FILE
from pass_ray.settings.mil import MilSettings
from pass_ray.tiling.label_lists import read_label_list, with_labels

NEVER_HELD_OUT = -1
_DEFAULT_FOLDS = 5
_FEWEST_PATIENTS = 2  # Of each class in training, so that an inner fold can hold one out.


@dataclass(frozen=True)
class LabelledSlides:
    """`rows` have the manifest's text columns. A `path` is the file of a slide's features."""

    rows: pd.DataFrame
    source: StoredSlides | H5Slides
    rejected: dict[str, str]
    notes: list[str]


def load_slides(features: str, settings: MilSettings) -> LabelledSlides:
    """The labelled slides in the OUT of `features`, or in a folder of .h5 files.

    Raises:
        InputError: If `features` is neither, no slide has a label, or a group is in two splits.
    """
    require(storage.exists(features), f"{features} does not exist.")
    store = FeatureStore.open(features)
    rows, rejected = (_stored_slides(store, settings), {}) if store else _h5_slides(features)
    if settings.group_pattern or not store:
        rows["group"] = find_groups(rows.assign(slide=rows["id"]), settings)
    if settings.labels:
        table = read_label_list(settings.labels, settings)
        require_chosen_columns(settings, table)
        table.say_columns()
        rows = with_labels(rows, table, settings)
    require(settings.labels or not settings.column, "--column needs --labels.")
    rows["split"] = rows["split"].replace("", TRAIN)
    rows["group"] = rows["group"].where(rows["group"] != "", rows["id"])
    refuse_leaks(rows)
    unlabelled = rows["id"][rows["label"] == ""]
    require(
        len(unlabelled) < len(rows),
        f"No slide in {features} has a label of its own. Give a table of them as --labels.",
    )
    notes = [f"Left out {counted(len(unlabelled), 'slide')} with no label: {name_some(unlabelled)}"]
    rows = rows.loc[rows["label"] != "", [*TEXT_COLUMNS, "file"]].assign(path=rows["file"])
    rows = rows.drop(columns="file").sort_values("id", ignore_index=True)
    source = StoredSlides.of(store) if store else H5Slides()
    return LabelledSlides(rows, source, rejected, notes if len(unlabelled) else [])


def _stored_slides(store: FeatureStore, settings: MilSettings) -> pd.DataFrame:
    """A row for each slide, from a stream of the manifest."""
    manifest = open_files([storage.join(store.path, MANIFEST_FILE)])
    names = manifest.schema.names
    require(
        "slide" in names and store.slides(),
        f"{store.path} does not say which slide each patch is from. Run `features` on slides, or "
        "on a table with a `slide` column (--column slide=NAME chooses one).",
    )
    label = "slide_label" if "slide_label" in names else "label"
    facts = ["slide", label, "split", "group"]
    columns = facts + ["path"] * ("box_size" in names)
    batches = (pa.table(batch) for batch in manifest.to_batches(columns, use_threads=False))
    distinct = pa.concat_tables(batch.group_by(columns).aggregate([]) for batch in batches)
    tiles = distinct.to_pandas().astype("str").fillna("").rename(columns={label: "label"})
    require(
        (tiles["slide"] != "").all(),
        f"Some patches in {store.path} have no slide. Give each one a slide, or leave them out.",
    )
    by_slide = tiles.groupby("slide")
    counts = by_slide.nunique()
    divided = counts.index[(counts["split"] > 1) | (counts["group"] > 1)]
    require(divided.empty, f"These slides are in two splits or groups: {name_some(divided)}.")
    mixed = counts.index[counts["label"] > 1]
    require(
        mixed.empty or settings.labels,
        f"The tiles of {name_some(mixed, 3)} have different labels, so those are not the slides' "
        "own. Give a table of slides and their labels as --labels.",
    )
    rows = by_slide.first().rename_axis("id").reset_index()
    rows["label"] = rows["label"].mask(counts["label"].to_numpy() > 1, "")
    rows["file"] = [storage.join(store.path, slide_file(slide)) for slide in rows["id"]]
    return rows if "path" in rows else rows.assign(path=rows["id"])


def _h5_slides(folder: str) -> tuple[pd.DataFrame, dict[str, str]]:
    """A row for each file that has features, whose `path` lacks its ending, and why others fail."""
    names = users_files(folder, H5_SUFFIXES) if storage.is_folder(folder) else []
    require(
        names,
        f"{folder} is neither the OUT of `pass-ray features` nor a folder of .h5 files. For "
        "slides, first run `pass-ray features SLIDES FEATURES --descriptor NAME`.",
    )

    def width_or_reason(path: str) -> int | str:
        try:
            return h5_width(path)
        except UnreadableError as error:
            return str(error)

    files = [storage.join(folder, name) for name in names]
    found = dict(zip(files, storage.read_ahead(width_or_reason, files), strict=True))
    rejected = {path: reason for path, reason in found.items() if isinstance(reason, str)}
    by_width = {width: path for path, width in found.items() if path not in rejected}
    require(by_width, f"No file has features. For example, {files[0]}: {found[files[0]]}.")
    require(
        len(by_width) == 1,
        f"{folder} holds features of several encoders. Give the folder of one. They have "
        f"{name_some(f'{width} values in {path}' for width, path in by_width.items())}.",
    )
    paths = pd.Series([name.rpartition(".")[0] for name in names], dtype="str")
    rows = pd.DataFrame({"id": paths.map(storage.name), "path": paths, "file": files})
    rows = rows[~rows["file"].isin(list(rejected))].assign(label="", split="", group="")
    repeated = rows["id"][rows["id"].duplicated()]
    require(repeated.empty, f"{folder} has several files of features for {name_some(repeated)}.")
    return rows, rejected


def with_folds(slides: pd.DataFrame, settings: MilSettings) -> pd.DataFrame:
    """`slides` with the `fold` that holds each out, and the `split` that it is then scored as.

    With a test split and no --folds, the test slides are fold 0 and the rest are never held out.

    Raises:
        InputError: If a fold would leave too few patients of some class to learn from.
    """
    is_test = ~slides["split"].isin([TRAIN, VALIDATION])
    if is_test.any() and not settings.folds:
        slides = slides.assign(fold=np.where(is_test, 0, NEVER_HELD_OUT))
    else:
        require(slides["group"].nunique() > 1, "All slides are of one patient. Folds need more.")
        if is_test.any():
            say("With --folds, the test slides join the others.")
        numbers = assign_folds(slides, settings.folds or _DEFAULT_FOLDS, settings.seed)
        slides = slides.assign(fold=numbers, split=CROSS_VALIDATION)
    for fold in range(slides["fold"].max() + 1):
        patients = slides["group"].where(slides["fold"] != fold).groupby(slides["label"]).nunique()
        scarce = patients.index[patients < _FEWEST_PATIENTS]
        require(
            scarce.empty,
            f"After holding out, fewer than {_FEWEST_PATIENTS} patients are left to learn "
            f"{name_some(scarce)} from. Add patients, or leave the class out of --labels.",
        )
    return slides
