"""Read DATA, and decode or embed once all the rows that a job's trials will need."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from pass_ray.data.donors import require_room
from pass_ray.data.patches import PIXEL_COLUMNS, pixel_digest, read_rows
from pass_ray.io import storage
from pass_ray.io.names import file_name
from pass_ray.io.rows import is_box, row_batches
from pass_ray.messages import require_extra, say
from pass_ray.models.appearance import Appearance
from pass_ray.models.backbone_spec import BackboneSpec
from pass_ray.models.stored_features import FeatureStore
from pass_ray.models.weight_files import network_files, network_stamp
from pass_ray.pipelines.features_extraction import Extraction
from pass_ray.pipelines.slide_stages import complete_by_slide
from pass_ray.runs.fingerprints import Inputs
from pass_ray.runs.run_folder import Run
from pass_ray.runs.shards import Shard, numbered
from pass_ray.runtime.estimates import require_disk
from pass_ray.runtime.job_paths import Data, input_data, paths_of
from pass_ray.runtime.session import Session
from pass_ray.settings.train import FROZEN, LearningSettings
from pass_ray.training.added_rows import added_rows
from pass_ray.training.frozen_encoder import default_encoder, descriptor_settings
from pass_ray.training.frozen_model import FULL_SIZE
from pass_ray.training.patch_store import PatchStore
from pass_ray.training.plan import Decoded, Embedded, TrialPlan
from pass_ray.training.splitting import Splitter
from pass_ray.training.training_data import read_labelled_rows, training_data
from pass_ray.training.trial import TrialKey

Sources: TypeAlias = Data | Sequence[Data]
_FOUND = pa.schema([("id", pa.string()), ("index", pa.int64()), ("digest", pa.string())])


class TrainingInput:
    """One DATA or several, read. Raises InputError if they can't be trained on."""

    def __init__(self, data: Sources, settings: LearningSettings) -> None:
        require_extra("train", "torch", "timm", "tensorboardX")
        sources = [data] if isinstance(data, (str, os.PathLike, pd.DataFrame)) else data
        located = [input_data(source) for source in sources]
        self.paths = paths_of(*located)
        self.rows = read_labelled_rows(located, settings)
        self.store = next(filter(None, map(FeatureStore.open, self.paths)), None)
        native = self.store.config.native_size if self.store else None
        self.data = training_data(self.rows, settings, native)
        self.default_encoder = default_encoder(self.store)


class Preparation:
    """Making one checks every trial, and needs no Ray. Then call `stage_weights`, then `run`.

    Raises:
        InputError: If a trial's rows can't be split or stitched, or a backbone is unknown.
    """

    def __init__(
        self,
        source: TrainingInput,
        settings: LearningSettings,
        splitter: Splitter,
        keys: Sequence[TrialKey],
    ) -> None:
        self._data = source.data
        self._settings = settings
        self._splitter = splitter
        self._keys = keys
        self._wanted = self._rows_needed()
        tuned = {key.backbone for key in keys if key.recipe != FROZEN}
        self._backbones = {name: self._resolve(name) for name in sorted(tuned)}
        self._weights: dict[str, str] = {}
        self._extractions = {
            name: Extraction(
                self._wanted,
                descriptor_settings(name, settings, self._data, source.store),
                [FULL_SIZE],
                source.store if name == source.default_encoder else None,
            )
            for name in sorted({key.backbone for key in keys if key.recipe == FROZEN})
        }
        named = [*source.paths, *network_files(self._backbones, settings.weights)]
        context = network_stamp(self._backbones, settings.weights)
        for extraction in self._extractions.values():
            named += extraction.sources
            context += extraction.context
        self.inputs = Inputs(named, source.rows, context)
        self.notes: list[str] = []
        self.rejected: dict[str, str] = {}

    def _rows_needed(self) -> pd.DataFrame:
        originals = self._data.originals
        needed = np.zeros(len(originals), bool)
        for key in self._keys:
            split = self._splitter(key)
            needed[split.train.index.union(split.held_out.index)] = True
            require_room(key.parts, self._data.size)
            given = self._data.stitched.assign(index=0)
            added_rows(split.train, given, originals, key.settings(self._settings))
        stitched = self._data.stitched.drop(columns=["sources", "source_ids"], errors="ignore")
        return pd.concat([originals[needed], stitched], ignore_index=True)

    def _resolve(self, name: str) -> BackboneSpec:
        from pass_ray.models.backbone_names import resolve_backbone

        settings = self._settings
        return resolve_backbone(name, settings.weights, settings.mean or None, settings.std or None)

    def stage_weights(self, run: Run) -> None:
        """Fetch every network's weights. Raises InputError if they, or disk space, can't be had."""
        from pass_ray.models.pretrained import stage_weights

        data = self._data
        for name, spec in self._backbones.items():
            self._weights[name] = stage_weights(
                spec, len(data.classes), data.size, self._settings.weights, _folder(run, "tuned")
            )
        for name, extraction in self._extractions.items():
            extraction.stage_encoder(_for_encoder(run, name))
        if self._backbones and not storage.exists(_folder(run, "patches")):
            require_disk(
                run.work,
                self._patches(run).patch_bytes * len(self._wanted),
                "The decoded patches",
                "Lower --size or --train-per-class, tile with --max-per-class, or use "
                "--recipe frozen.",
            )

    def run(self, run: Run, session: Session, pads_steps: bool = False) -> TrialPlan:
        """Decode and embed, and say what was held out or dropped. A stopped run resumes."""
        # --workers is about one training, and preparing may use every CPU.
        session = replace(session, options=replace(session.options, workers=None))
        embedded = {}
        for name, extraction in self._extractions.items():
            done = extraction.run(_for_encoder(run, name), session)
            self.rejected |= done.rejected
            found = done.rows[["id", "digest"]].assign(index=done.rows.index)
            embedded[name] = Embedded(found, done.features, extraction.descriptor, extraction.size)
        appearance = Appearance.of(self._splitter(self._keys[-1]).train)
        plan = TrialPlan(
            self._settings,
            self._data,
            self._splitter,
            self._decode(run, session) if self._backbones else None,
            embedded,
            appearance,
            session.probes.require_output,  # A trial reads only OUT.
            pads_steps,
        )
        self.notes = list(dict.fromkeys(note for key in self._keys for note in plan.rows(key)[1]))
        for note in self.notes:
            say(note)
        return plan

    def _patches(self, run: Run) -> PatchStore:
        return PatchStore(_folder(run, "patches"), self._data.size, len(self._wanted))

    def _decode(self, run: Run, session: Session) -> Decoded:
        patches = self._patches(run)
        rows = self._wanted[[name for name in ("id", *PIXEL_COLUMNS) if name in self._wanted]]
        by_slide = rows.groupby(rows["path"].where(is_box(rows), ""), sort=False)
        blocks = [some for _, same in by_slide for some in row_batches(same, patches.block_rows)]
        tasks = numbered(list(enumerate(blocks)))
        shards = run.shards("decoded", list(tasks))
        decoded = complete_by_slide(
            _Decoder(patches), tasks, _slide_of, shards, session, "Decoding"
        )
        gathered = decoded.gather(_FOUND)
        self.rejected |= gathered.rejected
        backbones = {name: (spec, self._weights[name]) for name, spec in self._backbones.items()}
        return Decoded(gathered.rows.to_pandas(), patches, backbones)


def _slide_of(task: tuple[int, pd.DataFrame]) -> str | None:
    _, rows = task
    return rows["path"].iloc[0] if is_box(rows).any() else None


def _folder(run: Run, name: str) -> str:
    return storage.join(run.work, name)


def _for_encoder(run: Run, name: str) -> Run:
    """The run, with a work folder that is this encoder's own."""
    return replace(run, work=storage.join(run.work, "encoders", file_name(name)))


@dataclass
class _Decoder:
    """Fills one numbered block of the store from some rows."""

    patches: PatchStore

    def __call__(self, task: tuple[int, pd.DataFrame]) -> Shard:
        block, rows = task
        rows, images, rejected = read_rows(rows, self.patches.size)
        indices = list(self.patches.write(block, images))
        columns = [rows["id"].tolist(), indices, list(map(pixel_digest, images))]
        return Shard(pa.table(columns, schema=_FOUND), rejected)
