"""k-means++ with restarts on few rows, wholly compiled. The rows come in hash order, so positions may be drawn."""

import math
from typing import NamedTuple

import numpy as np

from duckmine.kernels.clustering.center_distances import copy_row, own_distances
from duckmine.kernels.clustering.cluster_sums import Frame, frame_of, magnitudes, move_to_means
from duckmine.kernels.clustering.nearest_center import Assignment, new_assignment, reassign
from duckmine.kernels.compile.decorators import borrowing_inline, borrowing_kernel
from duckmine.kernels.space.metrics import COSINE, Space
from duckmine.kernels.space.row_order import mix


@borrowing_inline
def _draw_row(cumulative: np.ndarray, bits: np.uint64) -> int:
    low, high, target = 0, len(cumulative) - 1, (bits >> np.uint64(11)) * 2.0**-53 * cumulative[-1]
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if cumulative[middle] > target else (middle + 1, high)
    return low


class Seeding(NamedTuple):
    """Working space. `nearest` keeps each row's squared distance to the seeds so far.

    The `candidates` for a seed are measured in one pass over the rows, each into a line of `distances`.
    """

    nearest: np.ndarray
    candidates: np.ndarray
    distances: np.ndarray
    no_labels: np.ndarray


def new_seeding(rows: int, k: int, width: int) -> Seeding:
    trials = 2 + int(math.log(k))
    return Seeding(np.empty(rows), np.empty((trials, width)), np.empty((trials, rows)), np.zeros(0, np.int32))


@borrowing_kernel
def add_seed(
    space: Space, weights: np.ndarray, zoom: float, seeds: np.ndarray, index: int, key: tuple[int, int], room: Seeding
) -> None:
    """Choose `seeds[index]` by greedy k-means++ (Arthur and Vassilvitskii, 2007), with draws that `key` decides."""
    rows, total = len(weights), 0.0
    nearest, cumulative = room.nearest, room.distances[0, :rows]
    candidates = room.candidates[: len(room.candidates) if index else 1]
    for row in range(rows):
        total += weights[row] * (nearest[row] if index else 1.0)
        cumulative[row], nearest[row] = total, nearest[row] if index else np.inf
    bits = mix(mix(mix(np.uint64(key[0]) + np.uint64(1)) + np.uint64(key[1])) + np.uint64(index))
    for trial in range(len(candidates)):
        copy_row(space, _draw_row(cumulative, mix(bits + np.uint64(trial))), candidates, trial)
    own_distances(space, candidates, room.no_labels, zoom, room.distances)
    least_cost, best = np.inf, 0
    for trial in range(len(candidates)):
        cost = 0.0
        for row in range(rows):
            cost += weights[row] * min(nearest[row], room.distances[trial, row])
        if cost < least_cost:
            least_cost, best = cost, trial
    _copy(candidates[best : best + 1], seeds[index : index + 1])
    for row in range(rows):
        nearest[row] = min(nearest[row], room.distances[best, row])


@borrowing_kernel
def weighted_sum(weights: np.ndarray, values: np.ndarray) -> float:
    """Added in order, which BLAS does not promise."""
    total = 0.0
    for row in range(len(weights)):
        total += weights[row] * values[row]
    return total


class BestRuns(NamedTuple):
    """The best run of each group: its (groups, k, d) first and last centres, and its rows' labels and distances."""

    starts: np.ndarray
    ends: np.ndarray
    labels: np.ndarray
    distances: np.ndarray


@borrowing_inline
def _clear(state: Assignment, rows: int) -> None:
    for row in range(rows):
        state.labels[row], state.expiry[row] = -1, 0.0
    for at in range(state.sums.size):
        state.sums.flat[at] = 0.0
    for cluster in range(len(state.sizes)):
        state.sizes[cluster] = state.drift[cluster + 1] = 0.0


@borrowing_inline
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    for at in range(source.size):
        target.flat[at] = source.flat[at]


@borrowing_inline
def _first_least(values: np.ndarray, sign: float) -> int:
    best = 0
    for at in range(len(values)):
        best = at if sign * values[at] < sign * values[best] else best
    return best


@borrowing_kernel
def _search(
    space: Space,
    all_weights: np.ndarray,
    offsets: np.ndarray,
    frames: Frame,
    restarts: np.ndarray,
    max_iter: int,
    seed: int,
    best: BestRuns,
    working: tuple[Assignment, np.ndarray, np.ndarray, Seeding],
) -> None:
    """The inner loop is `kmeans_parts.lloyd`, without its calls from Python."""
    state, seeds, centers, room = working
    spherical = space.metric == COSINE
    zero = offsets[0]  # a literal would compile `reassign` a second time
    for group in range(len(restarts)):
        first, stop = offsets[group], offsets[group + 1]
        rows = Space(space[0], space[1][first:stop], space[2], space[3][first : stop + 1], space[4], space[5])
        weights, squares = all_weights[first:stop], room.distances[0, : stop - first]
        frame, least_sse = Frame(frames.zoom[group], frames.step[group], frames.limbs[group]), np.inf
        _clear(state, len(weights))
        _copy(best.starts[group], seeds)
        for restart in range(max(restarts[group], 1)):
            for index in range(len(seeds) if restarts[group] else 0):
                add_seed(rows, weights, frame.zoom, seeds, index, (seed, restart), room)
            _copy(seeds, centers)
            moves = 0
            while True:
                reassign(zero, len(weights), rows, weights, frame, centers, state)
                smallest = _first_least(state.sizes, 1.0)
                filled = state.sizes[smallest] > 0
                if filled and moves < max_iter:
                    moves += 1
                    if move_to_means(centers, state.sums, state.sizes, frame, spherical, room.candidates[0]):
                        continue
                own_distances(rows, centers, state.labels, frame.zoom, room.distances)
                farthest = _first_least(squares, -1.0)
                if filled or squares[farthest] == 0:
                    break
                copy_row(rows, farthest, centers, smallest)
            sse = weighted_sum(weights, squares)
            if state.sizes[_first_least(state.sizes, 1.0)] > 0 and sse < least_sse:
                least_sse = sse
                _copy(seeds, best.starts[group])
                _copy(centers, best.ends[group])
                for row in range(len(weights)):
                    best.labels[first + row] = state.labels[row]
                    best.distances[first + row] = math.sqrt(squares[row]) / frame.zoom


def search_groups(
    space: Space,
    weights: np.ndarray,
    offsets: np.ndarray,
    starts: np.ndarray,
    restarts: np.ndarray,
    max_iter: int,
    seed: int,
) -> BestRuns:
    """Run each group `restarts` times, or for 0 once from its `starts`.

    A group with fewer than k distinct rows keeps its starts, and gets NaN for distances.
    """
    (_, k, width), rows = starts.shape, len(weights)
    least, greatest = magnitudes(space, offsets)
    frames = frame_of(least, np.maximum(greatest, abs(starts).max(axis=(1, 2))), np.add.reduceat(weights, offsets[:-1]))
    best = BestRuns(starts, np.zeros_like(starts), np.zeros(rows, np.int32), np.full(rows, np.nan))
    state = new_assignment(space, k, width, frames.limbs.max())
    working = state, np.empty((k, width)), np.empty((k, width)), new_seeding(rows, k, width)
    _search(space, weights, offsets, frames, restarts, max_iter, seed, best, working)
    return best
