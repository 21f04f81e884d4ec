"""The command, with made-up results in place of the workers' for `features` and `predict`.

The driver then gathers a cohort that would take hours to compute.
"""

import sys
from collections import Counter
from unittest import mock

import numpy as np
import pyarrow as pa

from pass_ray.cli import main
from pass_ray.data.feature_store import vector_array
from pass_ray.data.predictions import prediction_table
from pass_ray.pipelines import features_plan, features_tasks, predict_patches
from pass_ray.runs.shards import Shard

rng = np.random.default_rng(0)


def described(computer, pending):
    """Vectors of four values, since real ones would not fit on the disk."""
    for key, batches in pending.items():
        for task in computer._tasks(key, batches):
            rows = task.rows.rows()
            table = pa.Table.from_pandas(rows.assign(digest=rows["id"]), computer.schema, False)
            for view in task.views:
                vectors = vector_array(rng.random((len(rows), 4), np.float32))
                table = table.append_column(repr(view), vectors)
            record = {"seconds": [0] * len(task.views), "slide_size": None}
            shard = Shard(table, {}, Counter(patches=len(rows)), [record])
            computer._worker.shards(key).write(task.key, shard)
            yield key


def predicted(work, tasks, slide_of, store, *_):
    """Every task of a slide gets the rows of its first."""
    tables = {}
    for key in store.pending():
        task = tasks[key]
        if task.slide not in tables:
            probabilities = rng.dirichlet((1, 1), task.length)
            tables = {task.slide: prediction_table(task.rows(), probabilities, ("normal", "tumor"))}
        store.write(key, Shard(tables[task.slide][: task.length], {}, Counter(patches=task.length)))


if __name__ == "__main__":
    with (
        mock.patch.object(features_tasks.FileComputer, "_described", described),
        mock.patch.object(features_plan, "_MOST_ROWS", 16_384),
        mock.patch.object(predict_patches, "complete_by_slide", predicted),
    ):
        sys.exit(main(sys.argv[1:]))
