"""The OUT of `features`, which says how its vectors were made and holds the encoder's weights."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import safetensors.numpy
from pyarrow import dataset, parquet

from pass_ray.data.feature_store import (
    FEATURES_COLUMN,
    FEATURES_FOLDER,
    View,
    is_view,
    open_files,
    read_view,
    slide_file,
    vector_matrix,
)
from pass_ray.data.job_rows import job_output
from pass_ray.io import storage
from pass_ray.io.images import Size
from pass_ray.messages import InputError, name_some, require
from pass_ray.models.descriptors import Descriptor, EncoderDescriptor
from pass_ray.runs.fingerprints import digest
from pass_ray.runs.record import MANIFEST_FILE, Record, read_json, read_record, write_json

CONFIG_FILE = "features.json"
ENCODER_FILE = "encoder.safetensors"
CALIBRATION_FILE = "calibration.safetensors"


@dataclass(frozen=True, kw_only=True)
class StoreConfig:
    """All that is needed, with the encoder's weights, to make the same vectors from new pixels."""

    descriptor: Descriptor
    size: Size
    """The width and height at which a full-size patch was read."""
    native_size: Size
    """The patches' own size."""
    field_um: float | None
    """The width in µm that a patch shows. None if that is unknown, or differs among patches."""
    views: tuple[View, ...]
    precision: str
    """float32, bfloat16, float16 or qint8."""
    seed: int
    """The seed of the noise."""

    def write(self, folder: str) -> None:
        write_json(storage.join(folder, CONFIG_FILE), asdict(self))


class FeatureStore:
    """Reads the OUT of a `features` job. It needs neither Ray nor torch, and may be pickled."""

    def __init__(self, path: str, config: StoreConfig, fingerprint: str) -> None:
        self.path = path
        self.config = config
        self.fingerprint = fingerprint
        """Changes with the store's vectors, but not when it is moved."""

    @classmethod
    def open(cls, data: object) -> "FeatureStore | None":
        """The store that `data` names, by an absolute path. None for any other DATA.

        Raises:
            InputError: If its job has not finished, or it is of format 1, or a file is missing.
        """
        from pydantic import TypeAdapter

        out = job_output(data) if isinstance(data, str) and storage.exists(data) else None
        record = _finished_record(out) if out else None
        if not (out and record):
            return None
        require(
            record["format_version"] > 1,
            f"{out} is from an earlier pass-ray, which stored no manifest or encoder with "
            "features. Run that `pass-ray features` command again, with --overwrite. "
            "`pass_ray.read_features` reads it as it is.",
        )
        try:
            fields = read_json(storage.join(out, CONFIG_FILE))
            config = TypeAdapter(StoreConfig).validate_python(fields)
        except ValueError:
            raise InputError(f"{storage.join(out, CONFIG_FILE)} is damaged.") from None
        checksums = {name: text.split()[-1] for name, text in record["files"].items()}
        return cls(out, config, digest(checksums))

    @cached_property
    def _record(self) -> Record:
        return read_record(self.path) or {}

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_record"}

    @property
    def files(self) -> list[str]:
        return _feature_files(self.path, self._record)

    @property
    def encoder_file(self) -> str | None:
        """The encoder's weights, as safetensors. None for MCLBP."""
        is_encoder = isinstance(self.config.descriptor, EncoderDescriptor)
        return storage.join(self.path, ENCODER_FILE) if is_encoder else None

    @property
    def calibration_file(self) -> str | None:
        """The patches that int8 was calibrated on, if it was used. See `read_calibration`."""
        is_int8 = self.config.precision == "qint8"
        return storage.join(self.path, CALIBRATION_FILE) if is_int8 else None

    def encoder_tensors(self) -> dict[str, np.ndarray]:
        """What `FeatureExtractor` takes beside `config.descriptor`."""
        return read_tensors(self.encoder_file)

    @property
    def seconds(self) -> dict[View, float]:
        """The median time that one patch took in each view."""
        return dict(zip(self.config.views, self._record["seconds_per_patch"], strict=True))

    def slides(self) -> list[str]:
        """The slides that have features, in the manifest's order."""
        slides = self._record["slides"] or ()
        return [slide for slide in slides if slide and slide_file(slide) in self._record["files"]]

    def rows(self, ids: pd.Series, columns: Sequence[str]) -> pd.DataFrame:
        """The manifest's rows with these ids, by id, with those of `columns` that it has."""
        wanted = pd.Index(ids).unique()
        with storage.open_file(storage.join(self.path, MANIFEST_FILE)) as file:
            manifest = parquet.ParquetFile(file)
            names = ["id", *(name for name in columns if name in manifest.schema_arrow.names)]
            found = [manifest.schema_arrow.empty_table().select(names)]
            for batch in manifest.iter_batches(columns=names):
                is_wanted = wanted.get_indexer(pd.Index(batch["id"].to_pandas())) >= 0
                found.append(pa.table(batch.filter(is_wanted)))
        rows: pd.DataFrame = pa.concat_tables(found).to_pandas(ignore_metadata=True)
        return rows.set_index("id")

    def read(self, ids: Iterable[str], view: View | None = None) -> np.ndarray:
        """The (N, D) float32 features of these patches, in their order. See `read_view`.

        `view` is by default the first of `config.views`. Raises InputError if it is not stored.
        """
        return read_view(self.files, self._stored(view), ids)

    def read_slide(
        self, slide: str, view: View | None = None, columns: Sequence[str] | None = None
    ) -> tuple[pd.DataFrame, np.ndarray]:
        """One slide's rows, with `columns` or all of them, and their (N, D) float32 features.

        Raises:
            InputError: If the slide or the view is not stored.
        """
        path = storage.join(self.path, slide_file(slide))
        require(storage.exists(path), f"{self.path} has no features of the slide {slide}.")
        wanted = None if columns is None else [*columns, FEATURES_COLUMN]
        table = open_files([path]).to_table(wanted, is_view(self._stored(view)), use_threads=False)
        rows = table.drop_columns(FEATURES_COLUMN).to_pandas()
        return rows, vector_matrix(table[FEATURES_COLUMN])

    def _stored(self, view: View | None) -> View:
        views = self.config.views
        require(
            view is None or view in views,
            f"{self.path} lacks the view ({view}). It has: {'; '.join(map(str, views))}.",
        )
        return view or views[0]


def read_tensors(path: str | None) -> dict[str, np.ndarray]:
    return safetensors.numpy.load(storage.read_bytes(path)) if path else {}


def read_calibration(path: str | None) -> list[np.ndarray]:
    return list(read_tensors(path).get("patches", ()))


def write_calibration(path: str, patches: Sequence[np.ndarray]) -> None:
    tensors = {"patches": np.stack(patches)} if patches else {}
    storage.write_bytes(path, safetensors.numpy.save(tensors))


def read_features(
    out: storage.PathLike,
    slide: str | None = None,
    *,
    downsample: int | None = None,
    sigma: float | None = None,
) -> pd.DataFrame:
    """Read what `pass-ray features` stored. This needs neither Ray nor torch.

    Args:
        out: That job's OUT, on a disk or in object storage.
        slide: Read only this slide's file. By default all are read, into memory.
        downsample: Keep only this scale.
        sigma: Keep only this noise level.

    Returns:
        A row for each patch and view: the manifest's columns, `downsample`, `sigma`, `denoised`
        and `features`. `np.stack(table["features"])` is (N, D) float32.

    Raises:
        InputError: If `out` holds no finished features, or none of that slide, scale or noise.
    """
    out = storage.absolute(out)
    record = _finished_record(out)
    require(record, f"{out} holds no features. Give the OUT of `pass-ray features`.")
    assert record
    files = _feature_files(out, record)
    wanted = dataset.scalar(True)
    if slide is not None and record["format_version"] == 1:
        # Format 1 has no column of slides, but a tile's id begins with its slide's name.
        from pyarrow import compute

        wanted = compute.starts_with(dataset.field("id"), f"{slide}/")
    elif slide is not None:
        files = [path for path in files if path == storage.join(out, slide_file(slide))]
    for name, value in (("downsample", downsample), ("sigma", sigma)):
        if value is not None:
            wanted &= dataset.field(name) == value
    table: pd.DataFrame = (
        open_files(files).to_table(filter=wanted).to_pandas() if files else pd.DataFrame()
    )
    asked = {"slide": slide, "downsample": downsample, "sigma": sigma}
    named = "".join(f", {name} {value}" for name, value in asked.items() if value is not None)
    require(len(table), f"{out} has no features{named.replace(',', ' of', 1)}.")
    return table


def _finished_record(out: str) -> Record | None:
    """The record of the `features` job in `out`, if that is what it holds."""
    record = read_record(out)
    if not record or record["job"] != "features":
        return None
    require(record["finished"], f"The job in {out} has not finished. Run it again first.")
    if record["format_version"] > 1:
        missing = record["files"].keys() - storage.list_files(out).keys()
        needed = sorted(name for name in missing if not name.startswith(("h5/", "overviews/")))
        require(
            not needed,
            f"{out} has lost {name_some(needed, 3)}. Run that `pass-ray features` command again. "
            "It redoes only what is missing.",
        )
    return record


def _feature_files(out: str, record: Record) -> list[str]:
    names = record.get("files") or storage.list_files(out)  # Format 1 lists no files.
    return [
        storage.join(out, name)
        for name in names
        if name.startswith(f"{FEATURES_FOLDER}/") and name.endswith(".parquet")
    ]
