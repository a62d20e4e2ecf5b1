"""Finds repeated entities that no column names, from rows that are near twins in some features.

A feature is *stable* if it changes little within an entity. On a grid over two stable features the rows then come in
clumps. Independent rows do not, however the two features go together: in any block of two by two cells, a smooth
density leaves the row and the column nearly independent, which a chi-square test can tell.

Single linkage in the stable features gathers each entity. It may join several entities, which does no harm.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from duckmine.kernels.boosting.bins import bins_of, edges_of
from duckmine.kernels.compile.decorators import borrowing_inline, borrowing_kernel
from duckmine.kernels.entities.likeness import ranks_of
from duckmine.kernels.similarity.neighbors import index_of, nearest_in
from duckmine.kernels.space.disjoint_sets import all_leaders, find_leader, unite

_MOST_BINS = 64
_LEAST_CELLS = 49
_ROWS_FOR_EDGES = 2048
_LEAST_Z = 6
_LEAST_EXCESS = 0.15  # of the mean chi-square over its mean for independent rows, which is 1
_MOST_STABLE = 6
_NEIGHBORS = 8
_REACH = 1.5


class Clump(NamedTuple):
    """`chance` is the share of all rows that are as close in the feature as twins are."""

    z: float
    feature: int
    chance: float


@borrowing_inline
def _clumping(sums: np.ndarray, height: int, width: int) -> float:
    """The z-score of the blocks' chi-squares, for cells of that size. `sums` are the grid's cumulative counts."""
    total, blocks = 0.0, 0
    for top in range(0, sums.shape[0] - 2 * height, 2 * height):
        for left in range(0, sums.shape[1] - 2 * width, 2 * width):
            corner = _count(sums, top, left, height, width)
            upper = _count(sums, top, left, height, 2 * width)
            before = _count(sums, top, left, 2 * height, width)
            rows = _count(sums, top, left, 2 * height, 2 * width)
            margins = upper * (rows - upper) * before * (rows - before)
            if margins > 0:
                total += (rows - 1) * (corner * rows - upper * before) ** 2 / margins
                blocks += 1
    return (total - blocks) / np.sqrt(2 * blocks + 20) if total > (1 + _LEAST_EXCESS) * blocks else 0.0


@borrowing_inline
def _count(sums: np.ndarray, top: int, left: int, height: int, width: int) -> float:
    bottom, right = top + height, left + width
    return np.float64(sums[bottom, right] - sums[top, right] - sums[bottom, left] + sums[top, left])


@borrowing_kernel
def _best_grid(firsts: np.ndarray, seconds: np.ndarray, sums: np.ndarray) -> tuple[float, int, int]:
    """The highest z-score, and the height and width of its cells in bins. Bin 0 has the missing values."""
    for row in range(len(firsts)):
        sums[firsts[row], seconds[row]] += firsts[row] > 0 and seconds[row] > 0
    for first in range(1, sums.shape[0]):
        for second in range(1, sums.shape[1]):
            sums[first, second] += sums[first - 1, second] + sums[first, second - 1] - sums[first - 1, second - 1]
    best_z, best_height, best_width = 0.0, 1, 1
    for height in (1, 2, 4, 8):
        for width in (1, 2, 4, 8):
            if (sums.shape[0] // height) * (sums.shape[1] // width) >= _LEAST_CELLS:
                z = _clumping(sums, height, width)
                if z > best_z:
                    best_z, best_height, best_width = z, height, width
    return best_z, best_height, best_width


def clumps_of(values: np.ndarray, pairs: Iterable[tuple[int, int]]) -> list[Clump]:
    """Finds the clumps of each feature of each pair that has some. The rows are distinct, and in a random order."""
    edges = [edges_of(column[:_ROWS_FOR_EDGES], _MOST_BINS) for column in values.T]
    bins = np.ascontiguousarray(bins_of(values, edges).T)
    found = []
    for pair in pairs:
        counts = [len(edges[feature]) for feature in pair]
        z, *sizes = _best_grid(bins[pair[0]], bins[pair[1]], np.zeros((counts[0] + 1, counts[1] + 1), np.int64))
        if z > _LEAST_Z:
            # Where the finest cells are best, twins may well be equal.
            found += [
                Clump(z, f, (2 * size if size > 1 else 0.7) / n) for f, size, n in zip(pair, sizes, counts, strict=True)
            ]
    return found


def stable_features(clumps: list[Clump]) -> dict[int, float]:
    """The features of the clearest clumps, each with its `chance`."""
    stable: dict[int, float] = {}
    for _, feature, chance in sorted(clumps, reverse=True):
        if len(stable) < _MOST_STABLE:
            stable.setdefault(feature, chance)
    return stable


def twin_space(values: np.ndarray, chances: np.ndarray) -> np.ndarray:
    """Ranks, in which twins differ by about 1 at most."""
    return np.column_stack([ranks_of(column) for column in values.T]) * (2 / chances)


def _nearest(points: np.ndarray, queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    index = index_of(points, np.array([0, len(points)]), np.zeros(points.shape[1], bool))
    return nearest_in(index, queries, min(k, len(points)))


@borrowing_kernel
def _link(firsts: np.ndarray, seconds: np.ndarray, leaders: np.ndarray, sizes: np.ndarray, largest: int) -> None:
    for edge in range(len(firsts)):
        first, second = find_leader(leaders, firsts[edge]), find_leader(leaders, seconds[edge])
        if first != second and sizes[first] + sizes[second] <= largest:
            sizes[first] = sizes[second] = sizes[first] + sizes[second]
            unite(leaders, first, second)


def sets_of_twins(points: np.ndarray, largest: float) -> np.ndarray:
    """Each point's set, as its first member. No set grows beyond the `largest` share of the points.

    The shortest links come first, as in Kruskal's algorithm.
    """
    distinct, firsts, places = np.unique(points, axis=0, return_index=True, return_inverse=True)
    neighbors, distances = _nearest(distinct, distinct, _NEIGHBORS + 1)
    edges = np.flatnonzero(distances.ravel() <= _REACH * np.sqrt(points.shape[1]))
    edges = edges[np.argsort(distances.ravel()[edges], kind="stable")]
    leaders = np.arange(len(distinct))
    ends = edges // distances.shape[1], neighbors.ravel()[edges].astype(np.int64)
    _link(*ends, leaders, np.bincount(places), int(largest * len(points)))
    return firsts[all_leaders(leaders)[places]]


def differences_to_nearest(points: np.ndarray, responses: np.ndarray, halves: np.ndarray, k: int) -> np.ndarray:
    """(rows, k) squared differences in the responses, to the nearest rows of the other half."""
    differences = np.zeros((len(points), k))
    for half in (halves, ~halves):
        if half.any() and np.count_nonzero(~half) >= k:
            nearest = _nearest(points[~half], points[half], k)[0]
            differences[half] = ((responses[half][:, None] - responses[~half][nearest]) ** 2).sum(axis=2)
    return differences
