"""Block matching for BM3D: the most similar 8 x 8 blocks to each block on a grid of 4 px."""

from functools import cache

import numpy as np

from pass_ray.kernels.jit import kernel

BLOCK = 8
STEP = 4  # Pixels from one reference block to the next.
GROUP = 16  # The blocks in a stack.
_LANES = 528  # Reference blocks that are matched side by side. A power of 2 would clash in caches.
_MOVE_MASK = 1023  # A key is the bits of a distance, with the move's number in place of these.
_NO_MATCH = np.iinfo(np.int32).max


@cache
def _displacements(reach: int) -> np.ndarray:
    """(dy, dx) in a disc, nearest first, so that ties go to near blocks and few are displaced."""
    steps = np.arange(-reach, reach + 1)
    every = np.stack(np.meshgrid(steps, steps, indexing="ij"), -1).reshape(-1, 2)
    lengths = (every**2).sum(1)
    order = lengths.argsort(kind="stable")
    return every[order[lengths[order] <= reach * (reach + 1)]]


def match_blocks(image: np.ndarray, reach: int) -> np.ndarray:
    """Each block's best matches, itself first, as (rows, columns, GROUP, 2) displacements.

    The image's sides are multiples of 4, and at least 12. `reach` is from 6 to 17.
    """
    margin = STEP * -(-reach // STEP)
    # Rows follow each other, so the margin at the left serves the row above at the right.
    padded = np.pad(image, ((margin, margin + STEP), (margin, 0)), constant_values=np.inf)
    pitch = padded.shape[1] // STEP
    # With the 16 phases of the grid apart, any displacement is a contiguous run of each plane.
    phases = padded.reshape(-1, STEP, pitch, STEP).transpose(1, 3, 0, 2)
    planes = np.ascontiguousarray(phases).reshape(STEP, STEP, -1)
    rows, columns = (side // STEP - 1 for side in image.shape)
    chosen = np.empty((rows * pitch, GROUP), np.uint16)
    moves = _displacements(reach)
    by_row = 1 + np.lexsort(moves[1:].T[::-1])  # The order that keeps pixels in the cache.
    _search(planes, pitch, margin // STEP, moves, by_row, chosen[: len(chosen) - pitch + columns])
    pairs = moves.astype(np.int8).view(np.uint16).ravel()  # Twice as quick to look up as rows.
    return pairs.take(chosen.reshape(rows, pitch, GROUP, 1)[:, :columns]).view(np.int8)


@kernel
def _search(
    planes: np.ndarray,
    pitch: int,
    margin: int,
    moves: np.ndarray,
    by_row: np.ndarray,
    chosen: np.ndarray,
) -> None:
    """Fill `chosen` with the numbers of each block's best moves. Blocks lie in rows of `pitch`."""
    cells = np.empty(_LANES + pitch + 1, np.float32)
    sums = np.zeros(_LANES, np.float32)
    bits = sums.view(np.int32)  # Floats from 0 up sort as their bits do.
    best = np.empty(GROUP * _LANES, np.int32)
    offered = np.empty(2 * _LANES, np.int32)
    right = cells[1:]
    below = cells[pitch:]
    both = cells[pitch + 1 :]
    for first in range(0, len(chosen), _LANES):
        lanes = min(_LANES, len(chosen) - first)
        start = margin * pitch + margin + first
        best[:] = _NO_MATCH
        best[:_LANES] = 0  # The block itself. An even number of moves is left.
        for turn, move in enumerate(by_row):
            dy, dx = moves[move, 0], moves[move, 1]
            _cell_errors(planes, start, pitch, dy, dx, cells[: lanes + pitch + 1])
            for at in range(lanes):
                sums[at] = (cells[at] + right[at]) + (below[at] + both[at])
            for at in range(_LANES):
                offered[np.uint64(turn % 2 * _LANES + at)] = bits[at] & ~_MOVE_MASK | move
            if turn % 2:
                _keep_least(best, offered)
        for at in range(lanes):
            for rank in range(GROUP):
                chosen[first + at, rank] = best[rank * _LANES + at] & _MOVE_MASK


@kernel
def _keep_least(best: np.ndarray, offered: np.ndarray) -> None:
    """In each lane, insert two keys among GROUP sorted ones, and drop the two greatest.

    Nothing branches, so this vectorises, and is far faster than inserting only what must be.
    """
    for at in range(_LANES):
        one, other = offered[at], offered[_LANES + at]
        for rank in range(GROUP):
            held = best[rank * _LANES + at]
            held, one = min(held, one), max(held, one)
            best[rank * _LANES + at], other = min(held, other), max(held, other)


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
