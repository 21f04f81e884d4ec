"""How slides' work is divided into tasks. The pool is replaced by a loop that records them."""

import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import fs

from pass_ray import TileSettings
from pass_ray.io import storage
from pass_ray.pipelines import slide_stages, slide_tasks
from pass_ray.runs.shards import Shard, ShardStore, numbered
from pass_ray.tiling.cohort import read_cohort
from tests import odd_slides as odd
from tests.slides import tissue_of

RANGED = "s3://b/ranged.svs"
COPIED = "s3://b/copied.svs"


@pytest.fixture
def pool(tmp_path, monkeypatch):
    """The list of the tasks that the pool was given, with a bucket of two slides."""
    system = fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem())
    monkeypatch.setattr(storage, "_bucket", lambda scheme, bucket: system)
    (tmp_path / "b").mkdir()
    odd.aperio(tmp_path / "b/ranged.svs", tissue_of(512, 512))
    odd.aperio_jpeg2000(tmp_path / "b/copied.svs", tissue_of(512, 512), ycbcr=True)
    given = []

    def complete_shards(work, tasks, store, *_):
        for key in store.pending():
            given.append(tasks[key])
            store.write(key, work(tasks[key]))
        return store

    monkeypatch.setattr(slide_stages, "complete_shards", complete_shards)
    return given


def test_the_tasks_of_a_slide_that_must_be_copied_become_one(pool, tmp_path):
    paths = [RANGED, COPIED, None] * 3
    tasks = numbered(paths)
    store = ShardStore(str(tmp_path / "shards"), list(tasks))
    slide_stages.complete_by_slide(
        lambda path: Shard(records=[{"path": path}]), tasks, lambda path: path, store, None, ""
    )
    assert pool[1:] == [RANGED, None] * 3
    assert [record["path"] for record in store.notes().records] == paths


def test_a_copied_slide_is_tiled_and_worked_on_in_one_task(pool, tmp_path, monkeypatch):
    monkeypatch.setattr(slide_tasks, "_MOST_TILES_PER_TASK", 6)
    settings = TileSettings(level=0, tile_size=128)
    entries = read_cohort(pd.DataFrame({"path": [RANGED, COPIED]}), settings)
    slides = {entry.id: entry for entry in entries}
    tiled = ShardStore(str(tmp_path / "tiled"), list(slides))
    counted = []
    stores = slide_stages.complete_tiles(
        lambda entry: slide_tasks.tile_slide(entry, settings)[0],
        lambda tiles: Shard(pa.table({"id": tiles.rows(ShardStore(tiled.folder))["id"].tolist()})),
        slides,
        tiled,
        str(tmp_path / "worked"),
        128,
        None,
        "",
        before_work=counted.append,
    )
    kinds = [type(task).__name__ for task in pool]
    assert (kinds, counted) == (["SlideEntry", "_WholeSlide", *["TileRange"] * 3], [16])
    for key, shard in tiled.items():
        worked = stores[key].gather(pa.schema([("id", pa.string())]))
        assert (len(worked.rows), worked.rows["id"]) == (16, shard.rows["id"])
