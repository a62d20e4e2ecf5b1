"""The steps from which every search of a `PointTree` is made. They visit near boxes first:

    node, depth = tree.roots[group], 0
    while node >= 0:
        if node < tree.leaves:
            lanes = scan_leaf(tree, node, query, limit, walk)
            ...  # for each set bit i, position `tree.start[node] + i` is at `walk.distances[i]`
        else:
            depth = descend(tree, node, query, walk, depth)
        node, depth, bound = next_node(tree, walk, depth, limit)

A search may lower `limit` as it goes, and may skip any node. `query` is a (d,) array whose NaNs count for nothing;
a category counts 1 where it differs. Distances are reduced: Euclidean ones are squared, cosine ones doubled, and
those on a sphere are squared chords. Boxes and points go through the same arithmetic, so rounding never puts a
bound above a distance.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline, borrowing_kernel
from duckmine.kernels.compile.vectors import (
    absolute,
    lanes_at_most,
    least,
    load,
    lowest_bit,
    maximum,
    minimum,
    splat,
    store,
    where_below,
)
from duckmine.kernels.similarity.point_tree import FAN_OUT, LEAF_SIZE, PointTree
from duckmine.kernels.space.metrics import COSINE, EUCLIDEAN, GOWER, HAVERSINE, JACCARD, MATCHING, kilometres

MAX_DEPTH = 8  # enough for 2**37 rows
_LANES = np.arange(FAN_OUT, dtype=np.float64)


class Walk(NamedTuple):
    """One thread's working space: the open nodes, the bounds of their unvisited children, and a leaf's distances."""

    nodes: np.ndarray
    bounds: np.ndarray
    distances: np.ndarray


def new_walk() -> Walk:
    return Walk(np.zeros(MAX_DEPTH, np.int64), np.zeros((MAX_DEPTH, FAN_OUT)), np.zeros(LEAF_SIZE))


@borrowing_kernel
def make_full(distances: np.ndarray, metric: int) -> None:
    """Turn (n,) reduced distances into true ones."""
    if metric == EUCLIDEAN:
        for at in range(len(distances)):
            distances[at] = math.sqrt(distances[at])
    elif metric == COSINE:
        for at in range(len(distances)):
            distances[at] /= 2
    elif metric == HAVERSINE:
        for at in range(len(distances)):
            distances[at] = kilometres(distances[at])


@borrowing_inline
def descend(tree: PointTree, node: int, query: np.ndarray, walk: Walk, depth: int) -> int:
    """Open an inner node: put the least distance to each child in `walk.bounds[depth]`, and return `depth + 1`."""
    at = (node - tree.leaves) * len(query) * 2 * FAN_OUT
    if tree.plain:
        first_half, second_half = _squares_to_boxes(tree.boxes, at, query)
    else:
        first_half, second_half = _terms_to_boxes(tree, at, query), _terms_to_boxes(tree, at + 8, query)
    children, never = splat(tree.last_child[node] + 1.0 - tree.first_child[node]), splat(np.inf)
    store(walk.bounds, depth * FAN_OUT, where_below(load(_LANES, 0), children, first_half, never))
    store(walk.bounds, depth * FAN_OUT + 8, where_below(load(_LANES, 8), children, second_half, never))
    walk.nodes[depth] = node
    return depth + 1


@borrowing_inline
def _outside(boxes: np.ndarray, at: int, value: float) -> Any:
    """How far the value lies outside the walls of eight boxes in one column."""
    return maximum(maximum(load(boxes, at) - splat(value), splat(value) - load(boxes, at + FAN_OUT)), splat(0.0))


@borrowing_inline
def _squares_to_boxes(boxes: np.ndarray, at: int, query: np.ndarray) -> Any:
    first_half = second_half = splat(0.0)
    for column in range(len(query)):
        first, second = _outside(boxes, at, query[column]), _outside(boxes, at + 8, query[column])
        first_half, second_half = first_half + first * first, second_half + second * second
        at += 2 * FAN_OUT
    return first_half, second_half


@borrowing_inline
def _terms_to_boxes(tree: PointTree, at: int, query: np.ndarray) -> Any:
    """Bounds the query's distance to eight boxes.

    A mean is over the most columns that any point of the box can share with the query.
    """
    total = weight = splat(0.0)
    for column in range(len(query)):
        total += _term(tree.metric, tree.categorical[column], _outside(tree.boxes, at, query[column]))
        weight += _is_known(absolute(load(tree.boxes, at) - splat(query[column])))
        at += 2 * FAN_OUT
    return _mean(tree.metric, total, weight) if tree.metric >= JACCARD else total


@borrowing_inline
def next_node(tree: PointTree, walk: Walk, depth: int, limit: float) -> tuple[int, int, float]:
    """The nearest unvisited child within `limit`, or -1 when none is left; the new depth; and that child's bound."""
    while depth > 0:
        first_half, second_half = load(walk.bounds, (depth - 1) * FAN_OUT), load(walk.bounds, depth * FAN_OUT - 8)
        bound = least(minimum(first_half, second_half))
        if bound <= limit and bound < np.inf:
            lane = lowest_bit(lanes_at_most(first_half, splat(bound)) | lanes_at_most(second_half, splat(bound)) << 8)
            walk.bounds[depth - 1, lane] = np.inf
            return tree.first_child[walk.nodes[depth - 1]] + lane, depth, bound
        depth -= 1
    return -1, 0, np.inf


@borrowing_inline
def scan_leaf(tree: PointTree, leaf: int, query: np.ndarray, limit: float, walk: Walk) -> int:
    """Put the distances to a leaf's points in `walk.distances`, and return a bit for each that is within `limit`."""
    at, size = tree.start[leaf] * len(query), tree.stop[leaf] - tree.start[leaf]
    if tree.plain:
        _sum_squares(tree.points, at, size, query, walk.distances)
    else:
        _sum_terms(tree.metric, tree.categorical, tree.apart, tree.points, at, size, query, walk.distances)
    lanes = 0
    for lane in range(0, LEAF_SIZE, 8):
        lanes |= lanes_at_most(load(walk.distances, lane), splat(limit)) << lane
    return lanes & ((1 << size) - 1)


@borrowing_inline
def _sum_squares(points: np.ndarray, at: int, size: int, query: np.ndarray, out: np.ndarray) -> None:
    first = second = third = fourth = splat(0.0)
    for column in range(len(query)):
        if query[column] == query[column]:
            value = splat(query[column])
            a, b = load(points, at) - value, load(points, at + 8) - value
            c, d = load(points, at + 16) - value, load(points, at + 24) - value
            first, second, third, fourth = first + a * a, second + b * b, third + c * c, fourth + d * d
        at += size
    store(out, 0, first)
    store(out, 8, second)
    store(out, 16, third)
    store(out, 24, fourth)


@borrowing_kernel
def _sum_terms(
    metric: int,
    categorical: np.ndarray,
    apart: np.ndarray,
    points: np.ndarray,
    at: int,
    size: int,
    query: np.ndarray,
    out: np.ndarray,
) -> None:
    """`metrics.distance`, for eight points at a time. Those that are not `apart` get NaN, which is within no limit."""
    zero, below_all = splat(0.0), splat(-1.0)  # a NaN is not even above this
    for lane in range(0, size, 8):
        total = weight = zero
        for column in range(len(query)):
            a, b = load(points, at + column * size + lane), splat(query[column])
            difference = absolute(a - b)
            total += where_below(below_all, difference, _term(metric, categorical[column], difference), zero)
            weight += maximum(a, b) if metric == JACCARD else _is_known(difference)
        for column in apart:
            difference = absolute(load(points, at + column * size + lane) - splat(query[column]))
            total = where_below(difference, splat(0.5), splat(np.nan), total)
        store(out, lane, _mean(metric, total, weight) if metric >= JACCARD else total)


@borrowing_inline
def _is_known(magnitudes: Any) -> Any:
    """1 in each lane, but 0 for NaN."""
    return where_below(splat(-1.0), magnitudes, splat(1.0), splat(0.0))


@borrowing_inline
def _mean(metric: int, total: Any, weight: Any) -> Any:
    return where_below(splat(0.0), weight, total / weight, splat(1.0 * (metric == GOWER)))


@borrowing_inline
def _term(metric: int, categorical: bool, difference: Any) -> Any:
    if categorical or metric == MATCHING:
        return where_below(splat(0.0), difference, splat(1.0), splat(0.0))
    return difference * difference if metric in (EUCLIDEAN, COSINE) else difference
