"""What each value should have been, by a trend and seasons that odd values cannot bend.

As in STL (Cleveland and others, 1990), the trend and each season are fitted in turn to what the others leave, and
seasons may change slowly. All are running medians here, so they follow a change of level without smearing it.
"""

from typing import NamedTuple

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_kernel
from duckmine.kernels.time_series.grid import Grid, zero_for_nan
from duckmine.kernels.time_series.seasons import Cycle
from duckmine.kernels.time_series.windows import chains_of, moving_average, neighbor_medians
from duckmine.runtime.job import checkpoint

_LEAST_REACH, _MOST_REACH = 10, 168
_CYCLES = 7  # to each side, for a season
_ROUNDS = 2


class SeasonalFit(NamedTuple):
    """`held_out` is what each value's neighbours alone would give. Errors from it show the true size of the noise."""

    fitted: np.ndarray
    held_out: np.ndarray


def tamed(values: np.ndarray, grid: Grid) -> np.ndarray:
    """The values, with the rare ones that lie far beyond all others pulled in. It needs no period."""
    center = _running_median(values, grid, np.full(len(grid), _LEAST_REACH)).held_out
    deviations = zero_for_nan(values - center)
    limit = 2 * grid.spread(grid.quantile(np.abs(values - center), 0.96))
    return values - deviations + np.where(limit > 0, np.clip(deviations, -limit, limit), deviations)


def trend_reaches(grid: Grid, cycles: list[Cycle]) -> np.ndarray:
    """The steps to each side that make the trend: the shortest period, within limits."""
    shortest = cycles[0].periods if cycles else np.zeros(len(grid))
    return np.clip(shortest, _LEAST_REACH, _MOST_REACH).astype(np.int64)


def expect(values: np.ndarray, tame: np.ndarray, grid: Grid, cycles: list[Cycle]) -> tuple[SeasonalFit, np.ndarray]:
    """The trend and seasons together, and the trend alone. `tame` are the values as `tamed` gives them."""
    reaches = trend_reaches(grid, cycles)
    if not cycles:
        trend = _trend(values, grid, reaches)
        return trend, trend.held_out
    average = moving_average(tame, grid, np.maximum(cycles[0].periods, 1))
    trend = SeasonalFit(average, average)
    seasons = [SeasonalFit(*np.zeros((2, len(values)))) for _ in cycles]
    for _ in range(_ROUNDS):
        for index, cycle in enumerate(cycles):
            others = sum(season.fitted for other, season in enumerate(seasons) if other != index)
            seasons[index] = _season(values - trend.fitted - others, trend.fitted, grid, cycle)
        trend = _trend(values - sum(season.fitted for season in seasons), grid, reaches)
    return SeasonalFit(*np.sum([trend, *seasons], axis=0)), trend.held_out


def _known(values: np.ndarray, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """A chain of the places that have a value, for each series."""
    places = np.flatnonzero(values == values)
    return np.searchsorted(places, grid.starts), places


def _running_median(values: np.ndarray, grid: Grid, reaches: np.ndarray) -> SeasonalFit:
    checkpoint()
    lows, highs = neighbor_medians(values, _known(values, grid), reaches)
    return SeasonalFit(np.fmin(np.fmax(values, lows), highs), (lows + highs) / 2)


def _trend(values: np.ndarray, grid: Grid, reaches: np.ndarray) -> SeasonalFit:
    """A median lags behind a slope at the ends of a series, so it runs over what the local slope leaves."""
    ramp = _ramp(values, grid, reaches)
    fitted, held_out = _running_median(values - ramp, grid, reaches)
    return SeasonalFit(ramp + fitted, ramp + held_out)


def _ramp(values: np.ndarray, grid: Grid, reaches: np.ndarray) -> np.ndarray:
    """The running sum of the local slope, which is a median of the slopes between values some way apart."""
    slopes, ramp = np.full(len(values), np.nan), np.zeros(len(values))
    _fill_slopes(values, *_known(values, grid), reaches, slopes)
    _fill_ramp(_running_median(slopes, grid, 2 * reaches).fitted, grid.starts, ramp)
    return ramp


@borrowing_kernel
def _fill_slopes(
    values: np.ndarray, starts: np.ndarray, places: np.ndarray, reaches: np.ndarray, slopes: np.ndarray
) -> None:
    for series, reach in enumerate(reaches):
        known = places[starts[series] : starts[series + 1]]
        lag = max(min(len(known) // 4, reach), 1)
        for index in range(len(known) - lag):
            left, right = known[index], known[index + lag]
            slopes[known[index + lag // 2]] = (values[right] - values[left]) / (right - left)


@borrowing_kernel
def _fill_ramp(slopes: np.ndarray, starts: np.ndarray, ramp: np.ndarray) -> None:
    """A place with no slope takes the last one, or at the start the first."""
    for series in range(len(starts) - 1):
        slope = 0.0
        for place in range(starts[series], starts[series + 1]):
            if slopes[place] == slopes[place]:
                slope = slopes[place]
                break
        for place in range(starts[series] + 1, starts[series + 1]):
            slope = slopes[place] if slopes[place] == slopes[place] else slope
            ramp[place] = ramp[place - 1] + slope


def _season(detrended: np.ndarray, trend: np.ndarray, grid: Grid, cycle: Cycle) -> SeasonalFit:
    """Each series takes what foretells its values best: a season that adds, one that multiplies the trend, or none."""
    checkpoint()
    chains = chains_of(detrended, cycle.phases, cycle.firsts[-1])
    reaches = np.full(cycle.firsts[-1], _CYCLES)
    has_one_other = np.append(np.diff(chains[0]) == 2, False)[cycle.phases]
    is_positive = grid.spread(grid.fold(np.fmin, trend) > 1e-3 * grid.fold(np.fmax, trend).clip(0))
    best, least_error = SeasonalFit(*np.zeros((2, len(trend)))), grid.mean(np.abs(detrended))
    for unit in (1.0, np.where(is_positive, trend, 1.0)):
        shares = detrended / unit
        lows, highs = (zero_for_nan(each) for each in neighbor_medians(shares, chains, reaches))
        # With few cycles, the middle of the others may lie halfway to an odd value.
        leeway = 2 * np.minimum(np.abs(shares - lows), np.abs(shares - highs))
        held_out = np.clip((lows + highs) / 2, shares - leeway, shares + leeway) * unit
        # Of two values that disagree, the one that is further from the trend is the odd one.
        lows[has_one_other & (lows > 0)] = 0
        highs[has_one_other & (highs < 0)] = 0
        error = grid.mean(np.abs(detrended - held_out))
        is_better = grid.spread(error < least_error * (1 - 1e-9))
        fit = np.clip(shares, lows, highs) * unit, held_out
        best = SeasonalFit(*(np.where(is_better, new, old) for new, old in zip(fit, best, strict=True)))
        least_error = np.minimum(error, least_error)
    return best
