"""Make every label of a label image one 4-connected piece, by union-find over runs of pixels."""

import numpy as np

from pass_ray.kernels.jit import kernel


def drop_small_pieces(labels: np.ndarray, image: np.ndarray, min_area: int) -> int:
    """Give each piece of at least `min_area` pixels its own label, and absorb the others.

    `labels` is changed in place to 0..n-1, and n is returned.
    """
    runs, piece, area = _find_pieces(labels)
    kept = area >= min(min_area, area.max())
    owner = np.where(kept, np.cumsum(kept) - 1, -1).astype(np.int32)
    _absorb(labels, image, runs, piece, owner, True)
    return int(kept.sum())


def keep_largest_pieces(labels: np.ndarray, image: np.ndarray, count: int) -> None:
    """Keep the largest piece of each of `count` labels, and absorb the others, in place."""
    runs, piece, area = _find_pieces(labels)
    _absorb(labels, image, runs, piece, _largest(labels, runs, piece, area, count), False)


@kernel
def _root(parent: np.ndarray, run: int) -> int:
    while parent[run] != run:
        parent[run] = parent[parent[run]]
        run = parent[run]
    return run


@kernel
def _find_pieces(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each run's first flat index (and one past the end), each run's piece, each piece's area."""
    height, width = labels.shape
    flat = labels.ravel()
    runs = np.empty(flat.size + 1, np.int32)
    parent = np.empty(flat.size, np.int32)
    count = above = 0
    for y in range(height):
        first = count
        row = labels[y]
        previous = -1
        for x in range(width):  # Branch-free: run ends are too many to predict.
            runs[np.uint64(count)] = y * width + x
            count += row[x] != previous
            previous = row[x]
        runs[count] = (y + 1) * width
        for run in range(first, count):
            parent[run] = run
        run = first
        while above < first:
            if flat[runs[above]] == flat[runs[run]]:
                one, other = _root(parent, above), _root(parent, run)
                parent[max(one, other)] = min(one, other)
            lead = runs[above + 1] + width - runs[run + 1]
            above += lead <= 0
            run += lead >= 0
    piece = np.empty(count, np.int32)
    area = np.zeros(count, np.int32)
    pieces = 0
    for run in range(count):
        if parent[run] == run:
            piece[run] = pieces
            pieces += 1
        else:
            piece[run] = piece[parent[run]]  # A parent always comes first.
        area[piece[run]] += runs[run + 1] - runs[run]
    return runs, piece, area[:pieces]


@kernel
def _largest(
    labels: np.ndarray, runs: np.ndarray, piece: np.ndarray, area: np.ndarray, count: int
) -> np.ndarray:
    """For each piece: its label if it is that label's largest, and else -1."""
    flat = labels.ravel()
    best = np.full(count, -1, np.int32)
    for run in range(piece.size):
        label = flat[runs[run]]
        if best[label] < 0 or area[piece[run]] > area[best[label]]:
            best[label] = piece[run]
    owner = np.full(area.size, -1, np.int32)
    for label in range(count):
        owner[best[label]] = label
    return owner


@kernel
def _absorb(
    labels: np.ndarray,
    image: np.ndarray,
    runs: np.ndarray,
    piece: np.ndarray,
    owner: np.ndarray,
    renumber: bool,
) -> None:
    """Give each piece whose `owner` is -1 to the neighbour across its faintest edge."""
    width = labels.shape[1]
    flat = labels.ravel()
    pixels = image.ravel()
    orphans = np.empty(piece.size, np.int32)
    waiting = 0
    for run in range(piece.size):
        label = owner[piece[run]]
        if label < 0 or renumber:
            for at in range(runs[run], runs[run + 1]):
                flat[at] = label
        orphans[waiting] = run
        waiting += label < 0
    faintest = np.full(owner.size, 1 << 30, np.int32)
    while waiting:
        for run in orphans[:waiting]:
            for at in range(runs[run], runs[run + 1]):
                x = at % width
                for near in (at - width, at + width, at - (x > 0), at + (x < width - 1)):
                    if 0 <= near < flat.size and flat[near] >= 0:
                        edge = np.int32(0)
                        for channel in range(3):
                            here = np.int32(pixels[3 * at + channel])
                            edge += abs(here - np.int32(pixels[3 * near + channel]))
                        if edge < faintest[piece[run]]:
                            faintest[piece[run]] = edge
                            owner[piece[run]] = flat[near]
        enclosed = 0  # Pieces that touch only other orphans wait for the next round.
        for index in range(waiting):
            run = orphans[index]
            for at in range(runs[run], runs[run + 1]):
                flat[at] = owner[piece[run]]
            orphans[enclosed] = run
            enclosed += owner[piece[run]] < 0
        waiting = enclosed
