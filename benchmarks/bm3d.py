"""Both stages of BM3D at 256 px, in processor time, since the package starts threads."""

import time

import bm3d
import cv2
import numpy as np

import pass_ray
from benchmarks.harness import tissue_crops, versus
from pass_ray.kernels.arrays import as_grey


def scored(denoise, cleans, sigma):
    rng, seconds, psnr = np.random.default_rng(0), [], []
    for clean in cleans:
        noisy = clean + sigma * rng.standard_normal(clean.shape, np.float32)
        started = time.process_time()
        result = denoise(noisy, sigma)
        seconds.append(time.process_time() - started)
        psnr.append(-10 * np.log10(np.mean((result - clean) ** 2)))
    return np.median(seconds), np.mean(psnr)


def measure():
    cv2.setNumThreads(1)
    profile = bm3d.BM3DProfile()
    profile.num_threads = 1
    cleans = list(map(as_grey, tissue_crops(3, 256, seed=4)))
    pass_ray.denoise(cleans[0], 0.1)
    for sigma in (0.05, 0.1, 0.4, 0.8):
        ours, our_psnr = scored(pass_ray.denoise, cleans, sigma)
        peer, psnr = scored(lambda noisy, sigma: bm3d.bm3d(noisy, sigma, profile), cleans, sigma)
        quality = f"PSNR {our_psnr:.2f} dB against {psnr:.2f}"
        yield versus(f"BM3D, 256 px, σ = {sigma}", ours, "bm3d", peer, 100, quality=quality)
