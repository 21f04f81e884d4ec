"""The cascade's choices, with a stand-in detector whose answers are set tile by tile."""

from collections import Counter
from types import SimpleNamespace

import numpy as np
import pandas as pd

from pass_ray.inference.predictor import Predictor, Scan
from pass_ray.settings import PredictSettings


def cascade(screen, full, floor):
    """Each tile's final probability of tumour, and whether it was read finely."""

    class Scripted(Predictor):
        model = SimpleNamespace(
            card={"kind": "detector", "views": [(1, 0, False), (2, 0, False)]},
            size=(10, 10),
            screening_threshold=lambda *_: floor,
        )

        def _at(self, rows, downsample):
            tumour = (full if downsample == 1 else screen)[rows["y"] // 10, rows["x"] // 10]
            chances = np.column_stack([1 - tumour, tumour])
            return Scan(rows.assign(downsample=downsample), chances, counts=Counter())

    y, x = 10 * np.indices(screen.shape).reshape(2, -1)
    rows = pd.DataFrame({"x": x, "y": y, "extent": 10})
    scan = Scripted("", PredictSettings(cascade=True), 1)(rows)
    assert np.allclose(scan.probabilities.sum(1), 1)
    read = scan.rows["downsample"].to_numpy() == 1
    return scan.probabilities[:, 1].reshape(screen.shape), read.reshape(screen.shape)


def test_a_lesion_is_followed_from_two_tiles_and_a_lone_find_is_not():
    screen, full = np.full((2, 12, 12), 0.1)
    full[1:6, 1:7] = full[9, 9] = 0.9
    screen[3, 2:4] = screen[9, 9] = 0.4
    final, read = cascade(screen, full, floor=0.3)
    assert np.array_equal(final, full)
    assert np.argwhere(read[7:]).tolist() == [[2, 9]]


def test_what_the_screen_rules_out_is_never_a_find():
    screen = np.array([[0.2, 0.6, 0.79, 0.8]])
    final, read = cascade(screen, np.full((1, 4), 0.7), floor=0.8)
    assert read.tolist() == [[False, False, False, True]]
    assert final[0, 0] < final[0, 1] < final[0, 2] < 0.5 < final[0, 3]
