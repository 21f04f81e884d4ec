"""Decode and stitch, once and on one actor pool, all that a set of trainings will need."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import pyarrow as pa

from pass_ray.data.donors import DonorPool, extra_counts, require_enough, training_rows
from pass_ray.data.patches import pixel_digest, read_rows
from pass_ray.evaluation.splits import made_from, subsample
from pass_ray.io import storage
from pass_ray.io.names import TRAIN, VALIDATION
from pass_ray.io.rows import row_batches
from pass_ray.kernels.seeds import generator
from pass_ray.messages import counted, require, say
from pass_ray.runs.run_folder import Run
from pass_ray.runs.shards import Shard, numbered
from pass_ray.runtime.actor_pool import complete_shards
from pass_ray.runtime.session import Session
from pass_ray.settings.train import STITCHING, TrainSettings
from pass_ray.training.loader import FRESH
from pass_ray.training.patch_store import PatchStore
from pass_ray.training.recipes import RECIPES
from pass_ray.training.training_data import TrainingData
from pass_ray.training.trial import Lesson

_SCHEMA = pa.schema(
    [
        *((name, pa.string()) for name in ("set", "id", "label", "digest")),
        *((name, pa.list_(pa.string())) for name in ("sources", "source_ids")),
        ("slot", pa.int64()),
    ]
)
_GIVEN = ""  # The set of the manifest's own rows. Stitched sets are named by `_stitched_set`.


def _stitched_set(trial: TrainSettings) -> str | None:
    if trial.method not in STITCHING or RECIPES[trial.recipe].fresh_stitches:
        return None
    return f"{trial.method}{trial.parts}-s{trial.seed}"


@dataclass
class _Decoder:
    """Fills one block of the bank, from rows or from (stitched set, label, indices)."""

    bank: PatchStore
    pools: dict[str, DonorPool] = field(default_factory=dict)

    def __call__(self, task: tuple[int, pd.DataFrame | tuple[str, str, list[int]]]) -> Shard:
        block, work = task
        if isinstance(work, pd.DataFrame):
            read, images, rejected = read_rows(work, self.bank.size)
            pairs = zip(read["id"], images, strict=True)
            rows = [
                {"set": _GIVEN, "id": name, "digest": pixel_digest(image)} for name, image in pairs
            ]
        else:
            name, label, indices = work
            pool = self.pools[name]
            made = [pool.make(label, index) for index in indices]
            pool.forget()
            images, rejected = [patch.image for patch in made], dict(pool.rejected)
            rows = [
                {
                    "set": name,
                    "id": f"{name}-{label}-{index}",
                    "label": label,
                    **pool.sources(patch),
                }
                for index, patch in zip(indices, made, strict=True)
            ]
        slots = self.bank.write(block, images)
        placed = [{**row, "slot": slot} for row, slot in zip(rows, slots, strict=True)]
        return Shard(pa.Table.from_pylist(placed, _SCHEMA), rejected)


class Preparation:
    """Checks the trials when made, which needs no Ray. `decode` must come before `lesson`."""

    def __init__(self, corpus: TrainingData, trials: Sequence[TrainSettings]) -> None:
        self._corpus, self._trials = corpus, trials
        train = training_rows(corpus.originals)
        seeds = {trial.seed for trial in trials}
        self._trains = {
            seed: subsample(train, trials[0].train_per_class, seed) for seed in sorted(seeds)
        }
        self._pools = {}
        for trial in trials:
            if trial.method in STITCHING:
                pool = DonorPool(
                    self._trains[trial.seed], trial.method, trial.parts, corpus.size, trial.seed
                )
                if name := _stitched_set(trial):
                    self._pools[name] = pool
        self.notes = list(corpus.notes)
        self.rejected: dict[str, str] = {}
        self.counts: Counter[str] = Counter()

    def decode(self, run: Run, session: Session) -> None:
        corpus, self._shared = (
            self._corpus,
            session.probes.require_output,
        )  # Training reads only OUT.
        self._bank = PatchStore(storage.join(run.work, "patches"), corpus.size)
        held_out = corpus.originals[corpus.originals["split"] != TRAIN]
        wanted = pd.concat([*self._trains.values(), corpus.stitched, held_out]).drop_duplicates(
            "id"
        )
        tasks: list = row_batches(
            wanted.drop(columns=["sources", "source_ids"], errors="ignore"), self._bank.block_rows
        )
        for name, pool in self._pools.items():
            counts = extra_counts(pool.rows["label"], self._trials[0].per_class)
            tasks += [(name, *batch) for batch in pool.batches(counts, self._bank.block_rows)]
        decoder = _Decoder(self._bank, self._pools)
        keyed = numbered(list(enumerate(tasks)))
        every_cpu = replace(session, options=replace(session.options, workers=None))
        parts = complete_shards(
            decoder, keyed, run.shards("decoded", list(keyed)), every_cpu, "Decoding"
        )
        decoded = parts.gather(_SCHEMA)
        self.rejected = decoded.rejected
        self._sets = dict(list(decoded.rows.to_pandas().groupby("set")))
        self._held_out = self._located(held_out)
        require(
            (self._held_out["split"] == VALIDATION).any(),
            "No validation patch can be read. `pass-ray check` names the faults.",
        )

    def _located(self, rows: pd.DataFrame) -> pd.DataFrame:
        """The rows that could be read, with their `slot`, `digest` and `target`."""
        found = self._sets.get(_GIVEN, _SCHEMA.empty_table().to_pandas())[["id", "slot", "digest"]]
        return self._with_targets(
            rows.drop(columns=["slot", "digest"], errors="ignore").merge(found, on="id")
        )

    def _with_targets(self, rows: pd.DataFrame) -> pd.DataFrame:
        return rows.assign(target=pd.Index(self._corpus.classes).get_indexer(rows["label"]))

    def lesson(self, trial: TrainSettings, weights: str, work: str, out: str) -> Lesson:
        corpus, drawn = self._corpus, self._located(self._trains[trial.seed])
        twins = drawn["digest"].isin(self._held_out["digest"])
        self._dropped(twins.sum(), "training patch", "identical to held-out ones")
        train = drawn[~twins]
        require(len(train), "No training patch can be read and differs from the held-out ones.")
        stitched = self._located(corpus.stitched)
        if (name := _stitched_set(trial)) in self._sets:
            stitched = pd.concat(
                [stitched, self._with_targets(self._sets[name])], ignore_index=True
            )
        if len(stitched):
            safe = made_from(stitched, train, corpus.originals)
            self._dropped(
                (~safe).sum(), "stitched patch", "with a source outside the training rows"
            )
            stitched = stitched[safe]
        extras = (
            [stitched] if name or trial.method == "none" else [stitched, _stand_ins(train, trial)]
        )
        rows = pd.concat(
            [part.assign(extra=part is not train) for part in (train, *extras) if len(part)]
        )
        card = {
            "kind": "cnn",
            "backbone": trial.backbone,
            "classes": corpus.classes,
            "ordered": corpus.ordered,
            "size": corpus.size,
            "field_um": corpus.field_um,
        }
        learned = rows[["id", "group", "target", "slot", "extra"]].reset_index(drop=True)
        return Lesson(
            trial, learned, self._held_out, self._bank, card, weights, work, out, self._shared
        )

    def _dropped(self, count: int, noun: str, reason: str) -> None:
        note = f"Dropped {counted(count, noun)} {reason}."
        if count and note not in self.notes:
            self.notes.append(note)
            self.counts[f"dropped_{noun.split()[0]}"] = int(count)
            say(note)


def _stand_ins(train: pd.DataFrame, trial: TrainSettings) -> pd.DataFrame:
    """As many rows as stitching adds: plain copies, or rows to be stitched anew each epoch."""
    rng, copies = generator(trial.seed, "copies"), []
    for label, count in extra_counts(train["label"], trial.per_class).items():
        same = train[train["label"] == label]
        names = [f"extra-{label}-{index}" for index in range(count)]
        copies.append(same.iloc[np.resize(rng.permutation(len(same)), count)].assign(id=names))
    if trial.method not in STITCHING:
        return pd.concat(copies)
    require_enough(train["label"].value_counts(), trial.parts)
    return pd.concat(copies).assign(slot=FRESH)
