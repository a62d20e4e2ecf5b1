"""What forecasts and seasonal scores both start from: the periods, the expected values and the size of the noise."""

from typing import NamedTuple

import numpy as np

from duckmine.kernels.time_series.expectation import expect, tamed, trend_reaches
from duckmine.kernels.time_series.grid import Grid
from duckmine.kernels.time_series.noise import deviations, widened_at_the_ends
from duckmine.kernels.time_series.periods import CandidatePeriods, find_periods, shortest_first
from duckmine.kernels.time_series.seasons import FEWEST_CYCLES, Cycle, cycle_of


class Analysis(NamedTuple):
    """`values`, `expected` and `deviations` are by place, in `units` that bring each series to about 1."""

    units: np.ndarray
    values: np.ndarray
    cycles: list[Cycle]
    expected: np.ndarray
    deviations: np.ndarray


def analyse(values: np.ndarray, grid: Grid, periods: np.ndarray | CandidatePeriods) -> Analysis:
    """`periods` are a row for each series, or the candidates among which to look first."""
    # A power of two changes no digit.
    units = grid.spread(np.ldexp(1.0, np.frexp(grid.fold(np.fmax, np.abs(values)))[1]))
    values = values / units
    tame = tamed(values, grid)
    if isinstance(periods, CandidatePeriods):
        periods = find_periods(tame, grid, periods)
    periods = shortest_first(periods * (grid.lengths[:, None] >= FEWEST_CYCLES * periods))
    cycles = [cycle_of(grid, column) for column in periods.T]
    fit, trend = expect(values, tame, grid, cycles)
    noise = deviations(tame, fit.fitted, values - fit.held_out, grid, cycles)
    noise = widened_at_the_ends(noise, trend, grid, trend_reaches(grid, cycles))
    return Analysis(units, values, cycles, fit.fitted, noise)


def seasonal_scores(
    values: np.ndarray, grid: Grid, periods: np.ndarray | CandidatePeriods
) -> tuple[np.ndarray, np.ndarray]:
    """The expected value and the standard deviation around it, at each place that has a value."""
    found = analyse(values, grid, periods)
    return np.maximum(found.expected, floors(values, grid)) * found.units, found.deviations * found.units


def floors(values: np.ndarray, grid: Grid) -> np.ndarray:
    """A series that was never negative is not expected to be."""
    return grid.spread(np.where(grid.fold(np.fmin, values) < 0, -np.inf, 0.0))
