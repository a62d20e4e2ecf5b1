"""The lasting changes of series, apart from their seasons, holidays and spikes.

A series is searched as it is if its seasons and its noise add, and in logarithms if they multiply.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from duckmine.kernels.experiments import evidence
from duckmine.kernels.experiments.accounts import account_of
from duckmine.kernels.time_series.analysis import cycles_and_waves, floors, units_of
from duckmine.kernels.time_series.effects import effects_of
from duckmine.kernels.time_series.expectation import tamed
from duckmine.kernels.time_series.grid import Grid
from duckmine.kernels.time_series.noise import step_sizes
from duckmine.kernels.time_series.panel import Panel
from duckmine.kernels.time_series.seasons import Cycle, fit_seasons
from duckmine.kernels.time_series.windows import chains_of, moving_average, neighbor_medians

_SHORTEST = 5
_RARE = 0.02
# A spike lies this many times as far from its neighbours as four in five values do at most.
_SPIKE = 2.9


class Changes(NamedTuple):
    """`before` and `after` are levels, or if it `is_trend` rises per step."""

    places: np.ndarray
    is_trend: np.ndarray
    before: np.ndarray
    after: np.ndarray
    scores: np.ndarray


def changes_in(panel: Panel) -> Changes:
    effects = effects_of(panel) if panel.has_inputs else None

    def of_block(part: Panel, series: slice) -> Changes:
        values = effects.part(panel, series).taken_out(part.values, part.grid) if effects else part.values
        own = _changes_of(replace(part, values=values))
        return own._replace(places=own.places + panel.grid.starts[series.start])

    return Changes(*map(np.concatenate, zip(*panel.each_block(of_block), strict=True)))


def _shortest_changes(panel: Panel) -> np.ndarray:
    """A change must last five steps, or a day of shorter steps, or a week of days. A short series needs less."""
    usual = np.where(panel.steps == 1, 7, np.rint(1 / np.where(panel.steps > 0, panel.steps, 1)))
    return np.maximum(np.minimum(usual, panel.grid.lengths // 8), _SHORTEST).astype(np.int64)


def _changes_of(panel: Panel) -> Changes:
    shortest = _shortest_changes(panel)
    grid = panel.grid
    units = units_of(panel.values, grid)
    values = panel.values / units
    zeros = grid.count(values == 0) / grid.count(values == values)
    floor = floors(values, grid)
    cycles, waves = cycles_and_waves(tamed(values, grid), grid, panel.periods)
    values -= waves
    has_outage = grid.count(moving_average(1.0 * (values == 0), grid, shortest) > 0.5) > 0
    multiplies, scaled, adjusted = _on_the_better_scale(values, grid, cycles, (zeros < _RARE) & ~has_outage)
    is_sparse = grid.spread(zeros > 0.5)  # its spikes are the series itself
    is_spike = _spikes(scaled, adjusted, grid, cycles, shortest) & ~is_sparse
    scaled[is_spike] = np.nan
    lows = grid.spread(grid.fold(np.fmin, scaled))
    spans = grid.spread(grid.fold(np.fmax, scaled)) - lows
    spans[~(spans > 1e-12)] = 1  # a constant, but for rounding
    account = account_of(replace(panel, values=(scaled - lows) / spans), cycles, shortest)

    places = np.flatnonzero(account.figures[:, evidence.SCORE])
    figures = account.figures[places].T
    levels = figures[[evidence.LEVEL_BEFORE, evidence.LEVEL_AFTER]] * spans[places] + lows[places]
    slopes = figures[[evidence.SLOPE_BEFORE, evidence.SLOPE_AFTER]] * spans[places]
    is_trend = figures[evidence.IS_TREND] > 0
    for _ in range(shortest.max()):  # the first values of a new level may have been taken for spikes
        is_nearer_after = np.abs(adjusted[places - 1] - levels[1]) < np.abs(adjusted[places - 1] - levels[0])
        places -= is_spike[places - 1] & is_nearer_after & ~is_trend
    # The mean of the logarithms is below the logarithm of the mean, by a factor that the rest shows (Duan 1983).
    smearing = grid.spread(grid.mean(np.exp((scaled - lows - account.trends * spans).clip(None, 50))))
    added = np.maximum(levels, floor[places])
    levels = np.where(multiplies[places], np.exp(levels) * smearing[places], added)
    slopes *= np.where(multiplies[places], levels.mean(axis=0), 1)
    before, after = np.where(is_trend, slopes, levels) * units[places]
    return Changes(places, is_trend, before, after, figures[evidence.SCORE])


def _on_the_better_scale(
    values: np.ndarray, grid: Grid, cycles: list[Cycle], may_multiply: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each place: whether its series is taken in logarithms, its value so, and that less the seasons.

    The moves from step to step are compared in the same units, as by Box and Cox (1964). A rare 0 counts as the least
    other value.
    """
    least = grid.spread(grid.fold(np.fmin, np.where(values > 0, values, 1.0)))
    logarithms = np.log(np.maximum(values, least))
    plain, logged = (each - fit_seasons(each, grid, cycles).sum(axis=0) for each in (values, logarithms))
    plain_moves, log_moves = (grid.mean(np.sqrt(step_sizes(each, grid))) ** 2 for each in (plain, logged))
    is_better = log_moves * np.exp(grid.mean(logarithms)) < plain_moves
    multiplies = grid.spread(is_better & may_multiply & (grid.count(values < 0) == 0))
    return multiplies, np.where(multiplies, logarithms, values), np.where(multiplies, logged, plain)


def _spikes(
    values: np.ndarray, adjusted: np.ndarray, grid: Grid, cycles: list[Cycle], shortest: np.ndarray
) -> np.ndarray:
    """Which values are far from a running median, which follows only what lasts. `adjusted` are without seasons."""
    chains = chains_of(values, grid.spread(np.arange(len(grid))), len(grid))

    def far_among(adjusted: np.ndarray) -> np.ndarray:
        lows, highs = neighbor_medians(adjusted, chains, shortest - 1)
        distances = np.abs(adjusted - np.clip(adjusted, lows, highs))
        is_far = distances > grid.spread(np.maximum(_SPIKE * grid.quantile(distances, 0.8), 1e-9))
        are_most_far = moving_average(np.where(values == values, is_far, np.nan), grid, 2 * shortest - 1) > 0.5
        return is_far & ~are_most_far  # that is a noisier stretch

    is_spike = far_among(adjusted)
    if not cycles:
        return is_spike
    # The spikes have bent the first seasons.
    again = far_among(values - fit_seasons(np.where(is_spike, np.nan, values), grid, cycles).sum(axis=0))
    return np.where(grid.spread(cycles[0].periods > 0), again, is_spike)
