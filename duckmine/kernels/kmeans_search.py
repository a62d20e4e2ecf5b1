"""k-means++ with restarts on few rows, wholly compiled. The rows come in hash order, so positions may be drawn."""

import math

import numpy as np

from duckmine.kernels.center_distances import copy_row, own_distances, some_rows
from duckmine.kernels.cluster_sums import Frame, frame_of, magnitudes, move_to_means
from duckmine.kernels.jit import inline, kernel
from duckmine.kernels.metrics import COSINE, Space
from duckmine.kernels.nearest_center import Assignment, new_assignment, reassign
from duckmine.kernels.row_order import mix


@inline
def _uniform(seed: int, restart: int, draw: int) -> float:
    bits = mix(mix(mix(np.uint64(seed) + np.uint64(1)) + np.uint64(restart)) + np.uint64(draw))
    return (bits >> np.uint64(11)) * 2.0**-53


@inline
def _draw_row(cumulative: np.ndarray, share: float) -> int:
    low, high, target = 0, len(cumulative) - 1, share * cumulative[-1]
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if cumulative[middle] > target else (middle + 1, high)
    return low


@kernel
def add_seed(
    space: Space,
    weights: np.ndarray,
    zoom: float,
    seeds: np.ndarray,
    index: int,
    nearest: np.ndarray,
    key: tuple[int, int],
) -> None:
    """Choose `seeds[index]` by greedy k-means++ (Arthur and Vassilvitskii, 2007), with draws from `key`.

    `nearest` keeps each row's squared distance to the seeds so far.
    """
    cumulative, labels, total = np.empty(len(weights)), np.empty(len(weights), np.int32), 0.0
    for row in range(len(weights)):
        total += weights[row] * (nearest[row] if index else 1.0)
        cumulative[row], labels[row] = total, 0
        nearest[row] = nearest[row] if index else np.inf
    trials = 2 + int(math.log(len(seeds))) if index else 1
    best_cost, best_row, best_distances = np.inf, 0, nearest
    for trial in range(trials):
        candidate = _draw_row(cumulative, _uniform(key[0], key[1], index * trials + trial))
        copy_row(space, candidate, seeds, index)
        distances, cost = own_distances(space, seeds[index : index + 1], labels, zoom), 0.0
        for row in range(len(weights)):
            cost += weights[row] * min(nearest[row], distances[row])
        if cost < best_cost:
            best_cost, best_row, best_distances = cost, candidate, distances
    copy_row(space, best_row, seeds, index)
    for row in range(len(weights)):
        nearest[row] = min(nearest[row], best_distances[row])


@inline
def weighted_sum(weights: np.ndarray, values: np.ndarray) -> float:
    total = 0.0
    for row in range(len(values)):
        total += weights[row] * values[row]
    return total


@inline
def _first_empty(sizes: np.ndarray) -> int:
    for cluster in range(len(sizes)):
        if sizes[cluster] == 0:
            return cluster
    return -1


@inline
def _converge(
    space: Space, weights: np.ndarray, frame: Frame, centers: np.ndarray, assignment: Assignment, max_iter: int
) -> float:
    """`kmeans_parts.lloyd` without its calls from Python. Returns the SSE, or inf for too few distinct rows."""
    while True:
        reassign(0, len(weights), space, weights, frame, centers, assignment)
        empty = _first_empty(assignment.sizes)
        if empty < 0 and max_iter > 0:
            max_iter -= 1
            if move_to_means(centers, assignment.sums, assignment.sizes, frame.zoom, space.metric == COSINE):
                continue
        distances, farthest = own_distances(space, centers, assignment.labels, frame.zoom), 0
        if empty < 0:
            return weighted_sum(weights, distances)
        for row in range(len(distances)):
            farthest = row if distances[row] > distances[farthest] else farthest
        if distances[farthest] == 0:
            return np.inf
        copy_row(space, farthest, centers, empty)


@inline
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    for cluster in range(len(source)):
        for column in range(source.shape[1]):
            target[cluster, column] = source[cluster, column]


@kernel
def search_groups(
    space: Space,
    weights: np.ndarray,
    offsets: np.ndarray,
    restarts: np.ndarray,
    seed: int,
    max_iter: int,
    starts: np.ndarray,
    ends: np.ndarray,
    labels: np.ndarray,
    distances: np.ndarray,
) -> None:
    """Cluster the rows `offsets[g] : offsets[g + 1]` for each group g, and keep the best of its `restarts`.

    Its first and last centres go to `starts[g]` and `ends[g]`; with 0 restarts, `starts[g]` is given. Its rows
    get their `labels` and `distances`, unless fewer than k are distinct: then nothing is written.
    """
    k, width = starts.shape[1:]
    seeds, centers = np.empty((k, width)), np.empty((k, width))
    for group in range(len(starts)):
        start, stop = offsets[group], offsets[group + 1]
        rows, row_weights = some_rows(space, start, stop), weights[start:stop]
        _copy(starts[group], seeds)
        least, greatest = magnitudes(rows)
        frame = frame_of(least, greatest, row_weights.sum(), seeds)
        assignment, nearest = new_assignment(stop - start, k, width, len(frame.rounders)), np.empty(stop - start)
        least_sse = np.inf
        for restart in range(max(restarts[group], 1)):
            for index in range(k if restarts[group] else 0):
                add_seed(rows, row_weights, frame.zoom, seeds, index, nearest, (seed, restart))
            _copy(seeds, centers)
            sse = _converge(rows, row_weights, frame, centers, assignment, max_iter)
            if sse < least_sse:
                least_sse, squares = sse, own_distances(rows, centers, assignment.labels, frame.zoom)
                _copy(seeds, starts[group])
                _copy(centers, ends[group])
                for row in range(stop - start):
                    labels[start + row] = assignment.labels[row]
                    distances[start + row] = math.sqrt(squares[row]) / frame.zoom
