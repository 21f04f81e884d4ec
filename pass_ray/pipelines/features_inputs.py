"""What `features` reads: patches, or slides that it tiles first. Each becomes files to compute."""

from collections.abc import Callable, Sequence
from dataclasses import fields

import pandas as pd
import pyarrow as pa

from pass_ray.data.feature_store import FEATURES_COLUMN, View, open_files, slide_file
from pass_ray.data.job_rows import describe_sources, job_output
from pass_ray.data.manifest import load_manifest
from pass_ray.data.scale import commonest_size
from pass_ray.data.tile_index import read_tile_index
from pass_ray.io import storage
from pass_ray.io.rows import TEXT_COLUMNS, is_box
from pass_ray.io.slide import copied_slides
from pass_ray.messages import require, say
from pass_ray.pipelines.features_plan import FeaturePlan, rows_by_file, slide_path
from pass_ray.pipelines.features_tasks import TILED_STAGE, FeatureFile
from pass_ray.pipelines.features_worker import DIGEST_COLUMN, Rows
from pass_ray.pipelines.slide_tasks import SlideTiler, TileRange, by_key
from pass_ray.runs.fingerprints import Inputs, digest
from pass_ray.runs.record import MANIFEST_FILE
from pass_ray.runs.run_folder import Run
from pass_ray.runs.shards import Shard
from pass_ray.runtime.actor_pool import complete_shards
from pass_ray.runtime.job_paths import paths_of
from pass_ray.runtime.session import Session
from pass_ray.settings.common import flag
from pass_ray.settings.features import DescriptorSettings, FeatureSettings
from pass_ray.settings.slides import GridSettings
from pass_ray.tiling.cohort import SlideEntry, read_cohort
from pass_ray.tiling.grid import TILE_SCHEMA

_DIGEST_FIELD = pa.field(DIGEST_COLUMN, pa.string())
_TILING_SETTINGS = {field.name for field in fields(GridSettings)} - {
    field.name for field in fields(DescriptorSettings)
}


class PatchInput:
    """Any DATA. Of a manifest of tiles, only a row for each slide is held."""

    def __init__(self, data: str | pd.DataFrame, settings: FeatureSettings) -> None:
        for name in sorted(_TILING_SETTINGS):
            require(
                getattr(settings, name) == getattr(FeatureSettings, name),
                f"{flag(name)} is for cutting slides, and DATA is already patches or tiles.",
            )
        self._data = data
        out = job_output(data) if isinstance(data, str) else None
        self._manifest = storage.join(out, MANIFEST_FILE) if out else None
        self._index = read_tile_index(data, settings)
        self._files: dict[str, FeatureFile] = {}
        if self._index:
            self._rows = self._index.slides
            stored = open_files([str(self._manifest)]).schema
            self.schema = stored if DIGEST_COLUMN in stored.names else stored.append(_DIGEST_FIELD)
            self.native_size = commonest_size(self._index.ranges[0].split(1)[0].rows())
            return
        self._rows, self.schema = _storable(load_manifest(data, settings))
        self.native_size = commonest_size(self._rows, announce=not settings.size)
        are_tiles = "slide" in self._rows and is_box(self._rows).all()
        require(
            not settings.export or (are_tiles and self._rows["slide"].fillna("").all()),
            "--export h5 needs slides, or the OUT of `tile` without --export.",
        )

    def plan_files(self, plan: FeaturePlan, views: Sequence[View]) -> tuple[Inputs, list[str]]:
        """The job's inputs, and a key for each file that changes when its contents would."""
        rows = self._rows
        own = [name for name in rows if name not in (*TEXT_COLUMNS, *TILE_SCHEMA.names)]
        if own and not self._manifest:  # The user's other columns are stored too.
            cells = pd.util.hash_pandas_object(rows[own].astype("str"), index=False)
            rows = rows.assign(details=cells.astype("str"))
        inputs = Inputs([*paths_of(self._data), *plan.sources], rows, plan.context)
        found: list[tuple[str, pd.Index, Rows, str | None]]
        if self._index:
            found = [
                (slide_file(tiles.slide), rows.index[[number]], tiles, tiles.path)
                for number, tiles in enumerate(self._index.ranges)
            ]
        else:
            files = rows_by_file(self._rows)
            found = [(name, same.index, same, slide_path(same)) for name, same in files.items()]
        columns = self.schema.to_string(show_schema_metadata=False)
        for name, index, source, path in found:
            key = digest(name, inputs.key(rows.loc[index]), plan.size, columns)
            self._files[key] = FeatureFile(name, views, source, path)
        return inputs, list(self._files)

    def sources(self) -> dict[str, object]:
        """What a later job checks for changes. Image files are too many."""
        slides = dict.fromkeys(file.slide_path for file in self._files.values())
        return describe_sources([self._manifest, *slides])

    def files(self, keys: Sequence[str], run: Run, session: Session) -> dict[str, FeatureFile]:
        return {key: self._files[key] for key in keys}


class SlideInput:
    """A slide, a folder of slides, or a table of them."""

    schema = TILE_SCHEMA.append(_DIGEST_FIELD)

    def __init__(self, data: str | pd.DataFrame, settings: FeatureSettings) -> None:
        self._data = data
        self._settings = settings
        self._entries = read_cohort(data, settings)
        self.native_size = (settings.tile_size, settings.tile_size)

    def plan_files(self, plan: FeaturePlan, views: Sequence[View]) -> tuple[Inputs, list[str]]:
        """As for `PatchInput`."""
        named = [*paths_of(self._data), self._settings.annotations, self._settings.labels]
        inputs = Inputs.of_slides([*named, *plan.sources], self._entries, plan.context)
        self._views = views
        self._slides = by_key(self._entries, inputs)
        return inputs, list(self._slides)

    def sources(self) -> dict[str, object]:
        """Each slide's own files are in its record."""
        tables = [path for path in paths_of(self._data) if not storage.is_folder(path)]
        return describe_sources([*tables, self._settings.annotations, self._settings.labels])

    def files(self, keys: Sequence[str], run: Run, session: Session) -> dict[str, FeatureFile]:
        """Tile these slides."""
        tiled = run.shards(TILED_STAGE, keys)
        tiler = SlideTiler(self._settings, run.staging)
        complete_shards(tiler, self._slides, tiled, session, "Finding tissue")
        return {
            key: _file_of(key, self._slides[key], notes, self._views)
            for key, notes in tiled.each_notes()
        }

    def to_copy(self, keys: Sequence[str], run: Run) -> list[str]:
        """The slides among `keys` that are not yet tiled, and that a node must fetch whole."""
        untiled = run.shards(TILED_STAGE, keys).pending()
        paths = copied_slides([self._slides[key].path for key in untiled])
        return [key for key in untiled if self._slides[key].path in paths]

    def tiler(self, run: Run) -> Callable[[str], FeatureFile]:
        """What `files` does, for one slide and on a worker."""
        tiled = run.shards(TILED_STAGE, [])
        tiler = SlideTiler(self._settings, run.staging)
        slides = self._slides
        views = self._views

        def tile(key: str) -> FeatureFile:
            shard = tiler(slides[key])
            tiled.write(key, shard)
            return _file_of(key, slides[key], shard, views)

        return tile


def _file_of(key: str, entry: SlideEntry, tiled: Shard, views: Sequence[View]) -> FeatureFile:
    tiles = TileRange(key, 0, tiled.records[0].get("tiles", 0))
    tiled.counts.clear()  # The tiles that are described count, not those that are found.
    return FeatureFile(slide_file(entry.id), views, tiles, entry.path, tiled)


def _storable(rows: pd.DataFrame) -> tuple[pd.DataFrame, pa.Schema]:
    """`rows` with columns that Parquet can hold, and their schema with the digest of the pixels."""
    if taken := [name for name in (*View._fields, FEATURES_COLUMN) if name in rows]:
        say(f"Left out DATA's own {', '.join(taken)}, since features are stored by such names.")
    rows = rows.drop(columns=[*taken, DIGEST_COLUMN], errors="ignore").rename(columns=str)
    columns = []
    for name in rows:
        try:
            kind = pa.array(rows[name], from_pandas=True).type
        except (pa.ArrowInvalid, pa.ArrowTypeError):  # Mixed cells, as a spreadsheet may have.
            rows[name] = rows[name].astype("str")
            kind = pa.string()
        columns.append(pa.field(name, pa.string() if kind == pa.large_string() else kind))
    return rows, pa.schema([*columns, _DIGEST_FIELD])
