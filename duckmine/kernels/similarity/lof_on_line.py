"""The local outlier factor of one numeric feature, where a neighbourhood is a window on the sorted values."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline, borrowing_kernel
from duckmine.runtime.threads import parallel_blocks, parallel_map

_ROWS_A_RUN, _STEPS_A_BLOCK = 2**14, 2**20


class _Line(NamedTuple):
    """Each group's distinct `values` in order, between infinities that have no `copies`.

    The neighbourhood of point p is its other copies and the rest of `windows[p, 0] : windows[p, 1]`.
    """

    values: np.ndarray
    copies: np.ndarray
    windows: np.ndarray


def factors_on_line(values: np.ndarray, offsets: np.ndarray, k: int, tolerance: float, alike: float) -> np.ndarray:
    """Gives what `lof.local_outlier_factors` would, for (n,) `values`. No k-distance is below `alike`."""
    # Runs of small groups fit the cache, and are sorted in parallel.
    firsts = np.flatnonzero(np.diff(offsets[:-1] // _ROWS_A_RUN, prepend=-1))
    runs = [offsets[first : last + 1] for first, last in pairwise([*firsts, len(offsets) - 1])]
    scores = parallel_map(lambda run: _factors(values[run[0] : run[-1]], run - run[0], k, tolerance, alike), runs)
    return np.concatenate(scores)


def _factors(values: np.ndarray, offsets: np.ndarray, k: int, tolerance: float, alike: float) -> np.ndarray:
    order = np.argsort(values)
    if len(offsets) > 2:
        groups = np.repeat(np.arange(len(offsets) - 1, dtype=np.min_scalar_type(len(offsets))), np.diff(offsets))
        order = order[np.argsort(groups[order], kind="stable")]
    room, point_of_row = len(values) + len(offsets), np.empty(len(values), np.int64)
    line = _Line(np.full(room, np.inf), np.zeros(room), np.zeros((room, 2), np.int32))
    points, block = _lay_out(values, order, offsets, line, point_of_row), 1 + _STEPS_A_BLOCK // k
    k_distances, reachability, around = np.ones((3, points))
    parallel_blocks(_find_windows, points, block, line, k, tolerance, alike, k_distances)
    parallel_blocks(_window_means, points, block, line, k_distances, True, reachability)
    density = 1 / reachability
    parallel_blocks(_window_means, points, block, line, density, False, around)
    return (around / density)[point_of_row]


@borrowing_kernel
def _lay_out(values: np.ndarray, order: np.ndarray, offsets: np.ndarray, line: _Line, point_of_row: np.ndarray) -> int:
    point = 0
    for group in range(len(offsets) - 1):
        for row in order[offsets[group] : offsets[group + 1]]:
            point += values[row] != line.values[point]
            line.values[point], point_of_row[row] = values[row], point
            line.copies[point] += 1
        point += 1
    return point


@borrowing_kernel
def _find_windows(
    start: int, stop: int, line: _Line, k: int, tolerance: float, alike: float, k_distances: np.ndarray
) -> None:
    """Widen each window to the nearer side until it has k rows and a different point, and then take in the ties."""
    below, above, found = start, start, 0.0
    for point in range(start, stop):
        if line.copies[point] > 0:
            if point >= above:
                below, above, found = point - 1, point + 1, line.copies[point] - 1
            value = line.values[point]
            below, above, found, farthest = _narrowed(line, value, below, above, found, k)
            k_distance = max(farthest, alike)
            while True:
                down, up = abs(value - line.values[below]), line.values[above] - value
                nearest = min(down, up)
                if found < k or k_distance == alike:
                    k_distance = max(k_distance, nearest) if nearest < np.inf else k_distance
                if nearest > k_distance * (1 + tolerance):
                    break
                found += line.copies[below if down <= up else above]
                below, above = below - (down <= up), above + (down > up)
            line.windows[point, 0], line.windows[point, 1], k_distances[point] = below + 1, above, k_distance


@borrowing_inline
def _narrowed(line: _Line, value: float, below: int, above: int, found: float, k: int) -> tuple[int, int, float, float]:
    """Cut the previous point's window down to fewer than k rows that are the nearest to `value`.

    Returns its ends, which lie outside it, its rows but one, and the distance to the farthest.
    """
    while True:
        down, up = value - line.values[below + 1], line.values[above - 1] - value
        nearest_outside = min(abs(value - line.values[below]), line.values[above] - value)
        if max(down, up) == 0 or (found < k and max(down, up) <= nearest_outside):
            return below, above, found, max(down, up)
        found -= line.copies[below + 1 if down > up else above - 1]
        below, above = below + (down > up), above - (down <= up)


@borrowing_kernel
def _window_means(
    start: int, stop: int, line: _Line, values: np.ndarray, at_least_distance: bool, means: np.ndarray
) -> None:
    for point in range(start, stop):
        total = size = 0.0
        for other in range(np.uint64(line.windows[point, 0]), np.uint64(line.windows[point, 1])):
            copies = line.copies[other] - (other == np.uint64(point))
            total += copies * max(values[other], abs(line.values[other] - line.values[point]) * at_least_distance)
            size += copies
        means[point] = total / size
