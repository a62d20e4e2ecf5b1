"""Cross-products and projections of rows about an origin, for a (groups, n, d) stack of equal groups.

BLAS would need a centred copy, and is slow on so few columns. Here rows are centred a tile at a time, into strips of
one vector's width that stay in the cache.
"""

from functools import reduce

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline, borrowing_kernel
from duckmine.kernels.compile.vectors import aligned_zeros, load, multiply_add, splat, store, total
from duckmine.runtime.threads import parallel_blocks

_LANES = 8
_TILE = 128
_BLOCK_VALUES = 2**18


def typical_rows(stack: np.ndarray) -> np.ndarray:
    """Gives each column's median in a sample. Sums about it do not cancel, and a constant becomes exactly 0."""
    sample = np.sort(stack[:, :: 1 + stack.shape[1] // 64], axis=1)
    middles = np.count_nonzero(sample == sample, axis=1, keepdims=True) // 2
    return np.nan_to_num(np.take_along_axis(sample, middles, axis=1)[:, 0])


def block_rows(width: int) -> int:
    return max(_BLOCK_VALUES // width, 16 * width)


def _strips(width: int) -> np.ndarray:
    return aligned_zeros((-(-width // _LANES), _TILE, _LANES))


@borrowing_inline
def _center(rows: np.ndarray, origin: np.ndarray, strips: np.ndarray) -> None:
    width = len(origin)
    for strip in range(width // _LANES):
        about = load(origin, strip * _LANES)
        for row in range(len(rows)):
            store(strips, (strip * _TILE + row) * _LANES, load(rows, row * width + strip * _LANES) - about)
    for column in range(width - width % _LANES, width):
        for row in range(len(rows)):
            strips[-1, row, column % _LANES] = rows[row, column] - origin[column]


@borrowing_inline
def _add_square(left: np.ndarray, right: np.ndarray, count: int, products: np.ndarray, at: int) -> None:
    """The products of two strips, at the flat index `at`. Eight sums at once keep the multipliers busy."""
    a = b = c = d = e = f = g = h = splat(0.0)
    for row in range(count):
        x, y = left[row], load(right, row * _LANES)
        a, b = multiply_add(splat(x[0]), y, a), multiply_add(splat(x[1]), y, b)
        c, d = multiply_add(splat(x[2]), y, c), multiply_add(splat(x[3]), y, d)
        e, f = multiply_add(splat(x[4]), y, e), multiply_add(splat(x[5]), y, f)
        g, h = multiply_add(splat(x[6]), y, g), multiply_add(splat(x[7]), y, h)
    for line in (a, b, c, d, e, f, g, h):
        store(products, at, load(products, at) + line)
        at += len(products)


@borrowing_kernel
def _add_products(
    start: int,
    stop: int,
    stack: np.ndarray,
    origins: np.ndarray,
    strips: np.ndarray,
    sums: np.ndarray,
    products: np.ndarray,
) -> None:
    """Adds to the sums, and to the squares of eight of `products` that lie on and above the diagonal."""
    for group in range(len(stack)):
        for first in range(start, stop, _TILE):
            rows = stack[group, first : min(first + _TILE, stop)]
            _center(rows, origins[group], strips)
            for left in range(len(strips)):
                column_sums = splat(0.0)
                for row in range(len(rows)):
                    column_sums += load(strips[left], row * _LANES)
                store(sums[group], left * _LANES, load(sums[group], left * _LANES) + column_sums)
                for right in range(left, len(strips)):
                    at = (left * sums.shape[1] + right) * _LANES
                    _add_square(strips[left], strips[right], len(rows), products[group], at)


def block_products(start: int, stop: int, stack: np.ndarray, origins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Gives the (groups, d) sums and the (groups, d, d) sums of products of a block of rows, each less its group's
    origin.
    """
    (groups, width), strips = origins.shape, _strips(origins.shape[1])
    padded = len(strips) * _LANES
    sums, products = np.zeros((groups, padded)), np.zeros((groups, padded, padded))
    _add_products(start, stop, stack, origins, strips, sums, products)
    products = products[:, :width, :width]
    return sums[:, :width], np.where(np.tri(width, dtype=bool), products.mT, products)


def cross_products(stack: np.ndarray, origins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Gives the sums and the sums of products of all rows, each less its group's origin."""
    blocks = parallel_blocks(block_products, stack.shape[1], block_rows(stack.shape[2]), stack, origins)
    sums, products = zip(*blocks, strict=True)
    return reduce(np.add, sums), reduce(np.add, products)


@borrowing_kernel
def _project(
    start: int,
    stop: int,
    stack: np.ndarray,
    origins: np.ndarray,
    strips: np.ndarray,
    axes: np.ndarray,
    shifts: np.ndarray,
    scores: np.ndarray,
) -> None:
    for group in range(len(stack)):
        for first in range(start, stop, _TILE):
            rows = stack[group, first : min(first + _TILE, stop)]
            _center(rows, origins[group], strips)
            for axis in range(axes.shape[1]):
                weights, shift, own = axes[group, axis], shifts[group, axis], scores[group, axis, first:]
                for row in range(len(rows)):
                    score = splat(0.0)
                    for strip in range(len(strips)):
                        score = multiply_add(
                            load(strips, (strip * _TILE + row) * _LANES), load(weights, strip * _LANES), score
                        )
                    own[row] = total(score) - shift


def projections(stack: np.ndarray, origins: np.ndarray, axes: np.ndarray, means: np.ndarray) -> np.ndarray:
    """The (groups, count, n) coordinates along the (groups, count, d) `axes`, about `origins + means`."""
    (groups, count, width), rows = axes.shape, stack.shape[1]
    shifts, scores = (axes * means[:, None]).sum(axis=2), np.empty((groups, count, rows))
    padded = aligned_zeros((groups, count, width + -width % _LANES))
    padded[:, :, :width] = axes

    def project(start: int, stop: int) -> None:
        _project(start, stop, stack, origins, _strips(width), padded, shifts, scores)

    parallel_blocks(project, rows, max(_TILE, _BLOCK_VALUES // width))
    return scores
