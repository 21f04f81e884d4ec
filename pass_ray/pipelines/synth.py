"""`pass-ray synth`: new training patches, stitched from patches of the same class."""

from collections import Counter
from dataclasses import dataclass

import pandas as pd
import pyarrow as pa

from pass_ray.io import storage
from pass_ray.io.donors import DonorPool, extra_counts, require_enough, training_rows
from pass_ray.io.fingerprints import fingerprint
from pass_ray.io.images import encode
from pass_ray.io.manifest import load_manifest
from pass_ray.io.names import TRAIN, file_name
from pass_ray.io.parts import Part
from pass_ray.io.patches import commonest_size, working_size
from pass_ray.io.rows import TEXT_COLUMNS
from pass_ray.io.run import MANIFEST_FILE, Result, open_run
from pass_ray.messages import counted, require
from pass_ray.pipelines.pool import complete_parts
from pass_ray.pipelines.runtime import connect
from pass_ray.pipelines.submission import input_path, output_path
from pass_ray.reports.preview import draw_preview
from pass_ray.settings import RunOptions, SynthSettings

PREVIEW_FILE = "preview.png"
_SCHEMA = pa.schema(
    [
        *((name, pa.string()) for name in TEXT_COLUMNS),
        ("sources", pa.list_(pa.string())),
        ("source_ids", pa.list_(pa.string())),
        ("regions", pa.binary()),
    ]
)
_DONOR_PIXELS_PER_TASK = 32 << 20  # About half a second of work.


def synthesize(
    data: storage.PathLike,
    out: storage.PathLike,
    settings: SynthSettings = SynthSettings(),
    options: RunOptions = RunOptions(),
) -> Result:
    """Stitch `settings.per_class` new patches for each class from its training patches."""
    pool, counts = _plan(load_manifest(input_path(data)), settings)
    writer = _Writer(pool, counts, settings, output_path(out))
    outputs = [
        MANIFEST_FILE,
        PREVIEW_FILE,
        f"images/*/{writer.prefix}*{'[0-9]' * 6}.{settings.format}",
    ]
    inputs = fingerprint(pool.rows)
    with open_run(writer.out, "synth", settings, inputs, outputs, options.overwrite) as run:
        if not run.finished:
            with connect(options, run, pool.rows["path"]) as session:
                parts = complete_parts(writer, writer.tasks(), run.work, session, "Stitching")
            made = parts.merge_into(run.path(MANIFEST_FILE), _SCHEMA)
            summary = (
                f"Stitched {counted(made.counts.total(), 'patch')} of {pool.size[0]} x "
                f"{pool.size[1]} px in {counted(len(made.counts), 'class')} "
                f"({settings.method}, P = {settings.parts})."
            )
            run.finish(
                {"images": made.counts.total(), "classes": made.counts}, made.rejected, summary
            )
        return run.report(PREVIEW_FILE)


def _plan(rows: pd.DataFrame, settings: SynthSettings) -> tuple[DonorPool, dict[str, int]]:
    train = training_rows(rows)
    classes = rows["label"][rows["label"] != ""].unique()
    require_enough(train["label"].value_counts().reindex(classes, fill_value=0), settings.parts)
    counts = extra_counts(train["label"], settings.per_class)
    require(any(counts.values()), "The classes are already balanced. Give --per-class a number.")
    size = working_size(commonest_size(train, announce=not settings.size), settings.size)
    return DonorPool(train, settings.method, settings.parts, size, settings.seed), counts


@dataclass
class _Writer:
    """Makes and writes a batch of one class's patches, or, given None, the preview."""

    pool: DonorPool
    counts: dict[str, int]
    settings: SynthSettings
    out: str

    @property
    def prefix(self) -> str:
        return f"{self.settings.method}{self.settings.parts}-s{self.settings.seed}-c"

    def tasks(self) -> list[tuple[str, list[int]] | None]:
        donor_pixels = self.pool.size[0] * self.pool.size[1] * self.pool.parts
        batch = min(max(_DONOR_PIXELS_PER_TASK // donor_pixels, 1), 200)
        return [None, *self.pool.batches(self.counts, batch)]

    def __call__(self, task: tuple[str, list[int]] | None) -> Part:
        self.pool.rejected.clear()
        if task is None:
            picture = draw_preview(self.pool, [label for label, n in self.counts.items() if n])
            storage.write_bytes(storage.join(self.out, PREVIEW_FILE), encode(picture, "png"))
            return Part()
        label, indices = task
        rows = pa.Table.from_pylist([self._write(label, index) for index in indices], _SCHEMA)
        return Part(rows, dict(self.pool.rejected), Counter({label: len(rows)}))

    def _write(self, label: str, index: int) -> dict[str, object]:
        made = self.pool.make(label, index)
        name = f"{self.prefix}{list(self.counts).index(label)}-{index:06d}"
        path = f"images/{file_name(label)}/{name}.{self.settings.format}"
        storage.write_bytes(storage.join(self.out, path), encode(made.image, self.settings.format))
        return {
            "id": name,
            "path": path,
            "label": label,
            "split": TRAIN,
            "group": "",
            **self.pool.sources(made),
            "regions": encode(made.regions, "png"),
        }
