"""The 8 x 8 DCT of every block position in a row of an image, and its windowed inverse.

Each pass is a weighted sum of eight long runs, which vectorises well.
"""

import numpy as np

from pass_ray.kernels.jit import kernel

_FREQUENCY, _PLACE = np.indices((8, 8))
DCT = (
    np.cos(np.pi * _FREQUENCY * (_PLACE + 0.5) / 8) * np.sqrt((1 + (_FREQUENCY > 0)) / 8)
).astype(np.float32)
WINDOW = np.kaiser(8, 2).astype(np.float32)
_WINDOWED_INVERSE = np.ascontiguousarray(DCT.T * WINDOW[:, None])


def overlap_covariances() -> np.ndarray:
    """How white noise covaries in two blocks' coefficients, as flat rows of 64.

    Row 15 * (dy + 7) + dx + 7 is for that displacement, and a last row of zeros for any larger.
    """
    along = np.array([np.correlate(basis, basis, "full") for basis in DCT]).T
    return np.append(np.einsum("yv,xu->yxuv", along, along), np.zeros(64)).astype(np.float32)


@kernel
def _mix(weights: np.ndarray, source: np.ndarray, stride: int, out: np.ndarray, add: bool) -> None:
    """out[n] = the sum over j of weights[j] * source[n + j * stride], added to out if `add`."""
    w0, w1, w2, w3, w4, w5, w6, w7 = weights
    s0 = source
    s1 = source[stride:]
    s2 = source[2 * stride :]
    s3 = source[3 * stride :]
    s4 = source[4 * stride :]
    s5 = source[5 * stride :]
    s6 = source[6 * stride :]
    s7 = source[7 * stride :]
    for n in range(out.size):
        low = (w0 * s0[n] + w1 * s1[n]) + (w2 * s2[n] + w3 * s3[n])
        high = (w4 * s4[n] + w5 * s5[n]) + (w6 * s6[n] + w7 * s7[n])
        out[n] = low + high + (out[n] if add else np.float32(0))


@kernel
def transform_row(image: np.ndarray, y: int, spectra: np.ndarray, scratch: np.ndarray) -> None:
    """Fill `spectra` (W - 7, 64) for the blocks whose top is `y`. `scratch` is (3, 8 * W)."""
    width = image.shape[1]
    places = len(spectra)
    line = scratch[0, :width]
    columns = scratch[1]
    band = scratch[2, : 8 * places]
    for v in range(8):
        _mix(DCT[v].copy(), image[y:].ravel(), width, line, False)
        for x in range(width):
            columns[np.uint32(8 * x + v)] = line[x]
    target = spectra.view(np.complex128)  # Four values a move.
    quads = band.view(np.complex128)
    for u in range(8):
        _mix(DCT[u].copy(), columns, 8, band, False)
        for x in range(places):
            target[x, 2 * u], target[x, 2 * u + 1] = quads[2 * x], quads[2 * x + 1]


@kernel
def add_inverse_row(spectra: np.ndarray, y: int, image: np.ndarray) -> None:
    """Add to `image` the windowed blocks whose top is `y`, and clear `spectra`."""
    width = image.shape[1]
    places = len(spectra)
    bands = np.empty(64 * places, np.float32)
    columns = np.zeros(8 * width, np.float32)
    source = spectra.view(np.complex128)
    quads = bands.view(np.complex128)
    for u in range(8):
        for x in range(places):
            at = np.uint32(2 * (u * places + x))
            quads[at], quads[at + np.uint32(1)] = source[x, 2 * u], source[x, 2 * u + 1]
    spectra[:] = 0
    for j in range(8):
        _mix(
            _WINDOWED_INVERSE[j].copy(), bands, 8 * places, columns[8 * j : 8 * (j + places)], True
        )
    lines = np.empty(8 * width, np.float32)
    for v in range(8):
        for x in range(width):
            lines[np.uint32(v * width + x)] = columns[np.uint32(8 * x + v)]
    for i in range(8):
        _mix(_WINDOWED_INVERSE[i].copy(), lines, width, image[y + i], True)
