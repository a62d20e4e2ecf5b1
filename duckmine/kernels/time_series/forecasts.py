"""Forecasts as the mean of four: Theta and Holt's method, each on the values and on their logarithms.

Which of them has fitted a short series better says little about which will forecast it better. So they count alike,
unless one has done far worse for the length of the series.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from duckmine.kernels.time_series.analysis import analyse, floors, units_of
from duckmine.kernels.time_series.breaks import Calendar, without_breaks
from duckmine.kernels.time_series.grid import Grid
from duckmine.kernels.time_series.noise import size_factors, step_sizes
from duckmine.kernels.time_series.periods import CandidatePeriods
from duckmine.kernels.time_series.seasons import Cycle, cycle_of, fit_seasons
from duckmine.kernels.time_series.smoothing import HOLT, THETA, Smoothed, smooth
from duckmine.kernels.time_series.spikes import without_spikes
from duckmine.kernels.time_series.windows import moving_average

# A member whose mean squared error is 1 + this / steps times the best one's gets half the weight.
_FAR_WORSE = 800
# The variance of a trend's rise is its square, times this over the number of values that it has held for.
_DOUBT_IN_A_TREND = 4
# The share of a series' values that its variance rests on, since old errors fade.
_REMEMBERED = 0.6
_RARE = 0.02
_STEPS_IN_A_LEVEL = 13
_STEPS_IN_ITS_OWN_ERROR = 4  # a forecast's own noise raises it too
_SMALL_SHORTFALL = 0.04


class _Member(NamedTuple):
    """`bands` has the rows forecast, lower and upper for the future places. `errors` are by series."""

    bands: np.ndarray
    errors: np.ndarray


class _Path(NamedTuple):
    """A model's forecast at the future places, with its margin and its trend's rise. `errors` are by series."""

    middles: np.ndarray
    margins: np.ndarray
    rises: np.ndarray
    errors: np.ndarray


class _Future(NamedTuple):
    """For each of the future `places`, its series and how many steps `ahead` it is."""

    places: np.ndarray
    series: np.ndarray
    ahead: np.ndarray


def forecasts(
    values: np.ndarray, grid: Grid, periods: np.ndarray | CandidatePeriods, level: float, calendar: Calendar
) -> np.ndarray:
    """The rows forecast, lower and upper, with a column for each future place."""
    units = units_of(values, grid)
    found = analyse(without_breaks(values / units, grid, calendar), grid, periods)
    history, future = without_spikes(found, grid), _future_of(grid)
    members = _members(history, grid, found.cycles, future, level)
    weights = _weights(np.array([member.errors for member in members]), grid)
    waves = np.broadcast_to(found.waves, len(values))[future.places]
    floor, combined = floors(values, grid)[future.places], np.zeros((3, len(future.places)))
    for (bands, _), weight in zip(members, weights, strict=True):
        bands += waves
        bands[2] += np.maximum(floor - bands[0], 0)  # a forecast that is raised to 0 keeps its upper margin
        combined += np.maximum(bands, floor) * weight[future.series]
    lowest, highest = grid.fold(np.fmin, history), grid.fold(np.fmax, history)
    combined = np.where((lowest == highest)[future.series], np.maximum(lowest[future.series] + waves, floor), combined)
    return combined * found.units[future.places] * units[future.places]


def _future_of(grid: Grid) -> _Future:
    ahead = np.arange(grid.starts[-1]) - grid.spread(grid.starts[:-1] + grid.lengths - 1)
    places = np.flatnonzero(ahead > 0)
    return _Future(places, np.repeat(np.arange(len(grid)), grid.sizes - grid.lengths), ahead[places])


def _weights(errors: np.ndarray, grid: Grid) -> np.ndarray:
    how_far_worse = (errors + 1e-24) / (errors.min(axis=0) + 1e-24) / (1 + _FAR_WORSE / grid.lengths)
    is_too_short_to_tell = (grid.lengths < 4) & (errors < np.inf)
    weights = np.where(is_too_short_to_tell, 1.0, 1 / (1 + how_far_worse**4))
    return weights / weights.sum(axis=0)


def _members(values: np.ndarray, grid: Grid, cycles: list[Cycle], future: _Future, level: float) -> list[_Member]:
    """Those on the values themselves have a season that multiplies, if that leaves a smoother series."""
    is_positive, logarithms = _logarithms(values, grid)
    terms, log_terms = (fit_seasons(each, grid, cycles).sum(axis=0) for each in (values, logarithms))
    factors = np.exp(log_terms)
    by_product, by_sum = step_sizes(values / factors, grid) * factors, step_sizes(values - terms, grid)
    multiplies = grid.spread(is_positive & (grid.mean(by_product) < grid.mean(by_sum)))
    factors, terms = np.where(multiplies, factors, 1.0), np.where(multiplies, 0.0, terms)
    members, error_units = [], _recent_mean(factors**2, grid)
    for path in _paths((values - terms) / factors, grid, cycles, future, level):
        bands = np.array([path.middles, path.middles - path.margins, path.middles + path.margins])
        members.append(_Member(bands * factors[future.places] + terms[future.places], path.errors * error_units))
    if is_positive.any():
        error_units = _recent_mean(values**2, grid)
        shortfalls = _shortfalls(logarithms - log_terms, grid)[future.series]
        for path in _paths(logarithms - log_terms, grid, cycles, future, level):
            bands = _from_logarithms(path.middles + log_terms[future.places], path.margins, path.rises)
            bands[0] = np.minimum(bands[0] * shortfalls, np.maximum(bands[2], bands[0]))
            members.append(_Member(bands, np.where(is_positive, path.errors * error_units, np.inf)))
    return members


def _logarithms(values: np.ndarray, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """The series that have them, and theirs. A rare 0, as on a holiday, counts as the least other value."""
    is_positive = (grid.count(values < 0) == 0) & (grid.count(values == 0) < _RARE * grid.count(values == values))
    least = grid.spread(grid.fold(np.fmin, np.where(values > 0, values, 1.0)))
    return is_positive, np.log(np.maximum(values, least)) * grid.spread(is_positive)


def _paths(adjusted: np.ndarray, grid: Grid, cycles: list[Cycle], future: _Future, level: float) -> Iterator[_Path]:
    """That of each model, for values with no seasons."""
    shortest = cycles[0] if cycles else cycle_of(grid, np.zeros(len(grid)))
    counts = grid.count(adjusted == adjusted)
    # Seasons were fitted to the very values that the errors come from.
    fitted_share = np.minimum(sum(cycle.periods for cycle in cycles) / grid.lengths, 0.7)
    quantiles = stdtrit(np.maximum(_REMEMBERED * counts - 2, 1), (1 + level) / 2) / np.sqrt(1 - fitted_share)
    by_phase = size_factors(step_sizes(adjusted, grid), grid, shortest.phases, shortest.firsts)[future.places]
    ranges = grid.fold(np.fmax, adjusted) - grid.fold(np.fmin, adjusted)
    for model in (THETA, HOLT):
        smoothed = smooth(adjusted, grid, shortest, model)
        margins = quantiles[future.series] * np.sqrt(_variances(smoothed, future, by_phase, counts, ranges))
        yield _Path(smoothed.means[future.places], margins, smoothed.rises[future.places], smoothed.errors)


def _shortfalls(logarithms: np.ndarray, grid: Grid) -> np.ndarray:
    """The factor by which each series' mean lies above what the mean of its logarithms gives (Duan, 1983).

    A small one is within the error of any forecast, and is phased out.
    """
    errors = (logarithms - moving_average(logarithms, grid, np.full(len(grid), _STEPS_IN_A_LEVEL))).clip(-30, 30)
    excess = (
        (np.log(grid.mean(np.exp(errors))) - grid.mean(errors)).clip(0) * _STEPS_IN_A_LEVEL / (_STEPS_IN_A_LEVEL - 1)
    )
    # Only noise counts, which is undone at the next step. A level that wanders has left the past's errors behind.
    changes = np.diff(errors, prepend=np.nan)
    changes[grid.starts[:-1]] = np.nan
    noise = -grid.mean(changes * np.roll(changes, 1)) / (grid.mean(errors**2) + 1e-300)
    excess *= np.clip(1.5 * noise - 0.2, 0, 1)
    excess *= (1 - _STEPS_IN_ITS_OWN_ERROR / grid.lengths).clip(0)
    return np.exp(excess * np.clip(excess / _SMALL_SHORTFALL - 1, 0, 1))


def _recent_mean(values: np.ndarray, grid: Grid) -> np.ndarray:
    """Over the later half of each series."""
    steps = np.arange(len(values)) - grid.spread(grid.starts[:-1] + grid.lengths)
    return grid.mean(np.where((steps < 0) & (steps >= -grid.spread(grid.lengths // 2 + 1)), values, np.nan))


def _variances(
    smoothed: Smoothed, future: _Future, by_phase: np.ndarray, counts: np.ndarray, ranges: np.ndarray
) -> np.ndarray:
    """The model's own takes the model for true. But its slope rests on few values, and trends break."""
    own = smoothed.variances[future.places]
    from_the_phase = (by_phase**2 - 1) * smoothed.errors[future.series]
    from_the_slope = 2 * own * future.ahead / counts[future.series]
    from_a_break = _DOUBT_IN_A_TREND * smoothed.rises[future.places] ** 2 / counts[future.series]
    # A line fits two or three values all too well.
    from_few_values = (2 * ranges**2 / counts**4.0)[future.series] * future.ahead
    return np.maximum(own + from_the_phase, 0) + from_the_slope + from_a_break + from_few_values


def _from_logarithms(middles: np.ndarray, margins: np.ndarray, rises: np.ndarray) -> np.ndarray:
    """Compound growth is seldom kept up, and runs away. So it goes on in a straight line, as do wide margins."""
    growth = np.maximum(rises, 0)
    values = np.exp(np.minimum(middles - growth, 50)) * (1 + growth)
    upward = np.exp(np.minimum(margins, 1)) * np.maximum(margins, 1)
    return np.array([values, values * np.exp(-margins), values * upward])
