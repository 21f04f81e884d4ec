"""Small helpers for pictures with captions."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path

from PIL import ImageFont

# Okabe and Ito's colours, which colour-blind readers can tell apart, then two more.
COLOURS = (
    (230, 159, 0),
    (86, 180, 233),
    (0, 158, 115),
    (240, 228, 66),
    (0, 114, 178),
    (213, 94, 0),
    (204, 121, 167),
    (60, 60, 60),
    (170, 170, 170),
)


@cache
def font(size: int = 14) -> ImageFont.FreeTypeFont:
    """matplotlib's DejaVu Sans, which has accents and Greek, without matplotlib's slow import."""
    spec = find_spec("matplotlib")
    assert spec and spec.origin
    return ImageFont.truetype(Path(spec.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", size)
