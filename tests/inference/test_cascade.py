"""The cascade's choices, on made-up log-odds."""

import numpy as np
from scipy.special import expit

from pass_ray.inference.cascade import Correction, doubtful_tiles, is_probe
from tests.inference.maps import errors, map_of

SIDE = 60


def cascade(full, screen, standing_alone=np.inf):
    """The tiles that are read in full, and the lesions that the cascade and a full scan find."""
    whole = map_of(expit(full))
    full = full.ravel()
    screen = screen.ravel()
    read = is_probe(np.arange(len(full)), len(full))
    correction = Correction.fit(whole.grid, screen, np.flatnonzero(read), full[read])
    read |= doubtful_tiles(
        [whole.rule, whole.wary_rule], correction, 0.98, screen >= standing_alone
    )
    own = np.where(read, full, correction.expected)
    return read, whole.rule(own, whole.grid.smooth(own)).numbers > 0, whole.found.numbers > 0


def slide(rng, radius):
    inside = np.hypot(*(np.indices((SIDE, SIDE)) - 25)) < radius
    return np.where(inside, 4, -5) + errors(rng, SIDE)


def test_a_biased_and_noisy_screen_finds_the_same_lesion_from_few_tiles():
    rng = np.random.default_rng(0)
    full = slide(rng, 15)
    read, found, expected = cascade(full, 0.5 * full + 2.5 + rng.normal(0, 1, full.shape))
    assert 2 * (found & expected).sum() / (found.sum() + expected.sum()) > 0.98
    assert read.mean() < 0.15
    assert read.reshape(SIDE, SIDE)[20:30, 20:30].mean() < 0.05  # The lesion's middle is sure.


def test_a_clear_slide_needs_only_its_probes_but_a_lone_tile_is_read():
    rng = np.random.default_rng(1)
    full = slide(rng, 0)
    screen = 0.5 * full + rng.normal(0, 0.7, full.shape)
    assert cascade(full, screen, standing_alone=1)[0].mean() < 0.025
    full[7, 9] = 6
    screen[7, 9] = 1.5
    assert np.flatnonzero(cascade(full, screen, standing_alone=1)[1]).tolist() == [7 * SIDE + 9]


def test_probes_are_few_and_follow_no_column():
    assert abs(is_probe(np.arange(400), 400).sum() - 40) <= 2
    probes = is_probe(np.arange(250_000), 250_000).reshape(-1, 50)
    assert np.allclose(probes.mean(0), 0.02, atol=0.005)
