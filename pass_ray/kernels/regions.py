"""Divide a canvas into P disjoint regions of about equal area."""

import math

import numpy as np

from pass_ray.kernels.jit import kernel
from pass_ray.kernels.slic import superpixel_means

_CUTS_TRIED = 6
_LAYOUTS_TRIED = 30
_CUT_TOLERANCE = 0.05  # How far, as a fraction, an area may be from an equal division.
_LAYOUT_TOLERANCE = 0.15  # The same, for the finished regions.
_DIFFUSION_STEPS = 8
_Y, _X, _AREA = 3, 4, 5  # Rows of `superpixel_means`, after the three channels.
_CONTRAST_SCALE = 25.0  # RGB distance at which two superpixels stop pulling together.


def rectangles(shape: tuple[int, int], parts: int, rng: np.random.Generator) -> np.ndarray:
    """(H, W) uint8 map of `parts` equal rectangles, in rows or, by chance, in columns."""
    bands = round(math.sqrt(parts))
    turned = bands * bands != parts and rng.random() < 0.5
    height, width = shape[::-1] if turned else shape
    regions = np.empty((height, width), np.uint8)
    for band in np.array_split(np.arange(parts), bands):
        top, bottom = round(height * band[0] / parts), round(height * (band[-1] + 1) / parts)
        regions[top:bottom] = band[np.arange(width) * len(band) // width]
    return np.ascontiguousarray(regions.T) if turned else regions


def merge_superpixels(
    labels: np.ndarray, image: np.ndarray, parts: int, rng: np.random.Generator
) -> np.ndarray:
    """(H, W) uint8 map of `parts` connected regions, each made of whole superpixels.

    The superpixel graph is cut in two again and again. Each cut is the one, among a few in random
    directions, that divides the area fairly and runs along the strongest changes of colour.
    """
    count = int(labels.max()) + 1
    if count < parts:
        raise ValueError(f"Can't make {parts} regions from {count} superpixels.")
    features = superpixel_means(labels, image, count)
    starts, neighbours, lengths = _adjacency(labels, count)
    owners = np.repeat(np.arange(count), np.diff(starts))
    contrast = np.linalg.norm(features[:3, owners] - features[:3, neighbours], axis=0)
    affinity = lengths / (1 + (contrast / _CONTRAST_SCALE) ** 2) ** 2
    best = np.empty(0)
    least_error = math.inf
    for _ in range(_LAYOUTS_TRIED if parts <= 16 else 2):
        angles = rng.uniform(0, 2 * np.pi, (parts, _CUTS_TRIED))
        region = _partition(starts, neighbours, affinity, features, angles)
        error = np.abs(np.bincount(region, features[_AREA]) * parts / labels.size - 1).max()
        if error < least_error:
            best = region
            least_error = error
        if error <= _LAYOUT_TOLERANCE:
            break
    return _paint(labels, best.astype(np.uint8))


@kernel
def _paint(labels: np.ndarray, region: np.ndarray) -> np.ndarray:
    flat = labels.ravel()
    painted = np.empty(flat.size, np.uint8)
    for at in range(flat.size):
        painted[at] = region[np.uint32(flat[at])]
    return painted.reshape(labels.shape)


def _adjacency(labels: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The neighbours of i are neighbours[starts[i]:starts[i + 1]], with their border lengths."""
    pairs, lengths = np.unique(_touching_pairs(labels, count), return_counts=True)
    pairs = np.concatenate([pairs, pairs % count * count + pairs // count])
    order = pairs.argsort()
    starts = np.searchsorted(pairs[order], np.arange(count + 1) * count)
    return starts, pairs[order] % count, np.tile(lengths, 2)[order].astype(np.float64)


@kernel
def _touching_pairs(labels: np.ndarray, count: int) -> np.ndarray:
    """lower * count + higher, for each two adjacent pixels that differ in label."""
    pairs = np.empty(2 * labels.size, np.int32)
    found = 0
    for y in range(len(labels)):
        row = labels[y]
        above = labels[max(y - 1, 0)]
        for x in range(row.size):
            label = row[x]
            left = row[max(x - 1, 0)]
            if (label != left) | (label != above[x]):
                for other in (left, above[x]):
                    pairs[found] = min(label, other) * count + max(label, other)
                    found += label != other
    return pairs[:found]


@kernel
def _partition(
    starts: np.ndarray,
    neighbours: np.ndarray,
    affinity: np.ndarray,
    features: np.ndarray,
    angles: np.ndarray,
) -> np.ndarray:
    """Each superpixel's region. A set that is to become k regions holds k consecutive numbers."""
    parts = len(angles)
    area = features[_AREA]
    region = np.zeros(area.size, np.int64)
    parts_of = np.zeros(parts, np.int64)
    parts_of[0] = parts
    key = np.empty(area.size)
    side = np.empty(area.size, np.int64)
    cuts = current = 0
    while current < parts:
        wanted = parts_of[current]
        if wanted == 1:
            current += 1
            continue
        members = np.flatnonzero(region == current)
        total = 0.0
        for node in members:
            total += area[node]
        best = side.copy()
        best_parts = 1
        least_cost = np.inf
        for angle in angles[cuts]:
            side[:] = -1
            for node in members:
                side[node] = 0
                down = features[_Y, node] * math.sin(angle)
                key[node] = down + features[_X, node] * math.cos(angle)
            _diffuse(starts, neighbours, affinity, members, side, key)
            _grow(starts, neighbours, members, area, key, total * (wanted // 2) / wanted, side)
            taken = 0.0
            nodes = 0
            seam = 0.0
            for node in members:
                if side[node] == 1:
                    taken += area[node]
                    nodes += 1
                    for edge in range(starts[node], starts[node + 1]):
                        seam += affinity[edge] * (side[neighbours[edge]] == 0)
            fewest = max(1, wanted - (members.size - nodes))
            most = min(nodes, wanted - 1)
            first_parts = min(max(round(wanted * taken / total), fewest), most)
            error = abs(taken / total * wanted - first_parts) / min(
                first_parts, wanted - first_parts
            )
            cost = seam + 1e9 * max(error - _CUT_TOLERANCE, 0.0)
            if cost < least_cost:
                best = side.copy()
                best_parts = first_parts
                least_cost = cost
        for node in members:
            region[node] += best_parts * (best[node] == 0)
        parts_of[current] = best_parts
        parts_of[current + best_parts] = wanted - best_parts
        cuts += 1
    return region


@kernel
def _diffuse(
    starts: np.ndarray,
    neighbours: np.ndarray,
    affinity: np.ndarray,
    members: np.ndarray,
    side: np.ndarray,
    key: np.ndarray,
) -> None:
    """Draw together the keys of neighbours that look alike, so that cuts fall between tissues."""
    for _ in range(_DIFFUSION_STEPS):
        for node in members:
            weight = 1e-3
            total = 1e-3 * key[node]
            for edge in range(starts[node], starts[node + 1]):
                if side[neighbours[edge]] == 0:
                    weight += affinity[edge]
                    total += affinity[edge] * key[neighbours[edge]]
            key[node] = (key[node] + total / weight) / 2


@kernel
def _grow(
    starts: np.ndarray,
    neighbours: np.ndarray,
    members: np.ndarray,
    area: np.ndarray,
    key: np.ndarray,
    target: float,
    side: np.ndarray,
) -> None:
    """Move about `target` area from side 0 to side 1, low keys first. Both stay connected."""
    frontier = np.empty(members.size, np.int64)
    frontier[0] = members[0]
    for node in members:
        if key[node] < key[frontier[0]]:
            frontier[0] = node
    queued = np.zeros(side.size, np.bool_)
    waiting = 1
    taken = 0.0
    for moved in range(members.size - 1):
        lowest = 0
        for index in range(waiting):
            if key[frontier[index]] < key[frontier[lowest]]:
                lowest = index
        node = frontier[lowest]
        if moved and taken + area[node] / 2 > target:
            break
        waiting -= 1
        frontier[lowest] = frontier[waiting]
        side[node] = 1
        taken += area[node]
        for near in neighbours[starts[node] : starts[node + 1]]:
            if side[near] == 0 and not queued[near]:
                queued[near] = True
                frontier[waiting] = near
                waiting += 1
    # The growth may have cut the rest into islands. All but the largest join side 1.
    island = 1
    largest = 0
    largest_area = 0.0
    for first in members:
        if side[first] == 0:
            island += 1
            side[first] = island
            frontier[0] = first
            waiting = 1
            island_area = 0.0
            while waiting:
                waiting -= 1
                node = frontier[waiting]
                island_area += area[node]
                for near in neighbours[starts[node] : starts[node + 1]]:
                    if side[near] == 0:
                        side[near] = island
                        frontier[waiting] = near
                        waiting += 1
            if island_area > largest_area:
                largest = island
                largest_area = island_area
    for node in members:
        side[node] = side[node] != largest
