"""Euclidean and cosine neighbours in many dimensions, where a tree prunes nothing.

Every pair is screened by a float32 dot product, with allowance for its rounding, and the few that pass are measured.
"""

from typing import Any, NamedTuple

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline, borrowing_kernel
from duckmine.kernels.compile.vectors import aligned_zeros, lanes_at_most, load, lowest_bit, multiply_add, splat, total
from duckmine.kernels.proximity.shortlists import Shortlists, loses_ties, offer
from duckmine.kernels.space.metrics import Space

# A step takes 4 queries against a tile of 64 rows, whose sums fill 16 vector registers.
_TILE, _QUERIES = 64, 4
# Far above what float32 loses to underflow, and far below the squares of values scaled to 2**40.
_UNDERFLOW = 1e-25


class _Tiles(NamedTuple):
    """`rough[tile, column, i]` is row `64 * tile + i` of `values`, centred and times `scale`.

    `halves` holds half of each rough row's squared length, less the allowance `rounding` as a share of it.
    """

    values: np.ndarray
    offsets: np.ndarray
    rough: np.ndarray
    halves: np.ndarray
    scale: float
    rounding: float


class ProductSearch:
    def __init__(self, space: Space, offsets: np.ndarray) -> None:
        values, (rows, columns) = space.values, space.values.shape
        # A median, since one stray row could put the mean far from all others and so spoil their precision.
        center = np.median(values[:: 1 + rows // 255], axis=0)
        scale = 2.0 ** (40 - np.frexp(max(values.max(), -values.min()))[1].item())
        self._rough = np.zeros((-(-rows // _TILE) * _TILE, columns), np.float32)
        for start in range(0, rows, 1024):
            self._rough[start : min(start + 1024, rows)] = (values[start : start + 1024] - center) * scale
        rounding = (columns + 8) * 2.0**-22
        halves = np.einsum("ij,ij->i", self._rough, self._rough) * np.float32((1 - rounding) / 2)
        tiles = aligned_zeros((len(halves) // _TILE, columns, _TILE), np.float32)
        tiles[:] = self._rough.reshape(-1, _TILE, columns).transpose(0, 2, 1)
        self._tiles = _Tiles(values, offsets, tiles, halves, scale, rounding)

    def __call__(self, lists: Shortlists) -> None:
        offsets = self._tiles.offsets
        tiles = np.arange(offsets[lists.groups[0]] // _TILE, -(-offsets[lists.groups[-1] + 1] // _TILE))
        # In sorted data each next tile would be nearer than the last, and all of its rows would pass.
        scattered = tiles[np.argsort(tiles * 0.618034 % 1)]
        padded = np.resize(lists.queries, -(-len(lists.queries) // _QUERIES) * _QUERIES)
        _search_tiles(self._tiles, scattered, -self._rough[padded], lists)


@borrowing_kernel
def _search_tiles(tiles: _Tiles, order: np.ndarray, negated: np.ndarray, lists: Shortlists) -> None:
    for tile in order:
        for first in range(0, len(lists.queries), _QUERIES):
            stop = min(first + _QUERIES, len(lists.queries))
            start_row, stop_row = tiles.offsets[lists.groups[first]], tiles.offsets[lists.groups[stop - 1] + 1]
            if start_row < (tile + 1) * _TILE and tile * _TILE < stop_row:
                a, b, c, d = _products(tiles, tile, negated, first)
                passed = (
                    _screen(tiles, lists, first, a),
                    _screen(tiles, lists, first + 1, b),
                    _screen(tiles, lists, first + 2, c),
                    _screen(tiles, lists, first + 3, d),
                )
                for slot in range(first, stop):
                    _measure(tiles, lists, slot, tile, passed[slot - first])


@borrowing_inline
def _products(tiles: _Tiles, tile: int, negated: np.ndarray, first: int) -> Any:
    """|x|² / 2 - q · x, for the four queries from `first` on and each row x of the tile."""
    columns = negated.shape[1]
    a = b = c = d = _load_tile(tiles.halves, tile * _TILE)
    for column in range(columns):
        rows, at = _load_tile(tiles.rough, (tile * columns + column) * _TILE), np.uint64(column)
        a, b = _add_product(a, rows, negated[first, at]), _add_product(b, rows, negated[first + 1, at])
        c, d = _add_product(c, rows, negated[first + 2, at]), _add_product(d, rows, negated[first + 3, at])
    return a, b, c, d


@borrowing_inline
def _load_tile(array: np.ndarray, at: int) -> Any:
    return load(array, at), load(array, at + 16), load(array, at + 32), load(array, at + 48)


@borrowing_inline
def _add_product(sums: Any, rows: Any, value: float) -> Any:
    factor = splat(value)
    return (
        multiply_add(rows[0], factor, sums[0]),
        multiply_add(rows[1], factor, sums[1]),
        multiply_add(rows[2], factor, sums[2]),
        multiply_add(rows[3], factor, sums[3]),
    )


@borrowing_inline
def _screen(tiles: _Tiles, lists: Shortlists, slot: int, sums: Any) -> int:
    """A bit for each row of the tile that may be within the query's limit."""
    if slot >= len(lists.queries):
        return 0
    reach = lists.limits[slot] * tiles.scale * tiles.scale * (1 + tiles.rounding) / 2 + _UNDERFLOW
    most = splat(np.float32(reach - tiles.halves[lists.queries[slot]]))
    low_half = lanes_at_most(sums[0], most) | lanes_at_most(sums[1], most) << 16
    return low_half | lanes_at_most(sums[2], most) << 32 | lanes_at_most(sums[3], most) << 48


@borrowing_inline
def _measure(tiles: _Tiles, lists: Shortlists, slot: int, tile: int, lanes: int) -> None:
    while lanes:
        row, group = tile * _TILE + lowest_bit(lanes), lists.groups[slot]
        if tiles.offsets[group] <= row < tiles.offsets[group + 1] and not loses_ties(lists, slot, 0.0, row):
            squares = squared_distance(tiles.values, lists.queries[slot], row)
            if squares <= lists.limits[slot]:
                offer(lists, slot, squares, row)
        lanes &= lanes - 1


@borrowing_inline
def squared_distance(values: np.ndarray, first: int, second: int) -> float:
    columns, sums = values.shape[1], splat(0.0)
    for column in range(0, columns - 7, 8):
        gaps = load(values, first * columns + column) - load(values, second * columns + column)
        sums += gaps * gaps
    squares = total(sums)
    for column in range(columns // 8 * 8, columns):
        squares += (values[first, column] - values[second, column]) ** 2
    return squares
