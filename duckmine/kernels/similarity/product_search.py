"""Euclidean and cosine neighbours in many dimensions, where a tree prunes nothing.

Every pair is screened by a float32 dot product, with allowance for its rounding, and the few that pass are measured.
"""

from typing import Any, NamedTuple

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline, borrowing_kernel
from duckmine.kernels.compile.vectors import (
    HAS_AVX512,
    aligned_zeros,
    lanes_at_most,
    load,
    lowest_bit,
    multiply_add,
    splat,
    total,
)
from duckmine.kernels.similarity.shortlists import Shortlists, loses_ties, offer
from duckmine.kernels.space.metrics import Space

# A step takes 4 queries against a tile of 64 rows.
TILE, QUERIES = 64, 4
# Far above what float32 loses to underflow, and far below the squares of values scaled to 2**40.
_UNDERFLOW = 1e-25


class Tiles(NamedTuple):
    """`rough[tile, column, i]` is row `64 * tile + i` of `values`, centred and times `scale`.

    `halves` holds half of each rough row's squared length, less the allowance `rounding` as a share of it.
    """

    values: np.ndarray
    offsets: np.ndarray
    rough: np.ndarray
    halves: np.ndarray
    scale: float
    rounding: float


def tiles_of(values: np.ndarray, offsets: np.ndarray) -> Tiles:
    rows, columns = values.shape
    # A median, since one stray row could put the mean far from all others and so spoil their precision.
    center = np.median(values[:: 1 + rows // 255], axis=0)
    scale = 2.0 ** (40 - np.frexp(max(values.max(), -values.min()))[1].item())
    rough = np.zeros((-(-rows // TILE) * TILE, columns), np.float32)
    for start in range(0, rows, 1024):
        rough[start : min(start + 1024, rows)] = (values[start : start + 1024] - center) * scale
    rounding = (columns + 8) * 2.0**-22
    halves = np.einsum("ij,ij->i", rough, rough) * np.float32((1 - rounding) / 2)
    tiles = aligned_zeros((len(halves) // TILE, columns, TILE), np.float32)
    tiles[:] = rough.reshape(-1, TILE, columns).transpose(0, 2, 1)
    return Tiles(values, offsets, tiles, halves, scale, rounding)


def scattered(tiles: np.ndarray) -> np.ndarray:
    """In sorted data each next tile would be nearer than the last, and all of its rows would pass."""
    return tiles[np.argsort(tiles * 0.618034 % 1)]


def negated_queries(tiles: Tiles, queries: np.ndarray) -> np.ndarray:
    """Gives the queries' rough rows negated, with some repeated to fill the last step."""
    padded = np.resize(queries, -(-len(queries) // QUERIES) * QUERIES)
    return np.ascontiguousarray(-tiles.rough[padded // TILE, :, padded % TILE])


class ProductSearch:
    def __init__(self, space: Space, offsets: np.ndarray) -> None:
        self._tiles = tiles_of(space.values, offsets)

    def __call__(self, lists: Shortlists) -> None:
        offsets = self._tiles.offsets
        tiles = np.arange(offsets[lists.groups[0]] // TILE, -(-offsets[lists.groups[-1] + 1] // TILE))
        _search_tiles(self._tiles, scattered(tiles), negated_queries(self._tiles, lists.queries), lists)


@borrowing_kernel
def _search_tiles(tiles: Tiles, order: np.ndarray, negated: np.ndarray, lists: Shortlists) -> None:
    for tile in order:
        for first in range(0, len(lists.queries), QUERIES):
            stop = min(first + QUERIES, len(lists.queries))
            start_row, stop_row = tiles.offsets[lists.groups[first]], tiles.offsets[lists.groups[stop - 1] + 1]
            if start_row < (tile + 1) * TILE and tile * TILE < stop_row:
                a, b, c, d = products(tiles, tile, negated, first)
                passed = (
                    _screen(tiles, lists, first, a),
                    _screen(tiles, lists, first + 1, b),
                    _screen(tiles, lists, first + 2, c),
                    _screen(tiles, lists, first + 3, d),
                )
                for slot in range(first, stop):
                    _measure(tiles, lists, slot, tile, passed[slot - first])


@borrowing_inline
def _products_at_once(tiles: Tiles, tile: int, negated: np.ndarray, first: int) -> Any:
    """|x|² / 2 - q · x, for the four queries from `first` on and each row x of the tile."""
    columns = negated.shape[1]
    a = b = c = d = load_tile(tiles.halves, tile * TILE)
    for column in range(columns):
        rows, at = load_tile(tiles.rough, (tile * columns + column) * TILE), np.uint64(column)
        a, b = add_product(a, rows, negated[first, at]), add_product(b, rows, negated[first + 1, at])
        c, d = add_product(c, rows, negated[first + 2, at]), add_product(d, rows, negated[first + 3, at])
    return a, b, c, d


@borrowing_inline
def _products_by_quarters(tiles: Tiles, tile: int, negated: np.ndarray, first: int) -> Any:
    a, b = _quarter(tiles, tile, 0, negated, first), _quarter(tiles, tile, 16, negated, first)
    c, d = _quarter(tiles, tile, 32, negated, first), _quarter(tiles, tile, 48, negated, first)
    return (a[0], b[0], c[0], d[0]), (a[1], b[1], c[1], d[1]), (a[2], b[2], c[2], d[2]), (a[3], b[3], c[3], d[3])


@borrowing_inline
def _quarter(tiles: Tiles, tile: int, lane: int, negated: np.ndarray, first: int) -> Any:
    columns = negated.shape[1]
    a = b = c = d = load(tiles.halves, tile * TILE + lane)
    for column in range(columns):
        rows, at = load(tiles.rough, (tile * columns + column) * TILE + lane), np.uint64(column)
        a, b = multiply_add(rows, splat(negated[first, at]), a), multiply_add(rows, splat(negated[first + 1, at]), b)
        c = multiply_add(rows, splat(negated[first + 2, at]), c)
        d = multiply_add(rows, splat(negated[first + 3, at]), d)
    return a, b, c, d


# Only AVX-512 has registers for all 16 vectors of sums. Elsewhere they would go through memory at every column.
products = _products_at_once if HAS_AVX512 else _products_by_quarters


@borrowing_inline
def load_tile(array: np.ndarray, at: int) -> Any:
    return load(array, at), load(array, at + 16), load(array, at + 32), load(array, at + 48)


@borrowing_inline
def add_product(sums: Any, rows: Any, value: Any) -> Any:
    factor = splat(value)
    return (
        multiply_add(rows[0], factor, sums[0]),
        multiply_add(rows[1], factor, sums[1]),
        multiply_add(rows[2], factor, sums[2]),
        multiply_add(rows[3], factor, sums[3]),
    )


@borrowing_inline
def _screen(tiles: Tiles, lists: Shortlists, slot: int, sums: Any) -> int:
    """A bit for each row of the tile that may be within the query's limit."""
    if slot >= len(lists.queries):
        return 0
    reach = lists.limits[slot] * tiles.scale * tiles.scale * (1 + tiles.rounding) / 2
    return rows_at_most(tiles, sums, lists.queries[slot], reach)


@borrowing_inline
def rows_at_most(tiles: Tiles, sums: Any, query: int, reach: float) -> int:
    """A bit for each row whose sum, with the query's own half, may be within `reach`."""
    most = splat(np.float32(reach + _UNDERFLOW - tiles.halves[query]))
    low_half = lanes_at_most(sums[0], most) | lanes_at_most(sums[1], most) << 16
    return low_half | lanes_at_most(sums[2], most) << 32 | lanes_at_most(sums[3], most) << 48


@borrowing_inline
def _measure(tiles: Tiles, lists: Shortlists, slot: int, tile: int, lanes: int) -> None:
    while lanes:
        row, group = tile * TILE + lowest_bit(lanes), lists.groups[slot]
        if tiles.offsets[group] <= row < tiles.offsets[group + 1] and not loses_ties(lists, slot, 0.0, row):
            squares = squared_distance(tiles.values, lists.queries[slot], row)
            if squares <= lists.limits[slot]:
                offer(lists, slot, squares, row)
        lanes &= lanes - 1


@borrowing_inline
def squared_distance(values: np.ndarray, first: int, second: int) -> float:
    columns, sums = values.shape[1], splat(0.0)
    for column in range(0, columns - 7, 8):
        differences = load(values, first * columns + column) - load(values, second * columns + column)
        sums += differences * differences
    squares = total(sums)
    for column in range(columns // 8 * 8, columns):
        squares += (values[first, column] - values[second, column]) ** 2
    return squares
