"""Light statistics of how a model's training patches look."""

from dataclasses import dataclass

import cv2
import numpy as np
import pandas as pd

from pass_ray.data.patches import read_rows

_SAMPLE = 400
_SIDE = 32


@dataclass(frozen=True)
class Appearance:
    """The mean CIELAB colour of each of a sample of training patches."""

    colours: tuple[tuple[float, ...], ...]

    @classmethod
    def of(cls, rows: pd.DataFrame) -> "Appearance | None":
        """Reads a bounded sample of the manifest `rows`. None if no pixels can be read."""
        sample = rows.sort_values("id").sample(min(len(rows), _SAMPLE), random_state=0)
        images = read_rows(sample, (_SIDE, _SIDE))[1]
        colours = [cv2.cvtColor(image, cv2.COLOR_RGB2LAB).mean((0, 1)) for image in images]
        return cls(tuple(map(tuple, np.round(colours, 1).tolist()))) if images else None
