"""The forecast of a panel, from all that is known of it."""

import numpy as np

from duckmine.kernels.time_series.analysis import floors
from duckmine.kernels.time_series.effects import Effects, effects_of
from duckmine.kernels.time_series.forecasts import forecasts
from duckmine.kernels.time_series.panel import Panel


def forecast_panel(panel: Panel, level: float, seed: int = 0) -> np.ndarray:
    """The rows forecast, lower and upper, with a column for each step to come: see `Panel.future`."""
    effects = effects_of(panel) if panel.has_inputs else None
    return smoothed(panel, effects, level)


def smoothed(panel: Panel, effects: Effects | None, level: float) -> np.ndarray:
    """Each series is forecast by itself with the effects taken out, and those to come are put in."""

    def forecast_block(part: Panel, series: slice) -> np.ndarray:
        grid = part.grid
        is_future = grid.steps() >= grid.spread(grid.lengths)
        if effects is None:
            return forecasts(part.values, grid, part.periods, level)[:, is_future]
        own = effects.part(panel, series)
        bands = forecasts(own.taken_out(part.values, grid), grid, part.periods, level)[:, is_future]
        factors, terms = own.factors_and_terms(grid)
        return np.maximum(bands * factors[is_future] + terms[is_future], floors(part.values, grid)[is_future])

    return np.hstack(panel.each_block(forecast_block))
