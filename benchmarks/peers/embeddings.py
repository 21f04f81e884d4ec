"""LazySlide on SLIDE and SMALL with each MODEL. Prints each one's fixed seconds and tiles a second.

It finds the tissue and the tiles of SLIDE, but embeds only those of SMALL, for want of time.
"""

import json
import sys
import time

STARTED = time.perf_counter()

import lazyslide  # noqa: E402
import torch  # noqa: E402
from lazyslide_models import TimmModel  # noqa: E402
from wsidata import open_wsi  # noqa: E402


def tiled(path):
    slide = open_wsi(path, reader="openslide")
    lazyslide.pp.find_tissues(slide)
    lazyslide.pp.tile_tissues(slide, 256, mpp=0.5)
    return slide


def tiles_per_second(slide, model, **options):
    started = time.perf_counter()
    lazyslide.tl.feature_extraction(
        slide,
        lambda images: model.encode_image(images).float(),  # It can't store bfloat16 itself.
        transform=model.get_transform(),
        key_added="features",
        pbar=False,
        **options,
    )
    return len(slide["tiles"]) / (time.perf_counter() - started)


if __name__ == "__main__":
    large, small, *names = sys.argv[1:]
    tiled(large)
    fixed = time.perf_counter() - STARTED
    slide = tiled(small)
    results = {}
    for name in names:
        started = time.perf_counter()
        model = TimmModel(name)
        loading = time.perf_counter() - started
        # This goes first, so that it pays for whatever the first pass over a slide costs.
        with_amp = tiles_per_second(slide, model, amp=True, autocast_dtype=torch.bfloat16)
        results[name] = {
            "fixed": fixed + loading,
            "rate": tiles_per_second(slide, model),
            "amp_rate": with_amp,
            "tiles": len(slide["tiles"]),
        }
    print(json.dumps(results))
