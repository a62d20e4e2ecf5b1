"""Finds dense rows' nearest centres in float32, with a bound on the rounding that tells which answers are sure."""

from typing import Any

import numpy as np

from duckmine.kernels.clustering.cluster_sums import TOP
from duckmine.kernels.compile.decorators import borrowing_inline
from duckmine.kernels.compile.vectors import (
    HAS_AVX512,
    aligned_zeros,
    load,
    maximum,
    minimum,
    multiply_add,
    splat,
    square_root,
    store,
    where_below,
)
from duckmine.kernels.space.scattered_rows import prefetch, store_transposed

TILE = 32  # rows that are screened together, as two vectors
# Without AVX-512, the scores of two vectors overflow the registers. The compiler then drops the `high` one.
_SCORED_AT_ONCE = TILE if HAS_AVX512 else 16
_SHRINK = 2.0 ** (50 - TOP)  # brings zoomed values to where their squares fit float32


def new_screen(k: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Room for a table of centres, and for a tile of rows."""
    return np.empty((-(-k // 4) * 4, width + 1), np.float32), aligned_zeros((width + 2, TILE), np.float32)


@borrowing_inline
def fill_table(table: np.ndarray, centers: np.ndarray, zoom: float) -> None:
    """-2c and then |c|^2 for each centre c, measured from the first. Unreachable centres fill up the last four."""
    (k, width), scale = centers.shape, zoom * _SHRINK
    for cluster in range(len(table)):
        squares = 0.0 if cluster < k else np.inf
        for column in range(width):
            offset = centers[min(cluster, k - 1), column] * scale - centers[0, column] * scale
            table[cluster, column], squares = -2 * offset, squares + offset * offset
        table[cluster, width] = squares


@borrowing_inline
def _accumulate(scores: Any, low: Any, high: Any, factor: float) -> Any:
    return multiply_add(low, splat(factor), scores[0]), multiply_add(high, splat(factor), scores[1])


@borrowing_inline
def _rank(ranking: Any, score: Any, cluster: int) -> Any:
    best, second, label = ranking
    label = where_below(score, best, splat(np.float32(cluster)), label)
    return minimum(best, score), minimum(second, maximum(best, score)), label


@borrowing_inline
def _rank_four(ranking: Any, a: Any, b: Any, c: Any, d: Any, first: int) -> Any:
    return _rank(_rank(_rank(_rank(ranking, a, first), b, first + 1), c, first + 2), d, first + 3)


@borrowing_inline
def _conclude(tile: np.ndarray, width: int, half: int, ranking: Any) -> None:
    """Rounding moves a squared distance by at most error (|row| + |centre|)^2 <= error (8 |row|^2 + 2 distance^2)."""
    best, second, labels = ranking
    lengths = zero = splat(np.float32(0))
    for column in range(width):
        values = load(tile, column * TILE + half)
        lengths = multiply_add(values, values, lengths)
    error = (width + 8) * 2.0**-24
    doubt = lengths * splat(np.float32(8 * error)) + splat(np.float32(2.0**-100))
    at_most = (lengths + best + doubt) * splat(np.float32(1 + 4 * error))
    at_least = maximum(lengths + second - doubt, zero) * splat(np.float32(1 - 2 * error))
    store(tile, width * TILE + half, labels)
    store(tile, (width + 1) * TILE + half, square_root(at_least) - square_root(at_most))


@borrowing_inline
def _centered(slot: int, values: np.ndarray, rows: np.ndarray, column: int, scales: Any, origin: Any) -> Any:
    return load(values, rows[min(slot, len(rows) - 1)] * values.shape[1] + column) * scales - origin


@borrowing_inline
def _fill_tile(tile: np.ndarray, values: np.ndarray, rows: np.ndarray, centers: np.ndarray, scale: float) -> None:
    width, scales = values.shape[1], splat(scale)
    in_vectors = width - width % 8
    for slot in range(0, len(rows), 8):
        for column in range(0, in_vectors, 8):
            shared = values, rows[slot:], column, scales, load(centers, column) * scales
            low = _centered(0, *shared), _centered(1, *shared), _centered(2, *shared), _centered(3, *shared)
            high = _centered(4, *shared), _centered(5, *shared), _centered(6, *shared), _centered(7, *shared)
            store_transposed(tile, column * TILE + slot, low + high)
    for column in range(in_vectors, width):
        line, origin = tile[column], centers[0, column] * scale
        for slot in range(len(rows)):
            line[slot] = values[rows[slot], column] * scale - origin


@borrowing_inline
def _score_rows(tile: np.ndarray, slot: int, table: np.ndarray, values: np.ndarray, coming: np.ndarray) -> None:
    """Scores `_SCORED_AT_ONCE` rows from `slot` on. Below the tile's d lines of values go the rows' labels and leads.

    A score is the squared distance less the row's squared length. Four centres at a time fill the registers,
    and meanwhile the `coming` rows are fetched.
    """
    width, fetched = table.shape[1] - 1, 0
    far = splat(np.float32(np.inf))
    low_ranking = high_ranking = (far, far, splat(np.float32(0)))
    for first in range(0, len(table), 4):
        while fetched * len(table) < len(coming) * (first + 4):
            for column in range(0, width + 7, 8):
                prefetch(values, coming[fetched] * width + min(column, width - 1))
            fetched += 1
        a = splat(table[first, width]), splat(table[first, width])
        b = splat(table[first + 1, width]), splat(table[first + 1, width])
        c = splat(table[first + 2, width]), splat(table[first + 2, width])
        d = splat(table[first + 3, width]), splat(table[first + 3, width])
        for column in range(width):
            low, high = load(tile, column * TILE + slot), load(tile, column * TILE + slot + 16)
            a = _accumulate(a, low, high, table[first, column])
            b = _accumulate(b, low, high, table[first + 1, column])
            c = _accumulate(c, low, high, table[first + 2, column])
            d = _accumulate(d, low, high, table[first + 3, column])
        low_ranking = _rank_four(low_ranking, a[0], b[0], c[0], d[0], first)
        high_ranking = _rank_four(high_ranking, a[1], b[1], c[1], d[1], first)
    for half in range(0, _SCORED_AT_ONCE, 16):
        _conclude(tile, width, slot + half, high_ranking if half else low_ranking)


@borrowing_inline
def screen(
    values: np.ndarray,
    rows: np.ndarray,
    centers: np.ndarray,
    zoom: float,
    table: np.ndarray,
    tile: np.ndarray,
    labels: np.ndarray,
    leads: np.ndarray,
) -> None:
    """A label is sure if its lead is positive: every other centre is farther by at least that."""
    for first in range(0, len(rows), TILE):
        now, coming = rows[first : first + TILE], rows[first + 2 * TILE : first + 3 * TILE]
        _fill_tile(tile, values, now, centers, zoom * _SHRINK)
        for slot in range(0, len(now), _SCORED_AT_ONCE):
            _score_rows(tile, slot, table, values, coming[slot : slot + _SCORED_AT_ONCE])
        tile_labels, tile_leads = labels[first:], leads[first:]
        for slot in range(len(now)):
            tile_labels[slot], tile_leads[slot] = tile[-2, slot], tile[-1, slot] * (1 / _SHRINK)
