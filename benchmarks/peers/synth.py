"""Patch stitching as a script on a process pool: plain|tuned DATA OUT PER_CLASS."""

import sys
from functools import partial
from multiprocessing import Pool
from pathlib import Path

import numpy as np


def quarters(labels):
    """Four regions of whole superpixels. Cheaper than ours: they may be disconnected."""
    sample = labels[::4, ::4]
    y, x = (
        np.bincount(sample.ravel(), axis.ravel(), labels.max() + 1)
        for axis in np.indices(sample.shape)
    )
    area = np.maximum(np.bincount(sample.ravel(), minlength=labels.max() + 1), 1)
    right, lower = (total / area > np.median(total / area) for total in (x, y))
    return (2 * lower + right).astype(np.uint8)[labels]


def plain(paths, target):
    from PIL import Image
    from skimage.segmentation import slic

    images = [np.asarray(Image.open(path).convert("RGB").resize((512, 512))) for path in paths]
    regions = quarters(max((slic(image, 200, 30) for image in images), key=np.max))
    Image.fromarray(np.choose(regions[..., None], images)).save(target)


def tuned(paths, target):
    import cv2
    from fast_slic.avx2 import SlicAvx2

    cv2.setNumThreads(1)
    images = [cv2.imread(str(path), cv2.IMREAD_REDUCED_COLOR_2) for path in paths]
    segmenter = partial(SlicAvx2, num_components=200, compactness=30, num_threads=1)
    regions = quarters(max((segmenter().iterate(image) for image in images), key=np.max))
    for index in (1, 2, 3):
        cv2.copyTo(images[index], (regions == index).view(np.uint8), images[0])
    cv2.imwrite(str(target), images[0])


if __name__ == "__main__":
    kind, data, out, per_class = sys.argv[1:]
    Path(out).mkdir(parents=True, exist_ok=True)
    rng, tasks = np.random.default_rng(0), []
    for folder in sorted(Path(data).iterdir()):
        files = np.array(sorted(folder.iterdir()))
        for index in range(int(per_class)):
            tasks.append((rng.choice(files, 4, replace=False), f"{out}/{folder.name}-{index}.png"))
    with Pool() as pool:
        pool.starmap({"plain": plain, "tuned": tuned}[kind], tasks, chunksize=4)
