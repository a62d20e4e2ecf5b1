"""Means and medians over a window that moves along a series."""

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline, borrowing_kernel
from duckmine.kernels.time_series.grid import Grid


def moving_average(values: np.ndarray, grid: Grid, widths: np.ndarray) -> np.ndarray:
    """The centred mean over each series' width, continued in a straight line at the ends. A width of 0 gives NaN."""
    averages = np.full(len(values), np.nan)
    sums = np.empty((grid.lengths.max() + 2, 2))
    _fill_moving_averages(values, grid.starts, grid.lengths, widths.astype(np.float64), sums, averages)
    return averages


@borrowing_kernel
def _fill_moving_averages(
    values: np.ndarray,
    starts: np.ndarray,
    lengths: np.ndarray,
    widths: np.ndarray,
    sums: np.ndarray,
    averages: np.ndarray,
) -> None:
    for series in range(len(lengths)):
        start, length = starts[series], lengths[series]
        if widths[series] > 0:
            own = averages[start : start + length]
            half = fill_window_means(values[start : start + length], widths[series], sums, own)
            first, last = half, length - 1 - half
            run = min(2 * half, last - first)
            for edge, outward in ((first, -1), (last, 1)):
                slope = (own[edge] - own[edge - outward * run]) / run if run > 0 else 0.0
                for step in range(1, half + 1):
                    own[edge + outward * step] = own[edge] + (slope * step if slope == slope else 0.0)


@borrowing_kernel
def fill_window_means(values: np.ndarray, width: float, sums: np.ndarray, means: np.ndarray) -> int:
    """Says how many steps the window reaches to each side. Near the ends it is cut short.

    The outermost steps count in part, so that a window of even width is centred too.
    """
    length = len(values)
    total = count = 0.0
    for step in range(length + 1):
        sums[step, 0], sums[step, 1] = total, count
        if step < length and values[step] == values[step]:
            total += values[step]
            count += 1
    half = min(int(np.ceil((width - 1) / 2)), (length - 1) // 2)
    outer = min((width + 1) / 2 - half, 1.0)
    for step in range(length):
        total = outer * _sum_around(sums, 0, step, half, length)
        count = outer * _sum_around(sums, 1, step, half, length)
        if outer < 1:
            total += (1 - outer) * _sum_around(sums, 0, step, half - 1, length)
            count += (1 - outer) * _sum_around(sums, 1, step, half - 1, length)
        means[step] = total / count if count > 0 else np.nan
    return half


@borrowing_inline
def _sum_around(sums: np.ndarray, column: int, step: int, half: int, length: int) -> float:
    return sums[np.uint64(min(step + half + 1, length)), column] - sums[np.uint64(max(step - half, 0)), column]


def neighbor_medians(
    values: np.ndarray, chains: tuple[np.ndarray, np.ndarray], reaches: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each place, the two middle values among its neighbours, itself left out. With none, they are NaN.

    `chains` are the starts of runs, and the places in them. A place's neighbours are the values in its run that lie
    up to that run's `reaches` before and after it. At the ends the window keeps its size.
    """
    lows, highs = np.full((2, len(values)), np.nan)
    _fill_medians(values, *chains, reaches, np.empty(2 * reaches.max(initial=0) + 3), lows, highs)
    return lows, highs


@borrowing_kernel
def _fill_medians(
    values: np.ndarray,
    starts: np.ndarray,
    places: np.ndarray,
    reaches: np.ndarray,
    window: np.ndarray,
    lows: np.ndarray,
    highs: np.ndarray,
) -> None:
    """The window is kept sorted. A value that enters takes the slot of the one that leaves, and slides into order."""
    for run in range(len(reaches)):
        chain, reach = places[starts[run] : starts[run + 1]], reaches[run]
        size = min(2 * reach + 1, len(chain))
        for index in range(size):
            _slide(window, index + 1, index, values[chain[index]])
        for index, place in enumerate(chain):
            if reach < index < len(chain) - reach:
                leaving, slot = values[chain[index - reach - 1]], 0
                for other in range(size):
                    slot += window[other] < leaving
                _slide(window, size, slot, values[chain[index + reach]])
            if size > 1:
                own, low, high = values[place], (size - 2) // 2, (size - 1) // 2
                lows[place] = window[low + (own <= window[low])]
                highs[place] = window[high + (own <= window[high])]


@borrowing_inline
def _slide(window: np.ndarray, size: int, slot: int, value: float) -> None:
    while slot > 0 and window[np.uint64(slot - 1)] > value:
        window[np.uint64(slot)] = window[np.uint64(slot - 1)]
        slot -= 1
    while slot + 1 < size and window[np.uint64(slot + 1)] < value:
        window[np.uint64(slot)] = window[np.uint64(slot + 1)]
        slot += 1
    window[np.uint64(slot)] = value


def chains_of(values: np.ndarray, labels: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The places that have a value, in a run for each of the `count` labels. The label -1 is in none."""
    starts, places = np.zeros(count + 2, np.int64), np.empty(len(values), np.int64)
    _fill_chains(values, labels, starts, places)
    return starts[:-1], places


@borrowing_kernel
def _fill_chains(values: np.ndarray, labels: np.ndarray, starts: np.ndarray, places: np.ndarray) -> None:
    for place, label in enumerate(labels):
        starts[label + 2] += label >= 0 and values[place] == values[place]
    for label in range(2, len(starts)):
        starts[label] += starts[label - 1]
    for place, label in enumerate(labels):
        if label >= 0 and values[place] == values[place]:
            places[starts[label + 1]] = place
            starts[label + 1] += 1


@borrowing_kernel
def fill_missing(values: np.ndarray, starts: np.ndarray, usual: np.ndarray) -> None:
    """Of the known values before and after it, a missing one takes that which is nearer to its series' `usual` one.

    So a price holds over a day with no sales, and a promotion does not spread beyond its days.
    """
    for series in range(len(usual)):
        first, stop = starts[series], starts[series + 1]
        before = usual[series]
        while first < stop:
            end = first
            while end < stop and values[end] != values[end]:
                end += 1
            after = values[end] if end < stop else usual[series]
            chosen = before if abs(before - usual[series]) <= abs(after - usual[series]) else after
            for place in range(first, end):
                values[place] = chosen
            before = after
            first = end + 1
