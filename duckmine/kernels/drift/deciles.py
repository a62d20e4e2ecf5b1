"""Bins for numbers that each hold about a tenth of the rows, and the rows in each."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline, borrowing_kernel
from duckmine.kernels.compile.vectors import count_bits, lanes_at_most, load, splat
from duckmine.kernels.space.row_order import mix, row_hashes
from duckmine.runtime.threads import parallel_blocks

MOST_EDGES = 15

_DRAWN = 4096  # distinct rows, which place a decile to within a hundredth of the rows
_LEAST_IN_A_BIN = 5
_BLOCK_VALUES = 2**19


class Draw(NamedTuple):
    """The distinct rows that have the lowest `hashes`, and how many `copies` each has. Draws from parts merge."""

    hashes: np.ndarray
    copies: np.ndarray
    values: np.ndarray


def draw_from(values: np.ndarray, columns: np.ndarray) -> Draw:
    hashes = np.empty(len(values), np.uint64)
    factors = np.zeros(values.shape[1], np.uint64)
    factors[columns] = row_hashes(np.arange(len(columns), dtype=float)[:, None], 0) | 1
    parallel_blocks(_hash_rows, len(values), 1 + _BLOCK_VALUES // (values.shape[1] + 1), values, factors, hashes)
    ordered = np.sort(hashes)
    last_copies = np.flatnonzero(ordered[1:] != ordered[:-1])
    rows = np.flatnonzero(hashes <= ordered[last_copies[_DRAWN] if len(last_copies) > _DRAWN else -1])
    distinct, firsts, copies = np.unique(hashes[rows], return_index=True, return_counts=True)
    return Draw(distinct, copies, values[rows[firsts]].take(columns, axis=1))


@borrowing_kernel
def _hash_rows(start: int, stop: int, values: np.ndarray, factors: np.ndarray, hashes: np.ndarray) -> None:
    """Cheaper than `row_hashes`, where each value waits for the one before. A column whose factor is 0 is left out."""
    for row in range(start, stop):
        total = np.uint64(0)
        for column in range(len(factors)):
            value = values[np.uint64(row), column]
            bits = np.float64(value + 0.0 if value == value else np.inf).view(np.uint64)
            total += (bits ^ bits >> np.uint64(32)) * factors[column]
        hashes[row] = mix(total)


def edges_of_draws(draws: Sequence[Draw]) -> np.ndarray:
    hashes, copies, values = map(np.concatenate, zip(*draws, strict=True))
    _, firsts, places = np.unique(hashes, return_index=True, return_inverse=True)
    return _edges(values[firsts[:_DRAWN]], np.bincount(places, copies)[:_DRAWN])


def edges_of(values: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """(columns, edges), rising and then NaN. A bin starts at its edge."""
    if len(values) > _DRAWN:
        return edges_of_draws([draw_from(values, columns)])
    return _edges(values.take(columns, axis=1), np.ones(len(values)))


def _edges(values: np.ndarray, copies: np.ndarray) -> np.ndarray:
    edges = np.full((values.shape[1], MOST_EDGES), np.nan)
    widest = _find_edges(values, copies, np.ascontiguousarray(values.T).argsort(axis=1), edges)
    return edges[:, :widest].copy()


@borrowing_kernel
def _find_edges(values: np.ndarray, copies: np.ndarray, orders: np.ndarray, edges: np.ndarray) -> int:
    """An edge follows each value at which a decile ends. A value that a fifth of the rows have gets a bin to itself.

    If one value has most of the rows, as 0 may, the other rows are cut as finely as they would be alone.
    """
    widest = 0
    for column, order in enumerate(orders):
        total, present = 0.0, 0
        while present < len(order) and not np.isnan(values[order[present], column]):
            total, present = total + copies[order[present]], present + 1
        middle = values[order[_weighted_middle(copies, order, total)], column] if present else np.nan
        common = 0.0
        for row in order[:present]:
            common += copies[row] * (values[row, column] == middle)
        spread = total - common if 2 * common > total and common >= _LEAST_IN_A_BIN else total
        bins = min(spread // _LEAST_IN_A_BIN, 10)
        count = at = 0
        before, previous = 0.0, np.nan
        while at < present:
            value, rows = values[order[at], column], 0.0
            while at < present and values[order[at], column] == value:
                rows, at = rows + copies[order[at]], at + 1
            stands_alone = rows >= max(total / 5, _LEAST_IN_A_BIN)
            if spread < total and value == middle:
                rows = 0.0
            if stands_alone and count < MOST_EDGES and not (count and edges[column, count - 1] > previous):
                edges[column, count], count = _between(previous, value), count + 1
            if count == MOST_EDGES:
                break
            if stands_alone or (at < present and (before + rows) * bins // spread > before * bins // spread):
                following = values[order[at], column] if at < present else np.nan
                edges[column, count], count = _between(value, following), count + 1
            before, previous = before + rows, value
        widest = max(widest, count)
    return widest


@borrowing_inline
def _weighted_middle(copies: np.ndarray, order: np.ndarray, total: float) -> int:
    place, passed = 0, copies[order[0]]
    while 2 * passed < total:
        place += 1
        passed += copies[order[place]]
    return place


@borrowing_inline
def _between(low: float, high: float) -> float:
    """Halfway. If one is NaN, just beyond the other, by more than a FLOAT rounds."""
    if np.isnan(low):
        return high - max(2e-7 * abs(high), 1e-300)
    if np.isnan(high):
        return low + max(2e-7 * abs(low), 1e-300)
    return max(low / 2 + high / 2, np.nextafter(low, np.inf))


def count_bins(values: np.ndarray, columns: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """(columns, edges + 1) counts of the values that are not missing."""
    padded = np.full((len(columns), MOST_EDGES + 1), np.nan)
    padded[:, : edges.shape[1]] = edges

    def count_block(start: int, stop: int) -> np.ndarray:
        counts = np.zeros(padded.shape, np.int64)
        _count(values[start:stop], columns, padded, counts)
        return counts[:, : edges.shape[1] + 1]

    return reduce(np.add, parallel_blocks(count_block, len(values) or 1, 1 + _BLOCK_VALUES // (len(columns) + 1)))


@borrowing_kernel
def _count(values: np.ndarray, columns: np.ndarray, edges: np.ndarray, counts: np.ndarray) -> None:
    for row in range(len(values)):
        for place, column in enumerate(columns):
            value = values[row, np.uint32(column)]
            passed = lanes_at_most(load(edges, 16 * place), splat(value))
            passed |= lanes_at_most(load(edges, 16 * place + 8), splat(value)) << 8
            counts[place, np.uint32(count_bits(passed))] += value == value


def range_of(values: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """(columns, 2): the least and the greatest value, or NaN."""
    ranges = np.full((len(columns), 2), np.nan)
    _widen(values, columns, ranges)
    return ranges


@borrowing_kernel
def _widen(values: np.ndarray, columns: np.ndarray, ranges: np.ndarray) -> None:
    for row in range(len(values)):
        for place, column in enumerate(columns):
            value = values[row, np.uint32(column)]
            if not ranges[place, 0] <= value <= ranges[place, 1] and value == value:
                ranges[place, 0] = value if not ranges[place, 0] <= value else ranges[place, 0]
                ranges[place, 1] = value if not ranges[place, 1] >= value else ranges[place, 1]


def count_far_outside(values: np.ndarray, columns: np.ndarray, ranges: np.ndarray) -> np.ndarray:
    """For each column, the values that lie further outside its range than that is wide."""
    with np.errstate(over="ignore", invalid="ignore"):
        margins = np.maximum(ranges[:, 1] - ranges[:, 0], 2e-7 * abs(ranges).max(axis=1, initial=0))  # a FLOAT rounds
        lows, highs = ranges[:, 0] - margins, ranges[:, 1] + margins
    own = range_of(values, columns)
    counts = np.zeros(len(columns), np.int64)
    for place in np.flatnonzero((own[:, 0] < lows) | (own[:, 1] > highs)):
        column = values[:, columns[place]]
        counts[place] = np.count_nonzero((column < lows[place]) | (column > highs[place]))
    return counts
