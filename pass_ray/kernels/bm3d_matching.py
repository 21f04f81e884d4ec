"""Block matching for BM3D: the most similar 8 x 8 blocks to each block on a grid of 4 px."""

from functools import cache

import numpy as np

from pass_ray.kernels.jit import kernel

BLOCK = 8
STEP = 4  # Pixels from one reference block to the next.


@cache
def _displacements(reach: int) -> np.ndarray:
    """(dy, dx) in a disc, nearest first, so that ties go to near blocks and few are displaced."""
    steps = np.arange(-reach, reach + 1)
    every = np.stack(np.meshgrid(steps, steps, indexing="ij"), -1).reshape(-1, 2)
    lengths = (every**2).sum(1)
    order = lengths.argsort(kind="stable")
    return every[order[lengths[order] <= reach * (reach + 1)]]


def match_blocks(image: np.ndarray, reach: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """For an image whose sides are multiples of 4: each block's `count` best matches, itself first.

    Returns (rows, columns, count) distances, infinite where there is no candidate, and
    (rows, columns, count, 2) displacements.
    """
    margin = STEP * -(-reach // STEP)
    padded = np.pad(image, ((margin, margin + STEP), (margin, margin)), constant_values=np.inf)
    # With the 16 phases of the grid apart, any displacement is a contiguous run of each plane.
    phases = padded.reshape(-1, STEP, padded.shape[1] // STEP, STEP).transpose(1, 3, 0, 2)
    rows, columns = (side // STEP - 1 for side in image.shape)
    distances = np.full((rows, columns, count), np.inf, np.float32)
    chosen = np.zeros((rows, columns, count), np.uint16)
    planes = np.ascontiguousarray(phases).reshape(STEP, STEP, -1)
    moves = _displacements(reach)
    _search(planes, padded.shape[1] // STEP, margin // STEP, moves, distances, chosen)
    return distances, moves.astype(np.int8)[chosen]


@kernel
def _search(
    planes: np.ndarray,
    pitch: int,
    margin: int,
    moves: np.ndarray,
    distances: np.ndarray,
    chosen: np.ndarray,
) -> None:
    rows, columns, count = distances.shape
    strip = max(1, 512 // pitch)  # Rows of blocks whose pixels stay in the fastest cache.
    cells = np.empty((strip + 1) * pitch + 1, np.float32)
    sums = np.empty(strip * pitch, np.float32)
    better = np.zeros(strip * pitch + 8, np.uint8)
    words = better[: better.size // 8 * 8].view(np.uint64)
    for first in range(0, rows, strip):
        height = min(strip, rows - first)
        worst = np.full(sums.size, -np.inf, np.float32)
        for line in range(height):
            worst[line * pitch : line * pitch + columns] = np.inf
        start = (first + margin) * pitch + margin
        for move in range(len(moves)):
            _cell_errors(
                planes,
                start,
                pitch,
                moves[move, 0],
                moves[move, 1],
                cells[: height * pitch + columns + 1],
            )
            right = cells[1:]
            below = cells[pitch:]
            both = cells[pitch + 1 :]
            for at in range(sums.size):
                sums[at] = (cells[at] + right[at]) + (below[at] + both[at])
                better[at] = sums[at] < worst[at]
            for word in range(words.size):
                if words[word] == 0:
                    continue
                for at in range(8 * word, 8 * word + 8):
                    if better[at]:
                        row, column = np.uint32(first + at // pitch), np.uint32(at % pitch)
                        place = min(move, count - 1)
                        while place and distances[row, column, np.uint32(place - 1)] > sums[at]:
                            here = np.uint32(place)
                            before = np.uint32(place - 1)
                            distances[row, column, here] = distances[row, column, before]
                            chosen[row, column, here] = chosen[row, column, before]
                            place -= 1
                        distances[row, column, place] = sums[at]
                        chosen[row, column, place] = move
                        worst[at] = distances[row, column, count - 1]


@kernel
def _cell_errors(
    planes: np.ndarray, start: int, pitch: int, dy: int, dx: int, cells: np.ndarray
) -> None:
    """The squared difference, in each 4 x 4 cell, between the image and itself displaced."""
    flat = planes.ravel()
    size = planes.shape[2]
    cells[:] = 0
    for y in range(STEP):
        own = np.uint64(y * STEP * size + start)
        row = (y + dy) % STEP * STEP * size + start + (y + dy) // STEP * pitch
        a = np.uint64(row + dx % STEP * size + dx // STEP)
        b = np.uint64(row + (dx + 1) % STEP * size + (dx + 1) // STEP)
        c = np.uint64(row + (dx + 2) % STEP * size + (dx + 2) // STEP)
        d = np.uint64(row + (dx + 3) % STEP * size + (dx + 3) // STEP)
        plane = np.uint64(size)
        for index in range(cells.size):
            at = np.uint64(index)
            one = flat[own + at] - flat[a + at]
            two = flat[own + plane + at] - flat[b + at]
            three = flat[own + plane + plane + at] - flat[c + at]
            four = flat[own + plane + plane + plane + at] - flat[d + at]
            cells[index] += (one * one + two * two) + (three * three + four * four)
