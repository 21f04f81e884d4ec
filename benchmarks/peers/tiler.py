"""Export SLIDE's tiles to OUT as PNG with histolab, and print [seconds, tiles]."""

import json
import sys
import time
from pathlib import Path

import openslide_bin  # noqa: F401  Provides the library that histolab's OpenSlide loads.
from histolab.masks import BinaryMask
from histolab.slide import Slide
from histolab.tiler import GridTiler
from numpy import ones


class Everything(BinaryMask):
    """Spares it tissue detection, so that it writes the tiles that we do."""

    def _mask(self, slide):
        return ones((64, 64), bool)


if __name__ == "__main__":
    started = time.perf_counter()
    GridTiler((256, 256), check_tissue=False).extract(Slide(*sys.argv[1:]), Everything())
    print(json.dumps([time.perf_counter() - started, len(list(Path(sys.argv[2]).glob("*.png")))]))
