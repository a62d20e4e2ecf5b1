"""The median of all distances between two clusters."""

import numpy as np

from duckmine.kernels.jit import borrowing_inline, borrowing_kernel
from duckmine.kernels.linkage.distance_matrix import Pairs
from duckmine.kernels.metrics import distance


@borrowing_kernel
def cross_median(
    pairs: Pairs, base: int, next_member: np.ndarray, a: int, b: int, room: np.ndarray
) -> tuple[float, int]:
    """The median and the number of pairs, between the circular lists of `next_member` through `a` and through `b`.

    `room` holds a distance and a weight for each pair.
    """
    first, second, count, total = a, b, 0, 0.0
    while count == 0 or first != a or second != b:
        room[count, 0] = distance(pairs.space, base + first, base + second)
        room[count, 1] = copies = pairs.weights[base + first] * pairs.weights[base + second]
        second, count, total = next_member[second], count + 1, total + copies
        if second == b:
            first = next_member[first]
    lower, upper, reached = _select(room, count, np.floor((total - 1) / 2)), np.inf, 0.0
    for at in range(count):
        reached += room[at, 1] * (room[at, 0] <= lower)
        upper = min(upper, room[at, 0] if room[at, 0] > lower else np.inf)
    return (lower if 2 * reached > total else (lower + upper) / 2), count


@borrowing_inline
def _select(entries: np.ndarray, stop: int, rank: float) -> float:
    """The value at `rank`, from 0, among `entries[:stop]` of a value and its copies. Quickselect reorders them."""
    while True:
        pivot, below, equal = entries[stop // 2, 0], 0.0, 0.0
        for at in range(stop):
            below += entries[at, 1] * (entries[at, 0] < pivot)
            equal += entries[at, 1] * (entries[at, 0] == pivot)
        if below <= rank < below + equal:
            return pivot
        go_lower, kept = rank < below, 0
        for at in range(stop):
            value, copies = entries[at, 0], entries[at, 1]
            entries[at, 0], entries[at, 1] = entries[kept, 0], entries[kept, 1]
            entries[kept, 0], entries[kept, 1] = value, copies
            kept += value < pivot if go_lower else value > pivot
        stop, rank = kept, rank if go_lower else rank - below - equal
