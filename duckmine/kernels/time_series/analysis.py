"""What forecasts and seasonal scores both start from: the periods, the expected values and the size of the noise."""

from typing import NamedTuple

import numpy as np

from duckmine.kernels.time_series.expectation import expect, tamed, trend_reaches
from duckmine.kernels.time_series.grid import Grid
from duckmine.kernels.time_series.noise import deviations, widened_at_the_ends
from duckmine.kernels.time_series.periods import CandidatePeriods, find_periods, shortest_first
from duckmine.kernels.time_series.seasons import FEWEST_CYCLES, MONTH, Cycle, cycle_of
from duckmine.kernels.time_series.waves import LONGEST_WAVE, fit_waves, fractional_periods


class Analysis(NamedTuple):
    """`values`, `expected` and `deviations` are by place, in `units` that bring each series to about 1.

    The `waves` have been taken out of the first two.
    """

    units: np.ndarray
    values: np.ndarray
    cycles: list[Cycle]
    expected: np.ndarray
    deviations: np.ndarray
    waves: np.ndarray | float


def analyse(values: np.ndarray, grid: Grid, periods: np.ndarray | CandidatePeriods) -> Analysis:
    """`periods` are a row for each series, or the candidates among which to look first."""
    units = units_of(values, grid)
    values = values / units
    tame = tamed(values, grid)
    cycles, waves = cycles_and_waves(tame, grid, periods)
    values, tame = values - waves, tame - waves
    fit, trend = expect(values, tame, grid, cycles)
    noise = deviations(tame, fit.fitted, values - fit.held_out, grid, cycles)
    noise = widened_at_the_ends(noise, trend, grid, trend_reaches(grid, cycles))
    return Analysis(units, values, cycles, fit.fitted, noise, waves)


def cycles_and_waves(
    tame: np.ndarray, grid: Grid, periods: np.ndarray | CandidatePeriods
) -> tuple[list[Cycle], np.ndarray | float]:
    """Those of `Analysis`, for values that hold no wild ones."""
    periods, waves = _periods_and_waves(tame, grid, periods)
    periods = shortest_first(periods * (grid.lengths[:, None] >= FEWEST_CYCLES * periods))
    return [cycle_of(grid, column) for column in periods.T], waves


def _periods_and_waves(
    values: np.ndarray, grid: Grid, periods: np.ndarray | CandidatePeriods
) -> tuple[np.ndarray, np.ndarray | float]:
    """The periods that are fitted step by step, and the sum of the short seasons that are no whole number of steps."""
    waves: np.ndarray | float = 0.0
    if isinstance(periods, CandidatePeriods):
        found = find_periods(values, grid, periods)
        fractions = fractional_periods(values, grid, found, periods)
        if not fractions.any():
            return found, waves
        has_wave = fractions > 0
        own, places = grid.only(has_wave)
        wave = np.zeros(len(values))
        wave[places] = fit_waves(values[places], own, fractions[has_wave])
        again = find_periods((values - wave)[places], own, periods.of(has_wave))
        found = np.pad(found, [(0, 0), (0, again.shape[1])]) * ~has_wave[:, None]
        found[has_wave, : again.shape[1]] = again
        return found, wave
    is_wave = (periods % 1 > 0) & (periods < LONGEST_WAVE) & (periods != MONTH)
    for column in (periods * is_wave * (grid.lengths[:, None] >= FEWEST_CYCLES * periods)).T:
        waves = waves + fit_waves(values - waves, grid, column) if column.any() else waves
    return periods * ~is_wave, waves


def units_of(values: np.ndarray, grid: Grid) -> np.ndarray:
    """For each place, the power of two that brings its series to about 1, and so changes no digit."""
    return grid.spread(np.ldexp(1.0, np.frexp(grid.fold(np.fmax, np.abs(values)))[1]))


def floors(values: np.ndarray, grid: Grid) -> np.ndarray:
    """A series that was never negative is not expected to be."""
    return grid.spread(np.where(grid.fold(np.fmin, values) < 0, -np.inf, 0.0))
