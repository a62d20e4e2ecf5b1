"""Grows isolation trees.

A category is cut like a number. Each of its levels stands at the logarithm of its count in the node, moved by a random
amount below 1. So equally common levels fall to either side at random, and a rare one is soon set apart.
"""

import math
from typing import NamedTuple

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline, kernel
from duckmine.kernels.space.row_order import mix

SAMPLE = 256  # the paper's rows for each tree

MEAN_DEPTH = np.array([0, 0, 1] + [2 * (math.log(n - 1) + np.euler_gamma - (n - 1) / n) for n in range(3, SAMPLE + 1)])
"""The mean depth at which a search ends in a random binary tree of n rows."""


class Planted(NamedTuple):
    """Complete trees, a row for each, where node i has the children 2i and 2i + 1.

    Values above a threshold go right. Below a leaf the thresholds are infinite, so every row takes the same number of
    steps, to one of the `depths` at the last level. Each node has the rows `samples[starts[i] : stops[i]]`.
    """

    features: np.ndarray
    thresholds: np.ndarray
    depths: np.ndarray
    samples: np.ndarray
    starts: np.ndarray
    stops: np.ndarray


class _CutSpace(NamedTuple):
    """`keys` has each row's place on the line that is cut. `counts`, which is kept at 0, and `places` are by level."""

    state: np.ndarray
    columns: np.ndarray
    keys: np.ndarray
    counts: np.ndarray
    places: np.ndarray


@kernel
def plant(values: np.ndarray, level_counts: np.ndarray, order: np.ndarray, first: int, stop: int, seed: int) -> Planted:
    """The trees of the numbers `first : stop`. Each draws its sample by shuffling `order` further.

    A number has -1 levels.
    """
    count, size, levels = stop - first, min(len(order), SAMPLE), max(level_counts.max(), 0)
    slots = 1 << math.ceil(math.log2(size))
    planted = Planted(
        np.zeros((count, slots), np.uint32),
        np.full((count, slots), np.inf),
        np.zeros((count, slots)),
        np.zeros((count, size), np.int64),
        np.zeros((count, 2 * slots), np.int64),
        np.zeros((count, 2 * slots), np.int64),
    )
    columns = np.arange(len(level_counts))
    room = _CutSpace(np.zeros(1, np.uint64), columns, np.empty(len(values)), np.zeros(levels), np.zeros(levels))
    _plant(values, level_counts, order, first, seed, room, planted)
    return planted


@borrowing_inline
def uniform(state: np.ndarray) -> float:
    state[0] += np.uint64(0x9E3779B97F4A7C15)
    return (mix(state[0]) >> np.uint64(11)) * 2.0**-53


@borrowing_inline
def _plant(
    values: np.ndarray,
    level_counts: np.ndarray,
    order: np.ndarray,
    first: int,
    seed: int,
    room: _CutSpace,
    out: Planted,
) -> None:
    size = out.samples.shape[1]
    height = math.ceil(math.log2(size))
    for tree in range(len(out.samples)):
        room.state[0] = mix(mix(np.uint64(seed)) + np.uint64(first + tree))
        for index in range(size if size < len(order) else 0):
            other = index + int(uniform(room.state) * (len(order) - index))
            order[index], order[other] = order[other], order[index]
        starts, stops = out.starts[tree], out.stops[tree]
        stops[1] = size
        for level in range(height + 1):
            for node in range(1 << level, 2 << level):
                rows = order[starts[node] : stops[node]]
                feature, threshold = -1, 0.0
                if level < height and len(rows) > 1:
                    feature, threshold = _random_cut(values, level_counts, rows, room)
                if feature >= 0:
                    out.features[tree, node], out.thresholds[tree, node] = feature, threshold
                    middle = starts[node] + _partition(rows, room.keys, threshold)
                    starts[2 * node], stops[2 * node] = starts[node], middle
                    starts[2 * node + 1], stops[2 * node + 1] = middle, stops[node]
                elif len(rows):
                    out.depths[tree, (node << (height - level)) - (1 << height)] = level + MEAN_DEPTH[len(rows)]
        for index in range(size):
            out.samples[tree, index] = order[index]


@borrowing_inline
def _random_cut(values: np.ndarray, level_counts: np.ndarray, rows: np.ndarray, room: _CutSpace) -> tuple[int, float]:
    """A feature that varies among the rows, and a point in the range of its keys; -1 if the rows are all alike."""
    columns = room.columns
    for tried in range(len(columns)):
        other = tried + int(uniform(room.state) * (len(columns) - tried))
        columns[tried], columns[other] = columns[other], columns[tried]
        feature, least, greatest, missing = columns[tried], np.inf, -np.inf, 0
        if level_counts[feature] >= 0:
            _place_levels(values, feature, rows, room)
        for row in rows:
            key = room.keys[row] = values[row, feature] if level_counts[feature] < 0 else room.keys[row]
            least, greatest = key if key < least else least, key if key > greatest else greatest
            missing += key != key
        if least < greatest:
            share = uniform(room.state)
            threshold = least * (1 - share) + greatest * share
            threshold = threshold if least <= threshold < greatest else least
            if missing:
                _join_larger_side(rows, room.keys, threshold)
            return feature, threshold
    return -1, 0.0


@borrowing_inline
def _place_levels(values: np.ndarray, feature: int, rows: np.ndarray, room: _CutSpace) -> None:
    for row in rows:
        if values[row, feature] >= 0:
            room.counts[int(values[row, feature])] += 1
    for row in rows:
        room.keys[row] = np.nan
        if values[row, feature] >= 0:
            level = int(values[row, feature])
            if room.counts[level]:
                room.places[level], room.counts[level] = math.log(room.counts[level]) + uniform(room.state), 0
            room.keys[row] = room.places[level]


@borrowing_inline
def _join_larger_side(rows: np.ndarray, keys: np.ndarray, threshold: float) -> None:
    """A missing value is no sign of strangeness."""
    lead_of_right = 0
    for row in rows:
        lead_of_right += int(keys[row] > threshold) - int(keys[row] <= threshold)
    for row in rows:
        if keys[row] != keys[row]:
            keys[row] = np.inf if lead_of_right > 0 else -np.inf


@borrowing_inline
def _partition(rows: np.ndarray, keys: np.ndarray, threshold: float) -> int:
    """Move the rows at or below the threshold to the front, and count them."""
    low = 0
    for index in range(len(rows)):
        row = rows[index]
        rows[index] = rows[low]
        rows[low] = row
        low += keys[row] <= threshold
    return low
