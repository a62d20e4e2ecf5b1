"""Finds a node's best cut in its histogram. The gain is that of Chen and Guestrin (2016), in the packed units."""

from typing import Any, NamedTuple

import numpy as np

from duckmine.kernels.boosting.state import Shards, gradient_of, hessian_of
from duckmine.kernels.compile.decorators import borrowing_inline, borrowing_kernel
from duckmine.kernels.space.row_order import mix

# A category's bins are put in order of their Newton step, drawn to the node's as if by this many leaves' least hessian.
_SMOOTHING = 1.0


class CutBounds(NamedTuple):
    """What holds for every cut of one node: its `sums`, and `l2` and the least hessian of a child in their units.

    The random `bits` draw a number's cut within the `slack`.
    """

    sums: int
    l2: float
    least: float
    slack: float
    bits: np.uint64


@borrowing_inline
def _worth(sums: int, l2: float) -> float:
    return gradient_of(sums) ** 2 / (hessian_of(sums) + l2)


@borrowing_inline
def _best_place(prefixes: np.ndarray, added: int, bounds: CutBounds, gains: np.ndarray) -> tuple[int, float]:
    """The first best left side among `prefixes + added`, and the worth of both sides; 0 if none is allowed."""
    for place in range(len(prefixes)):
        left = prefixes[place] + added
        right = bounds.sums - left
        is_allowed = min(hessian_of(left), hessian_of(right)) >= bounds.least
        gains[place] = _worth(left, bounds.l2) + _worth(right, bounds.l2) if is_allowed else 0.0
    # Numbers from 0 up are in the order of their bits, and only a search for the greatest integer is vectorised.
    highest: Any = 0
    for place in range(len(prefixes)):
        highest = max(highest, np.float64(gains[place]).view(np.int64) & ~255 | 255 - place)
    place = 255 - (highest & 255)
    return place, gains[place] if highest else 0.0


@borrowing_inline
def _drawn_place(worths: np.ndarray, least: float, bits: np.uint64) -> int:
    """Draws one of the places that are worth at least so much: that with the highest hash.

    The best cut of a smooth effect stays in one place, tree after tree, and makes a stair of it. Drawn cuts make a
    slope, as in extremely randomised trees (Geurts and others 2006), while a true step still has only one good cut.
    """
    factor, shift = np.int64(bits >> np.uint64(44)) | 1, np.int64(bits & np.uint64(0xFFFFF))
    highest: Any = 0
    for place in range(len(worths)):
        hashed = (np.int64(np.int32(place)) * factor + shift) & 0xFFFFF
        highest = max(highest, hashed << 8 | place if worths[place] >= least else 0)
    return highest & 255


@borrowing_kernel
def order_bins(cells: np.ndarray, bounds: CutBounds, bins: np.ndarray, steps: np.ndarray) -> int:
    """Put a category's bins that have rows into `bins`, by their steps (Fisher 1958), and count them."""
    prior = _SMOOTHING * bounds.least + bounds.l2
    own_step, count = gradient_of(bounds.sums) / hessian_of(bounds.sums), 0
    for each in range(len(cells)):
        if cells[each]:
            step, place = (gradient_of(cells[each]) + prior * own_step) / (hessian_of(cells[each]) + prior), count
            while place and steps[place - 1] > step:
                bins[place], steps[place] = bins[place - 1], steps[place - 1]
                place -= 1
            bins[place], steps[place] = each, step
            count += 1
    return count


@borrowing_kernel
def improve_cut(
    cut: Any, column: int, is_category: bool, cells: np.ndarray, bounds: CutBounds, shards: Shards, shard: int
) -> float:
    """Replace `cut` by that of this column, whose histogram is `cells`, if it gains more. Gives the most it could."""
    bins, prefixes, gains = shards.bins[shard], shards.prefixes[shard], shards.gains[shard]
    running = missing = 0
    if is_category:
        count = order_bins(cells, bounds, bins, gains) - 1
        for place in range(count):
            running += cells[bins[place]]
            prefixes[place] = running
    else:
        count, missing, prefixes[0] = len(cells) - 1, cells[0], 0
        for place in range(1, count):
            running += cells[place]
            prefixes[place] = running
    unsplit, most = _worth(bounds.sums, bounds.l2) * (1 + 1e-9), 0.0
    is_drawn = bounds.slack > 0 and not is_category
    for is_missing_right in range(2 if missing else 1):
        added = 0 if is_missing_right else missing
        first, worth = _best_place(prefixes[:count], added, bounds, gains)
        gain = worth - unsplit
        most = max(most, gain)
        if is_drawn and gain > cut.gain:
            first = _drawn_place(gains[:count], worth - bounds.slack * gain, mix(bounds.bits - np.uint64(column + 1)))
            gain = gains[first] - unsplit
        if gain > cut.gain:
            last = first
            while first and not is_drawn and last + 1 < count and prefixes[last + 1] == prefixes[first]:
                last += 1  # over empty bins, so that the cut lies in the middle of the gap
            cut.gain, cut.left_sums, cut.column = gain, prefixes[first] + added, column
            cut.last_left = (first + last + 1) // 2
            is_right_heavier = 2 * hessian_of(cut.left_sums) < hessian_of(bounds.sums)
            cut.is_missing_right = is_missing_right == 1 if missing else is_right_heavier
    return most


@borrowing_kernel
def mark_sides(
    cut: Any, is_category: bool, cells: np.ndarray, bounds: CutBounds, shards: Shards, sides: np.ndarray
) -> None:
    """Which bins go right. A category's bins that have no rows here go the heavier way."""
    for each in range(len(cells)):
        sides[each] = cut.is_missing_right if is_category or each == 0 else each > cut.last_left
    if is_category:
        for place in range(order_bins(cells, bounds, shards.bins[0], shards.gains[0])):
            sides[shards.bins[0, place]] = place > cut.last_left
