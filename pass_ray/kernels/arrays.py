"""What the public kernels accept."""

import numpy as np
from numpy.typing import ArrayLike

from pass_ray.kernels.jit import kernel


def as_rgb(image: ArrayLike) -> np.ndarray:
    """`image` as a contiguous (H, W, 3) uint8 array, or a ValueError that says what it is."""
    array = np.asarray(image)
    if array.dtype != np.uint8 or array.ndim != 3 or array.shape[2] != 3 or array.size == 0:
        raise ValueError(
            f"Expected an RGB image of shape (height, width, 3) and dtype uint8, "
            f"not shape {array.shape} and dtype {array.dtype}."
        )
    return read_only(np.ascontiguousarray(array))


def as_grey(image: ArrayLike) -> np.ndarray:
    """A grey or RGB image as contiguous (H, W) float32. uint8 is brought to a 0..1 scale."""
    array = np.asarray(image)
    is_rgb = array.ndim == 3 and array.shape[2] == 3
    if (
        not (array.ndim == 2 or is_rgb)
        or not array.size
        or not (array.dtype == np.uint8 or array.dtype.kind == "f")
    ):
        raise ValueError(
            f"Expected a grey or RGB image of uint8 or floats, "
            f"not shape {array.shape} and dtype {array.dtype}."
        )
    if array.dtype == np.uint8:
        return (
            _luma(as_rgb(array).ravel()).reshape(array.shape[:2])
            if is_rgb
            else np.ascontiguousarray(array / np.float32(255))
        )
    if not np.isfinite(array).all():
        raise ValueError("The image holds NaN or infinity.")
    if is_rgb:
        array = 0.299 * array[..., 0] + 0.587 * array[..., 1] + 0.114 * array[..., 2]
    return np.ascontiguousarray(array, np.float32)


@kernel
def _luma(values: np.ndarray) -> np.ndarray:
    """BT.601, summed in whole numbers so that equal colours give equal greys on any machine."""
    grey = np.empty(values.size // 3, np.float32)
    for at in range(grey.size):
        total = np.int32(299 * values[3 * at] + 587 * values[3 * at + 1] + 114 * values[3 * at + 2])
        grey[at] = np.float32(total) / np.float32(255_000)
    return grey


def read_only(array: np.ndarray) -> np.ndarray:
    """A read-only view. numba would otherwise compile once for each kind of array."""
    view = array.view()
    view.flags.writeable = False
    return view
