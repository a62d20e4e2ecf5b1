"""k-medoids by FasterPAM (Schubert and Rousseeuw, "Fast and eager k-medoids clustering", 2021).

One pass prices the swap of a candidate with all k medoids at once. Candidates come in blocks, and a block's best
swap is made at once. Small data is a single block, which makes this the original PAM: BUILD, then the best swaps.
"""

from typing import Any, NamedTuple

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline, borrowing_kernel
from duckmine.kernels.hierarchies.distance_matrix import WeightedPoints, fill_rows, for_groups, for_row_blocks, pairs_of
from duckmine.kernels.hierarchies.ordered_points import OrderedPoints
from duckmine.kernels.similarity.tree_walk import Walk, new_walk
from duckmine.kernels.space.metrics import Space, distance
from duckmine.kernels.space.search_space import without_empty_rows
from duckmine.runtime.job import checkpoint, require_memory
from duckmine.runtime.threads import parallel_blocks

_BLOCK = 128
# The original PAM reads the whole matrix about 2k times. It runs while n * n * k is at most this.
_PAM_WORK = 2**28
# A swap must gain more than rounding could, or two equally good ones might alternate for ever.
_LEAST_GAIN = 1e-13


class _SwapSearch(NamedTuple):
    """Working space for one group at a time.

    Each point is `nearest` away from the medoid in its `slot`, and `second` away from the next. For a block of
    candidates, `added` is the total distance with one as a further medoid, and `extra[slot]` what then dropping
    that slot's medoid adds.
    """

    matrix: np.ndarray
    medoids: np.ndarray
    slot: np.ndarray
    nearest: np.ndarray
    second: np.ndarray
    added: np.ndarray
    extra: np.ndarray


def medoid_clusters(points: OrderedPoints, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's cluster, from 1 and largest first, and whether it is the medoid; 0 in a group of under k points."""
    pairs, counts = pairs_of(points.space, points.offsets, points.weights, triangle=False), np.diff(points.offsets)
    starts, sizes = points.offsets[:-1], np.where(counts >= k, counts, 0)
    require_memory(
        8.0 * sizes.max() ** 2,
        f"the distances among {sizes.max():,} distinct rows",
        "use fewer rows, split them with by, or use kmeans",
    )
    slots, is_medoid = np.zeros(len(pairs.weights), np.int64), np.zeros(len(pairs.weights), bool)

    def small(groups: np.ndarray) -> None:
        search = _room_for(sizes[groups].max(), k)
        _solve_small_groups(pairs, starts[groups], sizes[groups], search, new_walk(), slots, is_medoid)

    def large(group: int) -> None:
        base, count, step, idle = starts[group], int(sizes[group]), 0, 0
        search = _room_for(count, k)
        for_row_blocks(fill_rows, pairs, base, count, search.matrix)
        while idle < count:
            checkpoint()
            step, idle = _improve(step, idle, pairs.weights[base : base + count], search)
        _write_out(base, count, search, slots, is_medoid)

    for_groups(pairs, sizes, small, large, passes=k)
    clusters, medoid_rows = np.empty(len(points.rows), np.int32), np.zeros(len(points.rows), bool)
    clusters[points.rows] = np.repeat(_by_size(slots, pairs.weights, counts, k), np.diff(points.starts))
    medoid_rows[points.rows[points.starts[:-1][is_medoid]]] = True
    return clusters, medoid_rows


def nearest_medoids(
    space: Space, offsets: np.ndarray, clusters: np.ndarray, is_medoid: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """Gives new rows their nearest medoids, from the answers for the known ones. The rows lie as in `search_in`.

    A tie goes to the larger cluster.
    """
    groups, rows = len(offsets) // 2, np.flatnonzero(is_medoid)
    medoids = np.zeros((groups, k), np.int64)
    medoids[offsets.searchsorted(rows, "right") - 1, clusters[rows] - 1] = rows
    group_of_row = np.repeat(np.arange(groups), np.diff(offsets[groups:]))
    nearest, distances = np.ones(len(group_of_row), np.int32), np.full(len(group_of_row), np.inf)
    block = 1 + 2**22 // (k * len(space.categorical) + 1)
    parallel_blocks(
        _find_nearest, len(nearest), block, without_empty_rows(space), medoids, group_of_row, nearest, distances
    )
    return nearest, distances == 0


@borrowing_kernel
def _find_nearest(
    start: int,
    stop: int,
    space: Space,
    medoids: np.ndarray,
    group_of_row: np.ndarray,
    nearest: np.ndarray,
    distances: np.ndarray,
) -> None:
    first = len(space.values) - len(nearest)
    for row in range(start, stop):
        for slot, medoid in enumerate(medoids[group_of_row[row]]):
            length = distance(space, first + row, medoid)
            if length < distances[row] * (1 - _LEAST_GAIN):
                nearest[row], distances[row] = slot + 1, length


def _by_size(slots: np.ndarray, weights: np.ndarray, counts: np.ndarray, k: int) -> np.ndarray:
    """Number the k slots of each group that has k points."""
    solved, numbers = np.repeat(counts >= k, counts), np.zeros(len(slots), np.int32)
    slots = slots[solved] + k * np.repeat(np.arange(np.sum(counts >= k)), counts[counts >= k])
    members = np.bincount(slots, weights[solved]).reshape(-1, k)
    numbers[solved] = 1 + np.argsort(np.argsort(-members, kind="stable")).ravel()[slots]
    return numbers


def _room_for(count: int, k: int) -> _SwapSearch:
    widest = min(count, max(_BLOCK, int((_PAM_WORK / k) ** 0.5) + 1))
    medoids, slot = np.empty(k, np.int64), np.empty(count, np.int64)
    nearest, second, added = np.empty((3, count))
    return _SwapSearch(np.empty(count * count), medoids, slot, nearest, second, added, np.empty((k, widest)))


@borrowing_kernel
def _solve_small_groups(
    pairs: WeightedPoints,
    starts: np.ndarray,
    sizes: np.ndarray,
    search: _SwapSearch,
    walk: Walk,
    slots: np.ndarray,
    is_medoid: np.ndarray,
) -> None:
    zero: Any = np.int64(0)  # a plain 0 would compile the callees a second time
    for group in range(len(starts)):
        base, count, step, idle = starts[group], sizes[group], zero, zero
        fill_rows(zero, count, pairs, base, count, search.matrix, walk)
        while idle < count:
            step, idle = _improve(step, idle, pairs.weights[base : base + count], search)
        _write_out(base, count, search, slots, is_medoid)


@borrowing_kernel
def _improve(step: int, idle: int, weights: np.ndarray, search: _SwapSearch) -> tuple[int, int]:
    """Try one block: the first k steps add a medoid, later ones swap one. `idle` counts candidates since a change."""
    count, k = len(weights), len(search.medoids)
    block = count if 1.0 * count * count * k <= _PAM_WORK else _BLOCK
    start = step % -(-count // block) * block
    stop = min(start + block, count)
    if step == 0:
        for point in range(count):
            search.slot[point], search.nearest[point], search.second[point] = 0, np.inf, np.inf
    best = _price_block(start, stop, weights, search) * (1 - _LEAST_GAIN)
    if step < k:
        search.medoids[step] = -1
        _place(search, count, step + 1, step, _best_addition(start, stop, count, step, search))
        return step + 1, 0
    chosen = dropped = -1
    for slot in range(k):
        for at in range(stop - start):
            if search.added[at] + search.extra[slot, at] < best:
                best, chosen, dropped = search.added[at] + search.extra[slot, at], start + at, slot
    if chosen < 0:
        return step + 1, idle + stop - start
    _place(search, count, k, dropped, chosen)
    return step + 1, 0


@borrowing_inline
def _price_block(start: int, stop: int, weights: np.ndarray, search: _SwapSearch) -> float:
    """Fill `added` and `extra` for the candidates `start:stop`, and return the present total distance."""
    added, total = search.added, 0.0
    for at in range(stop - start):
        added[at] = 0.0
    for extra in search.extra:
        for at in range(stop - start):
            extra[at] = 0.0
    for point, weight in enumerate(weights):
        distances, extra = search.matrix[point * len(weights) + start :], search.extra[search.slot[point]]
        nearest, second = search.nearest[point], search.second[point]
        total += weight * nearest
        for at in range(stop - start):
            distance = distances[at]
            kept = distance if distance < nearest else nearest
            added[at] += weight * kept
            extra[at] += weight * ((distance if distance < second else second) - kept)
    return total


@borrowing_inline
def _best_addition(start: int, stop: int, count: int, placed: int, search: _SwapSearch) -> int:
    """The block's best candidate; or, if all are medoids already, the next point that is not."""
    chosen, best = start, np.inf
    for point in range(start, stop):
        if search.added[point - start] < best and not _is_medoid(search, placed, point):
            chosen, best = point, search.added[point - start]
    while _is_medoid(search, placed, chosen):
        chosen = (chosen + 1) % count
    return chosen


@borrowing_inline
def _is_medoid(search: _SwapSearch, placed: int, point: int) -> bool:
    return placed > 0 and search.medoids[search.slot[point]] == point


@borrowing_kernel
def _place(search: _SwapSearch, count: int, placed: int, slot: int, medoid: int) -> None:
    """Put `medoid` in `slot`, one of `placed`. Only points that lose one of their two nearest look at all medoids."""
    matrix, medoids, slots, nearest, second, _, _ = search
    previous, medoids[slot] = medoids[slot], medoid
    for point in range(count):
        first, stop = slot, slot + 1
        if previous >= 0 and matrix[previous * count + point] <= second[point]:
            first, stop, nearest[point], second[point] = 0, placed, np.inf, np.inf
        for other in range(first, stop):
            distance = matrix[medoids[other] * count + point]
            if distance < nearest[point] or medoids[other] == point:
                slots[point], nearest[point], second[point] = other, distance, nearest[point]
            else:
                second[point] = min(second[point], distance)


@borrowing_kernel
def _write_out(base: int, count: int, search: _SwapSearch, slots: np.ndarray, is_medoid: np.ndarray) -> None:
    for point in range(count):
        slots[base + point] = search.slot[point]
        is_medoid[base + point] = search.medoids[search.slot[point]] == point
