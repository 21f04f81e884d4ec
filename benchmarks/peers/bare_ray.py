"""Start Ray, pass a few rows through one actor pool, and stop."""

import os

import ray


class Same:
    def __call__(self, batch):
        return batch


if __name__ == "__main__":
    ray.init("local", include_dashboard=False, log_to_driver=False)
    pool = ray.data.ActorPoolStrategy(size=os.cpu_count())
    ray.data.from_items(list(range(8))).map_batches(Same, batch_size=1, compute=pool).take_all()
    ray.shutdown()
