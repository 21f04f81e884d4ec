"""Work on slides' tiles, spread over workers unless a slide must first be copied to one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from pass_ray.io.slide import copied_slides
from pass_ray.pipelines.slide_tasks import TileRange, tile_ranges
from pass_ray.runs.fingerprints import digest
from pass_ray.runs.shards import Shard, ShardStore
from pass_ray.runtime.actor_pool import complete_shards
from pass_ray.runtime.session import Session
from pass_ray.tiling.cohort import SlideEntry

Task = TypeVar("Task")


@dataclass(frozen=True)
class _TaskGroup(Generic[Task]):
    """Keyed tasks for one worker."""

    tasks: Mapping[str, Task]


@dataclass(frozen=True)
class _WholeSlide:
    """Tile a slide, and do all of its ranges."""

    key: str
    entry: SlideEntry


@dataclass
class _GroupWork(Generic[Task]):
    """Each task of a group leaves its own shard, so that a killed job loses only the last."""

    work: Callable[[Task], Shard]
    folder: str

    def __call__(self, task: Task | _TaskGroup[Task]) -> Shard:
        if not isinstance(task, _TaskGroup):
            return self.work(task)
        store = ShardStore(self.folder, list(task.tasks))
        for key in store.pending():
            store.write(key, self.work(task.tasks[key]))
        return Shard()


@dataclass
class _SlideWork:
    tiler: Callable[[SlideEntry], Shard]
    tiled: ShardStore
    side: int
    on_ranges: _GroupWork[TileRange]
    after_copied: Callable[[str, ShardStore], None] | None

    def __call__(self, task: TileRange | _WholeSlide) -> Shard:
        if isinstance(task, TileRange):
            return self.on_ranges(task)
        shard = self.tiler(task.entry)
        self.tiled.write(task.key, shard)
        ranges = tile_ranges({task.key: shard.records[0]}, self.side)
        self.on_ranges(_TaskGroup(ranges))
        if self.after_copied:
            self.after_copied(task.key, ShardStore(self.on_ranges.folder, list(ranges)))
        return Shard()


def complete_by_slide(
    work: Callable[[Task], Shard],
    tasks: Mapping[str, Task],
    slide_of: Callable[[Task], str | None],
    store: ShardStore,
    session: Session,
    title: str,
    gpu: bool = False,
) -> ShardStore:
    """`complete_shards`, with one worker for all the tasks of a slide that must be copied.

    `slide_of` gives the path of the slide that a task reads, or None if it reads image files.
    """
    slides = {key: slide_of(tasks[key]) for key in store.pending()}
    copied = copied_slides([path for path in slides.values() if path])
    if not copied:
        return complete_shards(work, tasks, store, session, title, gpu)
    groups: dict[str, dict[str, Task]] = {}
    planned: dict[str, Task | _TaskGroup[Task]] = {}
    for key, path in slides.items():
        if path in copied:
            groups.setdefault(path, {})[key] = tasks[key]
        else:
            planned[key] = tasks[key]
    # The longest tasks go first.
    planned = {digest(*group): _TaskGroup(group) for group in groups.values()} | planned
    planned_store = ShardStore(store.folder, list(planned))
    complete_shards(_GroupWork(work, store.folder), planned, planned_store, session, title, gpu)
    return store


def complete_tiles(
    tiler: Callable[[SlideEntry], Shard],
    work: Callable[[TileRange], Shard],
    slides: Mapping[str, SlideEntry],
    tiled: ShardStore,
    folder: str,
    side: int,
    session: Session,
    title: str,
    gpu: bool = False,
    before_work: Callable[[int], None] | None = None,
    after_copied: Callable[[str, ShardStore], None] | None = None,
) -> dict[str, ShardStore]:
    """Tile slides, and then do `work` on every range of their tiles.

    A slide that must be copied is one task, from finding its tissue to its last range, so that it
    is fetched once.

    Args:
        tiler: Gives a slide's shard, as `tile_slide` does.
        work: Gives a range's shard. It finds the range's rows in `ShardStore(tiled.folder)`.
        slides: Each slide by its key.
        tiled: The store for the tiler's shards. Its keys are the slides to do.
        folder: Where the shards of `work` go.
        side: The side of the pictures that `work` computes on, which sets the size of a range.
        before_work: Is told how many tiles are known to be left to do, and may refuse them.
        after_copied: Ends the task of a copied slide, while its node still has it. It is given the
            slide's key and the store of its ranges' shards.

    Returns:
        For each slide's key, the store of its ranges' shards, in order.
    """
    copied = copied_slides([slides[key].path for key in tiled.keys])
    whole = {key: _WholeSlide(key, slides[key]) for key in tiled.keys if slides[key].path in copied}
    spread = ShardStore(tiled.folder, [key for key in tiled.keys if key not in whole])
    complete_shards(tiler, slides, spread, session, "Finding tissue")
    records = {key: shard.records[0] for key, shard in spread.each_notes()}
    ranges = tile_ranges(records, side)
    if before_work:
        left = ShardStore(folder, list(ranges)).pending()
        before_work(sum(ranges[key].length for key in left))
    tasks: dict[str, TileRange | _WholeSlide] = {**whole, **ranges}
    slide_work = _SlideWork(
        tiler, ShardStore(tiled.folder), side, _GroupWork(work, folder), after_copied
    )
    # Left unwrapped where it can be, since the pool splits some work between CPUs and GPUs.
    pool_work: Callable[[Any], Shard] = slide_work if whole else work
    complete_shards(pool_work, tasks, ShardStore(folder, list(tasks)), session, title, gpu)
    for key, shard in ShardStore(tiled.folder, list(whole)).each_notes():
        records[key] = shard.records[0]
    return {
        key: ShardStore(folder, list(tile_ranges({key: records[key]}, side))) for key in tiled.keys
    }
