"""Keeps a storm or a promotion from bending a forecast."""

import numpy as np

from duckmine.kernels.time_series.analysis import Analysis
from duckmine.kernels.time_series.grid import Grid

_DEVIATIONS = 3.5
_MOST_SPIKES = 0.05
_LONG_AND_CALM = 20
_WIDE, _SKEWED, _LENGTHS_OF_A_TAIL = 1.9, 1.3, 3.5


def without_spikes(found: Analysis, grid: Grid) -> np.ndarray:
    """The values, with the odd ones that last a step or two pulled in.

    An odd last value may be a new level, so it is a spike only if most earlier odd values were, or if it is
    far out in a long series that never moved so. Where spikes are
    common, or most values are 0, they are the series itself.
    """
    is_known = found.values == found.values
    known = np.flatnonzero(is_known)
    starts = np.searchsorted(known, grid.starts)
    errors, limits = (found.values - found.expected)[known], _DEVIATIONS * found.deviations[known]
    sizes = np.abs(errors)
    odd = np.flatnonzero(sizes > limits)
    series = np.searchsorted(starts, odd, "right") - 1
    first, last = starts[series], starts[series + 1] - 1

    def is_calm(direction: int) -> np.ndarray:
        beside = [sizes[np.clip(odd + direction * steps, first, last)] for steps in (1, 2)]
        return np.minimum(*beside) < sizes[odd] / 2

    is_spike = ((odd == first) | is_calm(-1)) & is_calm(1)
    spike_counts = np.bincount(series, is_spike, len(grid))
    were_most_spikes = spike_counts > np.bincount(series, odd < last, len(grid)) / 2
    was_no_step = (spike_counts == np.bincount(series, odd < last, len(grid))) & (np.diff(starts) >= _LONG_AND_CALM)
    is_wild = was_no_step[series] & (sizes[odd] > 2 * limits[odd])
    is_spike |= (odd == last) & is_calm(-1) & (were_most_spikes[series] | is_wild)
    is_spike &= ~_are_in_a_long_tail(found, grid, known[odd], series)
    are_rare = spike_counts <= np.maximum(_MOST_SPIKES * np.diff(starts), 2)
    is_spike &= (are_rare & (grid.count(found.values == 0) < np.diff(starts) / 2))[series]
    spikes, history = odd[is_spike], found.values.copy()
    history[known[spikes]] = found.expected[known[spikes]] + np.sign(errors[spikes]) * limits[spikes] / 2
    return np.maximum(history, grid.spread(grid.fold(np.fmin, found.values)))


def _are_in_a_long_tail(found: Analysis, grid: Grid, places: np.ndarray, series: np.ndarray) -> np.ndarray:
    """Where ordinary values reach further up than down, as amounts do, high ones are judged by their logarithms."""
    if not len(places):
        return np.zeros(0, bool)
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = np.where(found.expected > 0, found.values / found.expected, np.nan)
    ratios[grid.spread(grid.count(ratios > _WIDE) < 0.09 * grid.count(ratios == ratios))] = np.nan
    low, high = (grid.quantile(ratios, share)[series] for share in (0.1, 0.9))
    is_skewed = (low >= 0) & (high > _WIDE) & (high - 1 > _SKEWED * (1 - low))
    return is_skewed & (ratios[places] > 1) & (ratios[places] < high.clip(1, 1e6) ** _LENGTHS_OF_A_TAIL)
