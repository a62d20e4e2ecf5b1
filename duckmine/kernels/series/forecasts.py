"""Forecasts as the mean of four: Theta and Holt's method, each on the values and on their logarithms.

Which of them has fitted a short series better says little about which will forecast it better. So they count alike,
unless one has done far worse for the length of the series.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from duckmine.kernels.series.analysis import analyse, floors
from duckmine.kernels.series.grid import Grid
from duckmine.kernels.series.noise import size_factors, step_sizes
from duckmine.kernels.series.periods import Candidates
from duckmine.kernels.series.seasons import Cycle, cycle_of, fit_season
from duckmine.kernels.series.smoothing import HOLT, THETA, Smoothed, smooth
from duckmine.kernels.series.spikes import without_spikes
from duckmine.kernels.series.windows import moving_average

# A member whose mean squared error is 1 + this / steps times the best one's gets half the weight.
_FAR_WORSE = 800
# The standard deviation of a trend's rise, as a share of it.
_DOUBT_IN_A_TREND = 0.35
# The share of a series' values that its variance rests on, since old errors fade.
_REMEMBERED = 0.6


class _Member(NamedTuple):
    """`bands` has the rows forecast, lower and upper for the future places. `errors` are by series."""

    bands: np.ndarray
    errors: np.ndarray


class _Future(NamedTuple):
    """For each of the future `places`, its series and how many steps `ahead` it is."""

    places: np.ndarray
    series: np.ndarray
    ahead: np.ndarray


def forecasts(values: np.ndarray, grid: Grid, periods: np.ndarray | Candidates, level: float) -> np.ndarray:
    """The rows forecast, lower and upper, with a column for each place. Only the future ones are filled."""
    found = analyse(values, grid, periods)
    history, future = without_spikes(found, grid), _future_of(grid)
    lowest, highest = grid.fold(np.fmin, history), grid.fold(np.fmax, history)
    members = _members(history, grid, found.cycles, future, level, are_logarithms=False)
    if (is_positive := lowest > 0).any():
        logarithms = np.log(history, where=grid.spread(is_positive), out=history.copy())
        for bands, errors in _members(logarithms, grid, found.cycles, future, level, are_logarithms=True):
            members.append(_Member(bands, np.where(is_positive, errors, np.inf)))
    weights = _weights(np.array([member.errors for member in members]), grid)
    combined = sum(member.bands * weight[future.series] for member, weight in zip(members, weights, strict=True))
    combined = np.where((lowest == highest)[future.series], lowest[future.series], combined)
    bands = np.full((3, len(values)), np.nan)
    bands[:, future.places] = np.maximum(combined, floors(values, grid)[future.places]) * found.units[future.places]
    return bands


def _future_of(grid: Grid) -> _Future:
    ahead = np.arange(grid.starts[-1]) - grid.spread(grid.starts[:-1] + grid.lengths - 1)
    places = np.flatnonzero(ahead > 0)
    return _Future(places, np.repeat(np.arange(len(grid)), grid.sizes - grid.lengths), ahead[places])


def _weights(errors: np.ndarray, grid: Grid) -> np.ndarray:
    how_far_worse = (errors + 1e-24) / (errors.min(axis=0) + 1e-24) / (1 + _FAR_WORSE / grid.lengths)
    weights = 1 / (1 + how_far_worse**4)
    return weights / weights.sum(axis=0)


def _members(
    values: np.ndarray, grid: Grid, cycles: list[Cycle], future: _Future, level: float, are_logarithms: bool
) -> list[_Member]:
    season = _seasons(values, grid, cycles)
    adjusted = values - season
    shortest = cycles[0] if cycles else cycle_of(grid, np.zeros(len(grid)))
    counts = grid.count(values == values)
    # Seasons were fitted to the very values that the errors come from, and busy phases may have larger errors.
    fitted_share = np.minimum(sum(cycle.periods for cycle in cycles) / grid.lengths, 0.5)
    quantiles = stdtrit(np.maximum(_REMEMBERED * counts - 2, 1), (1 + level) / 2) * np.sqrt(1 + fitted_share)
    factors = size_factors(step_sizes(adjusted, grid), grid, shortest.phases, shortest.firsts)
    widths = quantiles[future.series] * factors[future.places]
    ranges = grid.fold(np.fmax, adjusted) - grid.fold(np.fmin, adjusted)
    error_units = _recent_squares(adjusted, grid) if are_logarithms else 1.0
    members = []
    for model in (THETA, HOLT):
        smoothed = smooth(adjusted, grid, shortest, model)
        middles = smoothed.means[future.places] + season[future.places]
        margins = widths * np.sqrt(_variances(smoothed, future, counts, ranges))
        if are_logarithms:
            bands = _from_logarithms(middles, margins, smoothed.rises[future.places])
        else:
            bands = np.array([middles, middles - margins, middles + margins])
        members.append(_Member(bands, np.where(counts > 3, smoothed.errors * error_units, 1.0)))
    return members


def _seasons(values: np.ndarray, grid: Grid, cycles: list[Cycle]) -> np.ndarray:
    """The sum of the seasons. A second round mends the trend that missing values have made uneven."""
    seasons = np.zeros((len(cycles), len(values)))
    for _ in range(2):
        for season, cycle in zip(seasons, cycles, strict=True):
            rest = values - seasons.sum(axis=0)
            season[:] = fit_season(rest + season - moving_average(rest, grid, cycle.periods), grid, cycle)[0]
    return seasons.sum(axis=0)


def _recent_squares(logarithms: np.ndarray, grid: Grid) -> np.ndarray:
    """What turns a squared error of the logarithms into one of the values."""
    is_recent = np.arange(len(logarithms)) >= grid.spread(grid.starts[:-1] + grid.lengths // 2)
    return grid.mean(np.where(is_recent, np.exp(2 * np.minimum(logarithms, 10)), np.nan))


def _variances(smoothed: Smoothed, future: _Future, counts: np.ndarray, ranges: np.ndarray) -> np.ndarray:
    """The model's own takes the model for true. But its slope rests on few values, and trends break."""
    own = smoothed.variances[future.places]
    from_the_slope = own * future.ahead / counts[future.series]
    from_a_break = (_DOUBT_IN_A_TREND * smoothed.rises[future.places]) ** 2
    # A line fits two or three values all too well.
    from_few_values = (2 * ranges**2 / counts**4.0)[future.series] * future.ahead
    return own + from_the_slope + from_a_break + from_few_values


def _from_logarithms(middles: np.ndarray, margins: np.ndarray, rises: np.ndarray) -> np.ndarray:
    """Compound growth is seldom kept up, and runs away. So it goes on in a straight line, as do wide margins."""
    growth = np.maximum(rises, 0)
    values = np.exp(np.minimum(middles - growth, 50)) * (1 + growth)
    upward = np.exp(np.minimum(margins, 1)) * np.maximum(margins, 1)
    return np.array([values, values * np.exp(-margins), values * upward])
