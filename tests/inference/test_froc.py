import numpy as np
import pytest
import shapely

from pass_ray.inference.froc import FrocCurve, match_detections
from pass_ray.inference.slide_summary import detect
from pass_ray.tiling.annotations import coverage, read_outlines
from tests.inference.maps import map_of


def test_camelyons_matching():
    # At 1 µm/px: a lesion, two that merge once widened, one that is missed, and isolated cells.
    boxes = [(0, 0, 400, 400), (1000, 0, 1150, 150), (1200, 0, 1350, 150)]
    boxes += [(2000, 0, 2400, 400), (3000, 0, 3100, 100)]
    points = [(200, 200), (425, 200), (460, 200), (1300, 50), (3050, 50), (9000, 9000), (-900, 9)]
    scores = np.array([0.6, 0.8, 0.7, 0.5, 0.99, 0.3, 0.2])
    truth = shapely.union_all([shapely.box(*box) for box in boxes])
    matches = match_detections(np.array(points), scores, truth, 1)
    assert matches.hits == [0.8, 0.5, -1]
    assert scores[matches.is_false].tolist() == [0.7, 0.3, 0.2]


def test_the_curve_by_hand():
    curve = FrocCurve([[0.9, 0.7], [0.4, -1], [0.95]], [[0.8], [0.6, 0.4], [0.99]])
    # (False positives a slide, found): (0, 1/4), (1/2, 1/4), (1/2, 2/4), (1, 2/4), (3/2, 3/4).
    assert curve.sensitivities(np.array([1, 1, 0])).tolist() == [0.25, 0.5, 0.5, 0.75, 0.75, 0.75]
    assert curve.sensitivities(np.array([0, 0, 1])).tolist() == [0, 0, 1, 1, 1, 1]


@pytest.mark.parametrize("tile_um", [62, 128])
def test_a_perfect_classifier_finds_camelyons_lesions(real_data, tile_um):
    """Its probability is the fraction of each tile that is tumour."""
    mpp = 0.243
    side = round(tile_um / mpp)
    hits = []
    false_positives = []
    for path in sorted((real_data / "annotations").glob("*.xml")):
        truth = read_outlines(str(path), {}).areas["tumor"]
        first = (np.array(truth.bounds[:2]) // side - 5) * side
        columns, rows = ((truth.bounds[2:] - first) // side + 5).astype(int)
        corners = first + side * np.argwhere(np.ones((rows, columns)))[:, ::-1]
        fractions = coverage(truth, corners, side).reshape(rows, columns)
        result = map_of(fractions, step=side, extent=side, first=first)
        peaks, matches = detect(result, truth, mpp)
        hits.append(matches.hits)
        false_positives.append(result.map_probability[peaks][matches.is_false])
    froc = FrocCurve(hits, false_positives).sensitivities(np.ones(len(hits))).mean()
    print(f"FROC {froc:.3f} on {sum(map(len, hits))} lesions")
    assert froc >= 0.85
