"""MCLBP's joint histograms from scikit-image's patterns: the oracle, and the peer."""

import warnings
from itertools import combinations

import numpy as np
from skimage.feature import local_binary_pattern


def joint_histograms(grey):
    with warnings.catch_warnings(action="ignore"):  # It warns of ties between floats.
        labels = [
            local_binary_pattern(grey, 8, radius, "nri_uniform")[3:-3, 3:-3].astype(int)
            for radius in (1, 2, 3)
        ]
    return np.stack(
        [np.bincount((59 * a + b).ravel(), minlength=59 * 59) for a, b in combinations(labels, 2)]
    )
