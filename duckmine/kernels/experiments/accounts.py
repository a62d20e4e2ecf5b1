"""The likeliest account of each series on one scale, as seasons, lines and changes."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from duckmine.kernels.experiments import evidence
from duckmine.kernels.time_series.analysis import cycles_and_waves
from duckmine.kernels.time_series.expectation import tamed
from duckmine.kernels.time_series.grid import Grid
from duckmine.kernels.time_series.noise import step_sizes
from duckmine.kernels.time_series.panel import Panel
from duckmine.kernels.time_series.seasons import Cycle, cycle_of, fit_seasons
from duckmine.runtime.job import checkpoint

_FEW_CYCLES = 12


class Account(NamedTuple):
    """The `figures` of `evidence` and the `trends` are by place.

    Each series has its `criteria`, of which less is better, and its count of `cuts`, which need not all be changes.
    """

    figures: np.ndarray
    trends: np.ndarray
    criteria: np.ndarray
    cuts: np.ndarray

    @property
    def jumps(self) -> np.ndarray:
        rises = self.figures[:, evidence.LEVEL_AFTER] - self.figures[:, evidence.LEVEL_BEFORE]
        return rises * (1 - self.figures[:, evidence.IS_TREND])


def account_of(panel: Panel, cycles: list[Cycle], shortest: np.ndarray) -> Account:
    """The panel's values span about 1, and each series' changes last its `shortest` count of steps.

    A step hides a season, or bends one that is fitted across it, the more so the fewer its cycles. So a series may be
    tried again: without its seasons of few cycles, and with seasons that are found once its steps are taken out.
    """
    grid = panel.grid
    best = _searched(panel, panel.values, cycles, shortest)
    has_long_season = np.zeros(len(grid), bool)
    for cycle in cycles:
        has_long_season |= _FEW_CYCLES * cycle.periods > grid.lengths
    jumps = best.jumps
    if (tried := np.flatnonzero(has_long_season)).size:
        own, places = _some_of(panel, tried)
        periods = [cycle.periods[tried] for cycle in cycles]
        short = [cycle_of(own.grid, each * (_FEW_CYCLES * each <= own.grid.lengths)) for each in periods]
        rough = _searched(own, own.values, short, shortest[tried])
        jumps[places] = rough.jumps
        _take_if_likelier(best, rough, tried, places, own.grid)
    is_open = has_long_season | (best.cuts > grid.count(jumps != 0))
    for _ in range(2):
        if not (tried := np.flatnonzero(is_open & (grid.count(jumps != 0) > 0))).size:
            break
        own, places = _some_of(panel, tried)
        steps = np.concatenate([each.cumsum() for each in np.split(jumps[places], own.grid.starts[1:-1])])
        level = own.values - steps
        own_cycles, waves = cycles_and_waves(tamed(level, own.grid), own.grid, own.periods)
        again = _searched(replace(own, values=own.values - waves), level - waves, own_cycles, shortest[tried])
        is_open[tried] = _take_if_likelier(best, again, tried, places, own.grid)
        is_open &= grid.count((best.jumps != 0) != (jumps != 0)) > 0
        jumps = best.jumps
    return best


def _some_of(panel: Panel, series: np.ndarray) -> tuple[Panel, np.ndarray]:
    """Those series, and their places."""
    sizes = panel.grid.sizes[series]
    return replace(panel, holidays=None).cut(series, sizes, 0), panel.places_in_cut(series, sizes)


def _searched(panel: Panel, seasonal: np.ndarray, cycles: list[Cycle], shortest: np.ndarray) -> Account:
    """With the seasons that the values `seasonal` have. Each is priced by how much of the noise it has taken up."""
    checkpoint()
    grid = panel.grid
    count = len(panel.values)
    seasons = fit_seasons(seasonal, grid, cycles)
    figures = np.zeros((count, evidence.FIGURES))
    account = Account(figures, np.full(count, np.nan), np.full(len(grid), np.inf), np.zeros(len(grid), np.int64))
    evidence.fill_changes(panel.values - seasons.sum(axis=0), grid.starts, shortest, *account)
    if cycles:
        noise = grid.quantile(step_sizes(panel.values - seasons.sum(axis=0), grid), 0.5) + 1e-9
        for season, cycle in zip(seasons, cycles, strict=True):
            jitter = grid.quantile(step_sizes(season, grid), 0.5) / noise
            account.criteria[:] += 2 * np.minimum(jitter * np.sqrt(cycle.periods * grid.lengths), cycle.periods)
    return account


def _take_if_likelier(best: Account, other: Account, series: np.ndarray, places: np.ndarray, grid: Grid) -> np.ndarray:
    """The `other` account is of those `series` at those `places`, on its own `grid`. Says which were taken."""
    is_likelier = other.criteria < best.criteria[series]
    taken = grid.spread(is_likelier)
    best.figures[places[taken]] = other.figures[taken]
    best.trends[places[taken]] = other.trends[taken]
    best.criteria[series[is_likelier]] = other.criteria[is_likelier]
    best.cuts[series[is_likelier]] = other.cuts[is_likelier]
    return is_likelier
