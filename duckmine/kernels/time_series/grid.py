"""Many series side by side in one array, with a place for every step and NaN where a value is missing."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_kernel


@dataclass
class SeriesRuns:
    """Series s has the places `starts[s] : starts[s + 1]`, and at least one. Summaries leave NaN out."""

    starts: np.ndarray

    def __len__(self) -> int:
        return len(self.starts) - 1

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.diff(self.starts)

    def spread(self, by_series: np.ndarray) -> np.ndarray:
        """Each series' value, at all of its places. `np.repeat` holds the GIL, so a kernel copies those of 8 bytes."""
        by_series = np.array(by_series)
        if by_series.shape != self.sizes.shape or by_series.dtype not in (np.float64, np.int64):
            return np.repeat(by_series, self.sizes)
        spread = np.empty(self.starts[-1] - self.starts[0], by_series.dtype)
        _fill_runs(by_series.view(np.int64), self.sizes.astype(np.int64, copy=False), spread.view(np.int64))
        return spread

    def steps(self) -> np.ndarray:
        """Each place's number within its series."""
        return np.arange(self.starts[-1]) - self.spread(self.starts[:-1])

    def fold(self, operation: np.ufunc, values: np.ndarray) -> np.ndarray:
        return operation.reduceat(values, self.starts[:-1])

    def count(self, flags: np.ndarray) -> np.ndarray:
        return np.add.reduceat(flags, self.starts[:-1], dtype=np.int64)

    def mean(self, values: np.ndarray) -> np.ndarray:
        """It is 0 for a series with no values."""
        means = np.empty(len(self))
        _fill_means(values.astype(np.float64, copy=False), self.starts, means)
        return means

    def quantile(self, values: np.ndarray, share: float) -> np.ndarray:
        """One of the values themselves, the lower if there is a choice. It is 0 for a series with none."""
        quantiles = np.empty(len(self))
        _fill_quantiles(values.astype(np.float64), self.starts, share, quantiles)
        return quantiles


@dataclass
class Grid(SeriesRuns):
    """Each series has `lengths` steps of history, and the rest of its places lie in the future.

    `origins` say how many steps after 1 March 2000 each begins, which ties months and years to the calendar.
    """

    lengths: np.ndarray
    origins: np.ndarray

    def only(self, is_kept: np.ndarray) -> tuple[Grid, np.ndarray]:
        """The grid of those series, and which places are theirs."""
        return Grid(runs_of(self.sizes[is_kept]).starts, self.lengths[is_kept], self.origins[is_kept]), self.spread(
            is_kept
        )


def zero_for_nan(values: np.ndarray) -> np.ndarray:
    """Several times quicker than `np.nan_to_num`, which looks for infinities too."""
    return np.where(values == values, values, 0.0)


def runs_of(sizes: np.ndarray) -> SeriesRuns:
    return SeriesRuns(np.append(0, np.cumsum(sizes)))


@borrowing_kernel
def _fill_runs(by_series: np.ndarray, sizes: np.ndarray, spread: np.ndarray) -> None:
    start = 0
    for series, size in enumerate(sizes):
        spread[start : start + size] = by_series[series]
        start += size


@borrowing_kernel
def _fill_means(values: np.ndarray, starts: np.ndarray, means: np.ndarray) -> None:
    for series in range(len(means)):
        total, count = 0.0, 0
        for value in values[starts[series] : starts[series + 1]]:
            total += value if value == value else 0.0
            count += value == value
        means[series] = total / max(count, 1)


@borrowing_kernel
def _fill_quantiles(values: np.ndarray, starts: np.ndarray, share: float, quantiles: np.ndarray) -> None:
    """Hoare's selection, in place."""
    for series in range(len(quantiles)):
        low = stop = starts[series]
        for value in values[low : starts[series + 1]]:
            values[stop] = value
            stop += value == value
        high = stop - 1
        wanted = low + int(share * (high - low))
        while low < high:
            pivot, left, right = values[wanted], low, high
            while left <= right:
                while values[left] < pivot:
                    left += 1
                while values[right] > pivot:
                    right -= 1
                if left <= right:
                    values[left], values[right] = values[right], values[left]
                    left += 1
                    right -= 1
            low = left if right < wanted else low
            high = right if left > wanted else high
        quantiles[series] = values[wanted] if stop > starts[series] else 0.0
