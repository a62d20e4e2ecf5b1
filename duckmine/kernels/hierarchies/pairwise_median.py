"""The median of all distances between two clusters."""

from typing import Any

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline, borrowing_kernel
from duckmine.kernels.compile.vectors import least, load, minimum, splat, store, total, where_below
from duckmine.kernels.hierarchies.distance_matrix import WeightedPoints
from duckmine.kernels.space.metrics import distance

# Calling it costs as much as measuring a few columns.
_distance = borrowing_inline(distance.py_func)  # type: ignore[attr-defined]


@borrowing_kernel
def cross_median(
    pairs: WeightedPoints, base: int, next_member: np.ndarray, a: int, b: int, room: np.ndarray
) -> tuple[float, int]:
    """The median and the number of pairs, between the circular lists of `next_member` through `a` and through `b`.

    The two lines of `room` hold a distance and a weight for each pair, and one vector more.
    """
    first, second, count, rows = a, b, 0, 0.0
    distances, copies = room[0], room[1]
    while count == 0 or first != a or second != b:
        one: Any = np.uint32(base + first)
        other: Any = np.uint32(base + second)
        distances[np.uint64(count)] = _distance(pairs.space, one, other)
        copies[np.uint64(count)] = weight = pairs.weights[one] * pairs.weights[other]
        second, count, rows = next_member[np.uint32(second)], count + 1, rows + weight
        if second == b:
            first = next_member[first]
    lower, upper = _select(distances, copies, count, np.floor((rows - 1) / 2))
    return (lower if rows % 2 else (lower + upper) / 2), count


@borrowing_inline
def _select(values: np.ndarray, copies: np.ndarray, stop: int, rank: float) -> tuple[float, float]:
    """The values at `rank`, from 0, and at the next, among `values[:stop]` with their `copies`. Quickselect."""
    ceiling, none = np.inf, splat(0.0)
    while True:
        store(values, stop, splat(np.inf))
        a, b, c = values[stop // 4], values[stop // 2], values[3 * stop // 4]
        pivot = max(min(a, b), min(max(a, b), c))
        pivots, nearer, no_farther, above = splat(pivot), none, none, splat(ceiling)
        for at in range(0, stop, 8):
            lanes, weights = load(values, at), load(copies, at)
            nearer += where_below(lanes, pivots, weights, none)
            no_farther += where_below(pivots, lanes, none, weights)
            above = minimum(above, where_below(pivots, lanes, lanes, above))
        below, reached = total(nearer), total(no_farther)
        if below <= rank < reached:
            return pivot, pivot if rank + 1 < reached else least(above)
        go_lower, kept = rank < below, 0
        side = 1.0 if go_lower else -1.0
        for at in range(stop):
            value = values[np.uint64(kept)] = values[at]
            copies[np.uint64(kept)] = copies[at]
            kept += value * side < pivot * side
        stop, rank, ceiling = kept, rank if go_lower else rank - reached, pivot if go_lower else ceiling
