"""Make sure that some views of some rows exist, computing only what stored features lack."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from pass_ray.data.feature_store import View, read_view, slide_file
from pass_ray.data.patches import PIXEL_COLUMNS
from pass_ray.data.scale import commonest_size
from pass_ray.io import storage
from pass_ray.messages import counted, say
from pass_ray.models.stored_features import FeatureStore, read_tensors
from pass_ray.pipelines.features_plan import (
    new_plan,
    rows_by_file,
    slide_path,
    stored_plan,
)
from pass_ray.pipelines.features_tasks import FeatureFile, FileComputer
from pass_ray.pipelines.features_worker import DIGEST_COLUMN
from pass_ray.runs.fingerprints import digest
from pass_ray.runs.run_folder import Run
from pass_ray.runtime.session import Session
from pass_ray.settings.features import DescriptorSettings

_SCHEMA = pa.schema([("id", pa.string()), (DIGEST_COLUMN, pa.string())])


@dataclass(frozen=True)
class FeatureReader:
    """Reads stored and new features alike, until the run finishes. It may go to workers."""

    files: dict[View, list[str]]
    encoder_file: str | None
    """The encoder's weights, as safetensors. None for MCLBP."""

    def read(self, view: View, rows: pd.DataFrame) -> np.ndarray:
        """The (N, D) float32 features of these rows, in their order.

        `rows` need an `id`. If they have a `slide`, only those slides' files are opened.
        """
        files = self.files[view]
        if "slide" in rows and len(rows) and rows["slide"].fillna("").all():
            names = {storage.name(slide_file(str(slide))) for slide in rows["slide"].unique()}
            files = [path for path in files if storage.name(path) in names]
        return read_view(files, view, rows["id"])

    def encoder_tensors(self) -> dict[str, np.ndarray]:
        """What `FeatureExtractor` takes beside the descriptor."""
        return read_tensors(self.encoder_file)


@dataclass(frozen=True)
class Extracted:
    """What an `Extraction` found and computed."""

    rows: pd.DataFrame
    """The rows that have every view, in their order and with their index. `digest` is the same
    for rows with the same pixels."""
    features: FeatureReader
    rejected: dict[str, str]
    """Why each of the other rows could not be read, by its place."""
    seconds: dict[View, float]
    """The median time that a patch took in each view, whenever it was computed."""


class Extraction:
    """The features that a job needs. Making one checks the settings, and needs no Ray.

    Add `sources` and `context` to the job's `Inputs`, and open its run with `settings`. Call
    `stage_encoder` before Ray starts, and then `run`.

    Args:
        rows: A manifest.
        settings: How to describe patches. Its `downsample` is not used.
        views: The views that every row needs.
        store: Features that may hold some of them: `FeatureStore.open(DATA)`.

    Raises:
        InputError: If the settings are wrong for `rows`, or contradict `store`.
    """

    def __init__(
        self,
        rows: pd.DataFrame,
        settings: DescriptorSettings,
        views: Sequence[View],
        store: FeatureStore | None = None,
    ) -> None:
        plan = stored_plan(settings, store) if store else None
        self._plan = plan or new_plan(settings, commonest_size(rows, announce=not settings.size))
        self._rows = rows
        self.views = list(views)
        self.settings = self._plan.settings
        """`settings`, with those of the store where they were left to it."""
        self.descriptor = self._plan.descriptor
        self.size = self._plan.size
        self.native_size = self._plan.native_size
        self.sources = self._plan.sources
        self.context = self._plan.context
        self._stored_views = [view for view in views if view in self._plan.stored_views()]
        self._stored_digests = self._digests_in_store()
        self._files = self._files_to_compute()
        if self._files:
            self._plan.require_views(views)

    @property
    def is_stored(self) -> bool:
        """Whether there is nothing to compute, so that `run` needs no session."""
        return not self._files

    def stage_encoder(self, run: Run) -> str | None:
        """Fetch the encoder's weights. Raises InputError if they can't be had."""
        return self._plan.stage_encoder(run)

    def run(self, run: Run, session: Session | None) -> Extracted:
        """Compute what is missing in the run's own folder. A stopped run resumes."""
        plan = self._plan
        encoder_file = self.stage_encoder(run)
        shards = run.shards("described", list(self._files))
        if plan.store:
            reused = counted(len(self._stored_views), "view")
            say(f"Using {reused} from {plan.store.path}, of the {len(self.views)} needed.")
        if pending := {key: self._files[key] for key in shards.pending()}:
            assert session
            computer = FileComputer(plan, pending, _SCHEMA, run.work, run, session)
            with closing(computer.completed()) as completed:
                for key, shard in completed:
                    shards.write(key, shard)
        files: dict[View, list[str]] = {view: [] for view in self.views}
        timings: dict[View, list[float]] = {view: [] for view in self.views}
        for key, shard in shards.each_notes():
            for record in shard.records:
                for view, seconds in zip(self._files[key].views, record["seconds"], strict=True):
                    files[view] += [storage.join(run.work, name) for name in shard.files]
                    timings[view].append(seconds)
        if plan.store:
            for view in self._stored_views:
                files[view] += plan.store.files
                timings[view].append(plan.store.seconds[view])
        computed = shards.gather(_SCHEMA)
        return Extracted(
            self._complete_rows(computed.rows.to_pandas()),
            FeatureReader(files, encoder_file),
            computed.rejected,
            {view: float(np.median(times)) for view, times in timings.items() if times},
        )

    def _digests_in_store(self) -> pd.Series:
        """The digest of each row that the store has, and NaN for the others.

        Another DATA may use the same id, so the box must be the same, and the file's name.
        """
        rows, store = self._rows, self._plan.store
        if not store:
            return pd.Series(None, rows.index, "str")
        stored = store.rows(rows["id"], [*PIXEL_COLUMNS, DIGEST_COLUMN])
        stored = stored.reindex(rows["id"]).set_axis(rows.index)
        names = [table["path"].str.replace(r"^.*/", "", regex=True) for table in (rows, stored)]
        same = names[0] == names[1]
        for name in ("x", "y", "extent"):
            if name in stored and name in rows:
                same &= (rows[name] == stored[name]) | (rows[name].isna() & stored[name].isna())
        return stored[DIGEST_COLUMN].where(same)

    def _files_to_compute(self) -> dict[str, FeatureFile]:
        is_stored = self._stored_digests.notna()
        lacking = [view for view in self.views if view not in self._stored_views]
        rows = self._rows[
            [name for name in ("id", "slide", "split", *PIXEL_COLUMNS) if name in self._rows]
        ]
        files = {}
        for folder, some, views in (
            ("more-views", rows[is_stored], lacking),
            ("more-rows", rows[~is_stored], self.views),
        ):
            for name, same in rows_by_file(some).items() if views else ():
                path = f"{folder}/{name}"
                files[digest(path)] = FeatureFile(path, views, same, slide_path(same))
        return files

    def _complete_rows(self, computed: pd.DataFrame) -> pd.DataFrame:
        new = computed.set_index("id")[DIGEST_COLUMN].reindex(self._rows["id"])
        new = new.set_axis(self._rows.index)
        complete = new.notna()
        if len(self._stored_views) == len(self.views):
            complete |= self._stored_digests.notna()
        return self._rows.assign(**{DIGEST_COLUMN: self._stored_digests.fillna(new)})[complete]
