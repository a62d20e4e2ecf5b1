"""The work on one shard's rows: packing their gradients, summing them into a histogram, and parting them at a split."""

import numpy as np

from duckmine.kernels.boosting.bins import Binned
from duckmine.kernels.boosting.state import IN_BAG, OUT_OF_BAG, BoostedGrowth, Examples, Shards
from duckmine.kernels.compile.decorators import borrowing_inline, borrowing_kernel
from duckmine.kernels.space.row_order import mix
from duckmine.kernels.space.scattered_rows import prefetch

# The cells of so many columns stay in the first cache, and the bytes of so many rows in the second.
_COLUMNS_AT_ONCE, _ROWS_AT_ONCE = 20, 2048
_ROWS_AHEAD = 48


@borrowing_kernel
def weigh(shard: int, examples: Examples, shards: Shards) -> None:
    """Multiply the gradients and hessians by the weights, and add up their sizes."""
    start, stop = shards.bounds[shard], shards.bounds[shard + 1]
    gradients, hessians, weights = (
        examples.gradients[start:stop],
        examples.hessians[start:stop],
        examples.weights[start:stop],
    )
    for row in range(len(weights)):
        gradients[row] *= weights[row]
        hessians[row] *= weights[row]
    gradient = hessian = 0.0
    for row in range(len(gradients)):
        gradient += abs(gradients[row])
        hessian += hessians[row]
    shards.totals[shard, 0], shards.totals[shard, 1] = gradient, hessian


@borrowing_kernel
def fill_root(shard: int, row_share: float, examples: Examples, shards: Shards, growth: BoostedGrowth) -> None:
    """Pack the gradients and hessians, and draw the rows that this tree learns from."""
    start, stop, progress = shards.bounds[shard], shards.bounds[shard + 1], growth.progress[0]
    gradients, hessians, packed = (
        examples.gradients[start:stop],
        examples.hessians[start:stop],
        examples.packed[start:stop],
    )
    gradient_scale, hessian_scale = progress.gradient_scale, progress.hessian_scale
    for row in range(stop - start):
        gradient = np.int64(np.rint(gradients[row] * gradient_scale))
        packed[row] = (gradient << 32) + np.int64(max(np.rint(hessians[row] * hessian_scale), 1.0))
    order, weights, draws = shards.order[start:stop], examples.weights[start:stop], examples.draws[start:stop]
    salt, limit = mix(growth.seed + np.uint64(progress.tree)), np.uint64(row_share * 2**32)
    in_bag, last_free, sums = np.int64(0), stop - start - 1, 0
    if len(weights) or len(draws):
        for row in range(stop - start):
            is_in = np.int64(weights[row] > 0 if len(weights) else True)
            is_in &= np.int64(mix(draws[row] + salt) >> np.uint64(32) < limit if len(draws) else True)
            order[np.uint64(in_bag)] = order[np.uint64(last_free)] = start + row
            in_bag, last_free = in_bag + is_in, last_free - 1 + is_in
            sums += packed[row] * is_in
    else:
        in_bag = stop - start
        for row in range(stop - start):
            order[row] = start + row
            sums += packed[row]
    spans, shards.sums[shard] = shards.spans[shard, 0], sums
    spans[IN_BAG, 0], spans[IN_BAG, 1] = start, start + in_bag
    spans[OUT_OF_BAG, 0], spans[OUT_OF_BAG, 1] = start + in_bag, stop


@borrowing_inline
def span_of(shards: Shards, shard: int, node: int, bag: int) -> slice:
    return slice(shards.spans[shard, node, bag, 0], shards.spans[shard, node, bag, 1])


@borrowing_kernel
def fill_histogram(rows: np.ndarray, binned: Binned, packed: np.ndarray, histogram: np.ndarray) -> None:
    """A term's bin for zero is left to be worked out from the others."""
    for cell in range(len(histogram)):
        histogram[cell] = 0
    width = binned.rows.shape[1]
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        for first in range(0, width, _COLUMNS_AT_ONCE):
            offsets = binned.offsets[first : min(first + _COLUMNS_AT_ONCE, width)]
            _add_rows(rows[start:], binned.rows, first, offsets, packed, histogram)
    for row in rows if len(binned.term_cells) else rows[:0]:
        for cell in binned.term_cells[binned.term_starts[row] : binned.term_starts[row + 1]]:
            histogram[cell] += packed[row]


@borrowing_inline
def _add_rows(
    rows: np.ndarray, bins: np.ndarray, first: int, offsets: np.ndarray, packed: np.ndarray, histogram: np.ndarray
) -> None:
    """Four rows at a time, which share the loads of the offsets."""
    count = min(len(rows), _ROWS_AT_ONCE)
    for index in range(0, count - 3, 4):
        for step in range(4 if index + _ROWS_AHEAD + 4 <= len(rows) else 0):
            ahead = rows[np.uint64(index + _ROWS_AHEAD + step)]
            prefetch(bins, ahead * bins.shape[1] + first)
            prefetch(bins, ahead * bins.shape[1] + first + len(offsets) - 1)
            prefetch(packed, ahead)
        a, b = rows[np.uint64(index)], rows[np.uint64(index + 1)]
        c, d = rows[np.uint64(index + 2)], rows[np.uint64(index + 3)]
        of_a, of_b, of_c, of_d = packed[a], packed[b], packed[c], packed[d]
        for place in range(len(offsets)):
            offset, column = offsets[place], np.uint64(first + place)
            in_a, in_b, in_c, in_d = bins[a, column], bins[b, column], bins[c, column], bins[d, column]
            histogram[offset + in_a] += of_a
            histogram[offset + in_b] += of_b
            histogram[offset + in_c] += of_c
            histogram[offset + in_d] += of_d
    for row in rows[count - count % 4 : count]:
        for place in range(len(offsets)):
            histogram[offsets[place] + bins[row, first + place]] += packed[row]


@borrowing_kernel
def part_rows(rows: np.ndarray, spare: np.ndarray, binned: Binned, column: np.int64, sides: np.ndarray) -> np.int64:
    """Put the rows that go left first, and count them. Each side keeps its order."""
    left = right = np.uint64(0)
    if column < len(binned.columns):
        bins = binned.columns[column]
        for index in range(len(rows)):
            row = rows[left] = spare[right] = rows[index]
            side = np.uint64(sides[bins[row]])
            left, right = left + np.uint64(1) - side, right + side
    else:
        for index in range(len(rows)):
            row = rows[left] = spare[right] = rows[index]
            side = np.uint64(sides[_bin_of_term(binned, row, column)])
            left, right = left + np.uint64(1) - side, right + side
    rest = rows[left:]
    for index in range(len(rest)):
        rest[index] = spare[index]
    return np.int64(left)


@borrowing_inline
def _bin_of_term(binned: Binned, row: int, column: np.int64) -> np.int64:
    first, low, stop = binned.offsets[column], binned.term_starts[row], binned.term_starts[row + 1]
    high = stop
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if binned.term_cells[middle] < first else (low, middle)
    if low < stop and binned.term_cells[low] < binned.offsets[column + 1]:
        return np.int64(binned.term_cells[low]) - np.int64(first)
    return np.int64(binned.zero_bins[column])
