"""The distance of every pair of rows within each group, as a list."""

from typing import NamedTuple

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_kernel
from duckmine.kernels.hierarchies.distance_matrix import WeightedPoints, fill_rows, pairs_of, rows_a_block
from duckmine.kernels.similarity.tree_walk import Walk, new_walk
from duckmine.kernels.space.metrics import EUCLIDEAN, Space, distance
from duckmine.runtime.threads import parallel_blocks

_SMALLEST_SURE = 1e-140


class PairList(NamedTuple):
    a: np.ndarray
    b: np.ndarray
    distances: np.ndarray


def all_pairs(space: Space, offsets: np.ndarray, labels: np.ndarray) -> PairList:
    """Each pair once, in order, by the int64 `labels` of its lower and its higher row."""
    rows, sizes = offsets[-1], np.diff(offsets)
    pairs, groups = pairs_of(space, offsets, np.ones(rows), triangle=True), np.repeat(np.arange(len(sizes)), sizes)
    starts = np.append(0, np.cumsum(offsets[groups + 1] - 1 - np.arange(rows)))
    out = PairList(np.empty(starts[-1], np.int64), np.empty(starts[-1], np.int64), np.empty(starts[-1]))

    def list_block(first: int, last: int) -> None:
        _measure(first, last, pairs, offsets[groups[first] :], starts, out.distances, new_walk())
        _name_and_check(first, last, space, labels, starts, out)

    parallel_blocks(list_block, rows, rows_a_block(pairs, int(sizes.max())))
    return out


@borrowing_kernel
def _measure(
    first: int,
    last: int,
    pairs: WeightedPoints,
    offsets: np.ndarray,
    starts: np.ndarray,
    distances: np.ndarray,
    walk: Walk,
) -> None:
    """`offsets` begin with the group of the `first` row."""
    for group in range(len(offsets) - 1):
        base, end = offsets[group], offsets[group + 1]
        if base >= last:
            break
        fill_rows(
            max(first, base) - base, min(last, end) - base, pairs, base, end - base, distances[starts[base] :], walk
        )


@borrowing_kernel
def _name_and_check(first: int, last: int, space: Space, labels: np.ndarray, starts: np.ndarray, out: PairList) -> None:
    """The rows keep their own units, so a pair whose squares may have overflowed or vanished is measured again."""
    for row in range(first, last):
        run, later, label = slice(starts[row], starts[row + 1]), labels[row + 1 :], labels[row]
        a, b, distances, doubtful = out.a[run], out.b[run], out.distances[run], 0
        for at in range(len(a)):
            a[at], b[at] = label, later[at]
            doubtful += (distances[at] <= _SMALLEST_SURE) | (distances[at] == np.inf)
        for at in range(len(a) if doubtful and space.metric == EUCLIDEAN else 0):
            if not _SMALLEST_SURE < distances[at] < np.inf:
                distances[at] = distance(space, row, row + 1 + at)
