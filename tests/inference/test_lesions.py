import numpy as np
import pytest
import shapely

from pass_ray.inference.lesions import Lesion, find_lesions, froc, match_lesions


def test_touching_tiles_merge_and_keep_their_holes():
    scores = np.array(
        [
            [0.6, 0.7, 0.6, 0, 0, 0.9],
            [0.6, 0.1, 0.6, 0, 0, 0],
            [0.6, 0.6, 0.6, 0, 0, 0],
            [0, 0, 0, 0.5, 0, 0],
        ]
    )
    corners = np.indices(scores.shape)[::-1].reshape(2, -1).T * 10
    small, ring = find_lesions(corners, 10, scores.ravel(), 0.5)
    assert (small.score, small.peak, small.outline.bounds) == (0.9, (55, 5), (50, 0, 60, 10))
    assert (ring.score, ring.peak, ring.outline.area) == (0.7, (15, 5), 900)
    assert ring.length == pytest.approx(40 * 2**0.5)


def test_camelyons_matching():
    # At 1 µm/px: a lesion, two that merge once widened, one that is missed, and isolated cells.
    boxes = [
        (0, 0, 400, 400),
        (1000, 0, 1150, 150),
        (1200, 0, 1350, 150),
        (2000, 0, 2400, 400),
        (3000, 0, 3100, 100),
    ]
    peaks = {
        (200, 200): 0.6,
        (425, 200): 0.8,
        (460, 200): 0.7,
        (1300, 50): 0.5,
        (3050, 50): 0.99,
        (9000, 9000): 0.3,
    }
    found = [Lesion(shapely.Polygon(), score, peak) for peak, score in peaks.items()]
    truth = shapely.union_all([shapely.box(*box) for box in boxes])
    assert match_lesions(found, truth, 1) == ([0.8, 0.5, -1], [0.7, 0.3])


def test_froc_by_hand():
    # (False finds a slide, found): (0, 1/4), (1/2, 1/4), (1/2, 2/4), (1, 2/4), (3/2, 3/4).
    assert froc([0.9, 0.7, 0.4, -1], [0.8, 0.6, 0.4], 2) == [0.25, 0.5, 0.5, 0.75, 0.75, 0.75]
