"""What a young series takes from the older ones of its pool: their seasons, and the size of their errors."""

import numpy as np

from duckmine.kernels.time_series.effects import Effects
from duckmine.kernels.time_series.grid import Grid, runs_of
from duckmine.kernels.time_series.panel import Panel
from duckmine.kernels.time_series.periods import CandidatePeriods, find_periods, shortest_first
from duckmine.kernels.time_series.seasons import FEWEST_CYCLES, cycle_of, fit_seasons

_OWN_SEASON_AFTER = 2  # cycles
_FEWEST_WITH_A_TREND = 6


def add_borrowed_seasons(panel: Panel, effects: Effects) -> None:
    """Add to a series' effects each season of its pool's index of which it has seen too few cycles."""
    pools, grid = panel.pool_runs, panel.grid
    if not (panel.first_places > pools.spread(pools.fold(np.minimum, panel.first_places))).any():
        return
    index, index_grid = _index_of(panel, effects)
    leaders = pools.starts[:-1]
    if isinstance(panel.periods, CandidatePeriods):
        periods = find_periods(index, index_grid, panel.periods.of(leaders))
    else:
        periods = shortest_first(panel.periods[leaders])
    periods = periods * (index_grid.lengths[:, None] >= FEWEST_CYCLES * periods)
    seasons = fit_seasons(index, index_grid, [cycle_of(index_grid, column) for column in periods.T])
    pool_of_series = pools.spread(np.arange(len(pools)))

    def add(part: Panel, series: slice) -> None:
        own = pool_of_series[series]
        places = part.grid.spread(index_grid.starts[own] + part.first_places) + part.grid.steps()
        units = np.where(effects.multiplies[series], 1, part.grid.mean(np.abs(part.values)))
        for season, period in zip(seasons, periods[own].T, strict=True):
            is_young = (grid.lengths[series] < _OWN_SEASON_AFTER * period) & (part.first_places > period / 2)
            effects.sizes[panel.places_of(series)] += season[places] * part.grid.spread(units * is_young)

    panel.each_block(add)


def _index_of(panel: Panel, effects: Effects) -> tuple[np.ndarray, Grid]:
    """For each pool, the logarithm of the mean of its series, each relative to its own mean.

    Only the older half take part, since every newcomer would move the index.
    """
    pools = panel.pool_runs
    runs = runs_of(pools.fold(np.maximum, panel.first_places + panel.grid.sizes))
    firsts = pools.spread(runs.starts[:-1]) + panel.first_places
    longest = pools.spread(pools.fold(np.maximum, panel.grid.lengths))
    is_old = panel.grid.lengths >= 0.75 * longest

    def add_up(part: Panel, series: slice) -> tuple[int, np.ndarray]:
        values = effects.part(panel, series).taken_out(part.values, part.grid)
        sizes = part.grid.mean(np.abs(values))
        is_used = (values == values) & part.grid.spread(is_old[series] & (sizes > 0))
        start = firsts[series].min()
        places = (part.grid.spread(firsts[series] - start) + part.grid.steps())[is_used]
        shares = 1 + (values - part.grid.spread(part.grid.mean(values)))[is_used] / part.grid.spread(sizes)[is_used]
        return start, np.array([np.bincount(places, shares), np.bincount(places)])

    totals = np.zeros((2, runs.starts[-1]))
    for start, own in panel.each_block(add_up):
        totals[:, start : start + own.shape[1]] += own
    means = np.where(totals[1] > 0, totals[0] / totals[1].clip(1), np.nan)
    index = np.where(runs.spread(effects.multiplies[pools.starts[:-1]]), np.log(np.maximum(means, 0.05)), means)
    lengths = runs.fold(np.maximum, runs.steps() * (totals[1] > 0)) + 1
    return index, Grid(runs.starts, lengths, (panel.grid.origins - panel.first_places)[pools.starts[:-1]])


def with_borrowed_margins(panel: Panel, effects: Effects, bands: np.ndarray) -> np.ndarray:
    """A related series of very few values has no trend, and the margins that are usual in its pool for its level."""
    pools, future = panel.pool_runs, panel.future
    is_young = (panel.grid.lengths < _FEWEST_WITH_A_TREND) & pools.spread(pools.sizes > 1)
    if not is_young.any():
        return bands

    def level_of(part: Panel, series: slice) -> np.ndarray:
        return part.grid.mean(effects.part(panel, series).taken_out(part.values, part.grid))

    levels, sizes = future.spread(np.hstack(panel.each_block(level_of))), future.mean(np.abs(bands[0]))
    has_elders = future.spread(pools.spread(pools.count(~is_young) > 0))
    doubts = future.spread(np.sqrt(1 + 1 / panel.grid.lengths))
    borrowed = [levels]
    for margins in bands[1:] - bands[0]:
        shares = np.where(is_young | (sizes == 0), np.nan, future.mean(margins) / (sizes + 1e-300))
        usual = future.spread(pools.spread(pools.quantile(shares, 0.5))) * doubts * np.abs(levels)
        borrowed.append(levels + np.where(has_elders, usual, margins))
    return np.where(future.spread(is_young), borrowed, bands)
