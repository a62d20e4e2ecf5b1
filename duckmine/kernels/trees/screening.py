"""Bounds a number's gain from a histogram of its ranks, so that a node sorts only where the best cut can be.

A cut's gain is convex in the weight and the sum on its left. Inside a bucket those stay in a parallelogram, whose
corners are the bucket's two ends, its highest rows first, and its lowest first. No cut there beats all four.
"""

from typing import Any, NamedTuple

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline
from duckmine.kernels.compile.vectors import least, load, maximum, minimum, shift_in, splat, store, where_below
from duckmine.kernels.trees.runs import MISSING
from duckmine.kernels.trees.splits import LEAST_BALANCE, NodeRows

FEWEST_SCREENED = 24  # No fewer than a vector holds.
MOST_BUCKETS = 1024
# A bound this close to a gain may differ from it by rounding alone.
NEARLY = 1 - 1e-6

WINDOW = np.dtype([("ceiling", np.float64), ("low", np.int64), ("high", np.int64)])


class Histogram(NamedTuple):
    """`sums` has a row for the weight and one for each output, where column b is the sum of the buckets before b."""

    sums: np.ndarray
    ceilings: np.ndarray


@borrowing_inline
def screen(
    ranks: np.ndarray,
    size: int,
    rows: NodeRows,
    light: float,
    floor: float,
    histogram: Histogram,
    window: Any,
    skipped: np.ndarray,
) -> float:
    """Narrow the `window` to the ranks where a cut may reach the `floor`, a gain that some cut has, and raise that.

    `skipped` gets the sums before the window. A side that weighs more than `light` has enough rows.
    """
    lows = highs = load(ranks, 0)
    for first in range(16, size, 16):
        following = load(ranks, min(first, size - 16))
        lows, highs = minimum(lows, following), maximum(highs, following)
    lowest, highest = least(lows), -least(splat(np.int32(0)) - highs)
    if highest == MISSING:
        return floor
    # The lowest value, which is often the commonest, has a bucket to itself.
    buckets = min(size // 64 * 8 + 16, MOST_BUCKETS)
    scale = min(((buckets - 1) << 32) // max(highest - lowest, 1), 1 << 32)
    _sum_buckets(ranks[:size], rows, histogram.sums, lowest, scale, buckets)
    reached, window.ceiling = _bound_buckets(histogram, rows, light, buckets, 1.0 * (scale < 1 << 32))
    floor, first, last = max(floor, reached), 0, buckets - 1
    if window.ceiling >= floor * NEARLY:
        while histogram.ceilings[first] < floor * NEARLY and first < last:
            first += 1
        while histogram.ceilings[last] < floor * NEARLY and first < last:
            last -= 1
        window.low, window.high = lowest + 1 - (((1 - first) << 32) // scale), lowest - ((-last << 32) // scale)
        for lane in range(len(skipped)):
            skipped[lane] = histogram.sums[lane, first]
    return floor


@borrowing_inline
def _sum_buckets(ranks: np.ndarray, rows: NodeRows, sums: np.ndarray, lowest: int, scale: int, buckets: int) -> None:
    for lane in range(len(sums)):
        for first in range(0, buckets + 1, 8):
            store(sums, lane * sums.shape[1] + first, splat(0.0))
    offset = (2 << 32) - (lowest + 1) * scale
    for position in range(len(ranks)):
        column = np.uint64(ranks[position] * scale + offset >> 32)
        sums[0, column] += rows.own[position].weight
        sums[np.uint64(1) + rows.output[position], column] += rows.own[position].amount
    for lane in range(len(sums)):
        total = 0.0
        for bucket in range(buckets + 1):
            sums[lane, bucket] = total = total + sums[lane, bucket]


@borrowing_inline
def _bound_buckets(
    histogram: Histogram, rows: NodeRows, light: float, buckets: int, mixed: float
) -> tuple[float, float]:
    """The best gain between buckets, and the highest of their ceilings. `mixed` is 0 if each has a single value."""
    sums, zero = histogram.sums, splat(0.0)
    weight, floors, ceilings = sums[0, buckets], zero, zero
    for first in range(0, buckets, 8):
        before, after, gain, ceiling = load(sums, first), load(sums, first + 1), zero, zero
        has_cuts = shift_in(splat(mixed * (first > 0)), splat(mixed))
        for output in range(len(rows.total)):
            place, mean = (1 + output) * sums.shape[1] + first, rows.total[output] / weight
            opening, closing = load(sums, place), load(sums, place + 1)
            # The weight of the bucket's highest rows, if all its others were the lowest.
            top = (closing - opening - (after - before) * splat(rows.span[0])) / splat(rows.span[1] - rows.span[0])
            rise = top * splat(rows.span[1])
            inside = maximum(
                _gains(before + top, opening + rise, mean, weight), _gains(after - top, closing - rise, mean, weight)
            )
            at_end = _gains(after, closing, mean, weight)
            gain += at_end
            ceiling += maximum(maximum(_gains(before, opening, mean, weight), at_end), inside * has_cuts)
        store(histogram.ceilings, first, ceiling)
        floors = maximum(floors, where_below(splat(light), minimum(after, splat(weight) - after), gain, zero))
        ceilings = maximum(ceilings, ceiling)
    return -least(zero - floors), -least(zero - ceilings)


@borrowing_inline
def _gains(left_weight: Any, left: Any, mean: float, weight: float) -> Any:
    """One output's part in the gains of a vector of cuts."""
    excess, balance = left - left_weight * splat(mean), left_weight * (splat(weight) - left_weight)
    return excess * excess * splat(weight) / maximum(balance, splat(LEAST_BALANCE * weight * weight))
