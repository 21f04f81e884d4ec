"""Time one SLIC on the images in a .npy file, and score its superpixels."""

import json
import sys

import numpy as np
from scipy import ndimage
from skimage import color, feature, segmentation

from benchmarks.timing import time_each


def explained_variation(image, labels):
    """The share of RGB variance that superpixel means explain (Moore et al., 2008)."""
    pixels = image.reshape(-1, 3) - image.mean(axis=(0, 1))
    labels = np.unique(labels, return_inverse=True)[1].ravel()
    sums = np.stack([np.bincount(labels, channel) for channel in pixels.T])
    return float((sums**2 / np.bincount(labels)).sum() / (pixels**2).sum())


def boundary_recall(image, labels):
    """The fraction of the picture's strong edges that lie within 2 px of a superpixel's border."""
    edges = feature.canny(color.rgb2gray(image), 3, 0.8, 0.9, use_quantiles=True)
    distances = ndimage.distance_transform_edt(
        ~segmentation.find_boundaries(labels, mode="inner", background=-1)
    )
    return float(np.mean(distances[edges] <= 2))


def segmenter(name):
    # Compactness 50 gives both peers their best explained variation on H&E, of 10, 20, 30 and 50.
    if name == "fast-slic":
        from fast_slic.avx2 import SlicAvx2

        return lambda image: SlicAvx2(num_components=200, compactness=50, num_threads=1).iterate(
            image
        )
    if name == "scikit-image":
        return lambda image: segmentation.slic(image, 200, 50)
    import cv2

    import pass_ray

    cv2.setNumThreads(1)
    return pass_ray.slic


if __name__ == "__main__":
    name, images = sys.argv[1], np.load(sys.argv[2])
    seconds, maps = time_each(segmenter(name), images, 1 if name == "scikit-image" else 5)
    scores = {
        "boundary recall": list(map(boundary_recall, images, maps)),
        "explained variation": list(map(explained_variation, images, maps)),
        "superpixels": [len(np.unique(labels)) for labels in maps],
    }
    print(json.dumps({"seconds": seconds, **{name: np.mean(scores[name]) for name in scores}}))
