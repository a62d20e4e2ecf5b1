"""The forecast of a panel, from all that is known of it.

The effects of features and holidays are taken out, each series is smoothed by itself, and the effects to come are put
in. A pool with thousands of values also gets a boosted model, which is blended in by how well it did on held-out time.
"""

from functools import partial

import numpy as np

from duckmine.kernels.time_series.breaks import have_stopped
from duckmine.kernels.time_series.effects import Effects, effects_of
from duckmine.kernels.time_series.forecasts import forecasts
from duckmine.kernels.time_series.panel import Panel
from duckmine.kernels.time_series.pooling.borrowing import add_borrowed_seasons, with_borrowed_margins
from duckmine.kernels.time_series.pooling.pooled import FEWEST_VALUES, fit_pooled
from duckmine.runtime.side_by_side import parallel_groups


def forecast_panel(panel: Panel, level: float, seed: int = 0, effects: Effects | None = None) -> np.ndarray:
    """The rows forecast, lower and upper, with a column for each step to come: see `Panel.future`.

    The panel's `effects` may be given if they are at hand. Borrowed seasons are added to them.
    """
    pools, future = panel.pool_runs, panel.future
    if not panel.has_inputs and len(pools) == len(panel):
        return smoothed(panel, None, level)
    effects = effects or effects_of(panel)
    add_borrowed_seasons(panel, effects)
    bands = _alone(panel, effects, level)

    def blend(pool: int) -> None:
        series = slice(*pools.starts[pool : pool + 2])
        own = bands[:, future.starts[series.start] : future.starts[series.stop]]
        _blend_in_model(own, panel.part(series), effects.part(panel, series), level, seed)

    sizes = pools.fold(np.add, panel.grid.count(panel.values == panel.values))
    large = np.flatnonzero((sizes >= FEWEST_VALUES) & (panel.has_inputs | (pools.sizes > 1)))
    parallel_groups(blend, large.tolist(), sizes[large])
    return _with_effects(panel, effects, with_borrowed_margins(panel, effects, bands))


def smoothed(panel: Panel, effects: Effects | None, level: float) -> np.ndarray:
    """The same, with each series smoothed by itself and no boosted model."""
    bands = _alone(panel, effects, level)
    return bands if effects is None else _with_effects(panel, effects, bands)


def _alone(panel: Panel, effects: Effects | None, level: float) -> np.ndarray:
    """The bands of each series by itself, with the effects left out."""

    def forecast_block(part: Panel, series: slice) -> np.ndarray:
        values = part.values if effects is None else effects.part(panel, series).taken_out(part.values, part.grid)
        return forecasts(values, part.grid, part.periods, level, part.calendar)

    return np.hstack(panel.each_block(forecast_block))


def _blend_in_model(bands: np.ndarray, pool: Panel, effects: Effects, level: float, seed: int) -> None:
    pooled = fit_pooled(pool, effects, level, seed, partial(_alone, level=level))
    if pooled is None:
        return
    starts = pool.future.starts

    def blend(part: Panel, series: slice) -> None:
        own = bands[:, starts[series.start] : starts[series.stop]]
        lowest, highest = part.grid.fold(np.fmin, part.values), part.grid.fold(np.fmax, part.values)
        is_settled = have_stopped(part.values, part.grid) | (
            (lowest == highest) & (lowest != 0) & (part.grid.lengths > 3)
        )
        weights = pooled.weights(part.future.steps() + 1) * part.future.spread(~is_settled)
        own += weights * (pooled.bands(part, effects.part(pool, series)) - own)

    pool.each_block(blend)


def _with_effects(panel: Panel, effects: Effects, bands: np.ndarray) -> np.ndarray:
    """A series that was never negative is not expected to be. Its lower bound is 0 if no value could be that small."""
    grid, future = panel.grid, panel.future
    places = future.spread(grid.starts[:-1] + grid.lengths) + future.steps()
    factors, terms = Effects(effects.sizes[places], effects.multiplies).factors_and_terms(future)
    lowest = future.spread(grid.fold(np.fmin, panel.values))
    middle, lower, upper = np.maximum(bands * factors + terms, np.where(lowest < 0, -np.inf, 0))
    least = np.hstack(
        panel.each_block(lambda part, _: part.grid.fold(np.fmin, np.where(part.values > 0, part.values, np.inf)))
    )
    lower[(lowest == 0) & (lower < future.spread(least) / 2)] = 0
    return np.array([middle, np.minimum(lower, middle), np.maximum(upper, middle)])
