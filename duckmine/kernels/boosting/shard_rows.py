"""The work on one shard's rows: packing their gradients, and parting them at a split."""

import numpy as np

from duckmine.kernels.boosting.bins import Binned
from duckmine.kernels.boosting.state import IN_BAG, OUT_OF_BAG, BoostedGrowth, Examples, Shards
from duckmine.kernels.compile.decorators import borrowing_inline, borrowing_kernel
from duckmine.kernels.compile.vectors import count_bits, lanes_below, load, splat
from duckmine.kernels.space.row_order import mix

_LANES = 16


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
    shards.totals[shard, 0] = _total_size(gradients)
    shards.totals[shard, 1] = _total_size(hessians)


@borrowing_inline
def _total_size(values: np.ndarray) -> float:
    """Keeps four sums, since each addition to one must wait for the last."""
    a = b = c = d = 0.0
    for four in range(len(values) // 4):
        a += abs(values[4 * four])
        b += abs(values[4 * four + 1])
        c += abs(values[4 * four + 2])
        d += abs(values[4 * four + 3])
    for value in values[len(values) // 4 * 4 :]:
        a += abs(value)
    return a + b + c + d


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
        are_in = shards.spare[start:stop]  # found first, in loops that are vectorised
        for row in range(len(are_in)):
            are_in[row] = 1
        for row in range(len(weights)):
            are_in[row] &= weights[row] > 0
        for row in range(len(draws)):
            are_in[row] &= mix(draws[row] + salt) >> np.uint64(32) < limit
        for row in range(stop - start):
            is_in = np.int64(are_in[row])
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
    """Halves the row's cells until one vector holds them, and then counts those of earlier columns."""
    cells, first, stop = binned.term_cells, binned.offsets[column], binned.term_starts[row + 1]
    low, high = binned.term_starts[row], stop
    while high - low > (_LANES if low + _LANES <= len(cells) else 0):
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if cells[middle] < first else (low, middle)
    if low < high:
        low += count_bits(lanes_below(load(cells, low), splat(first)) & (1 << high - low) - 1)
    cell = cells[np.uint64(min(low, len(cells) - 1))] if len(cells) else first
    if (low < stop) & (cell < binned.offsets[column + 1]):
        return np.int64(cell) - np.int64(first)
    return np.int64(binned.zero_bins[column])
