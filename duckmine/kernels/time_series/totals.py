"""The sum of several forecasts, and its interval, which depends on how far their errors go together."""

import numpy as np

from duckmine.kernels.time_series.effects import Effects
from duckmine.kernels.time_series.grid import SeriesRuns
from duckmine.kernels.time_series.panel import Panel

_CYCLES_TO_LOOK_BACK, _FEWEST_STEPS = 3, 60


def total_bands(panel: Panel, effects: Effects, bands: np.ndarray, runs: SeriesRuns) -> np.ndarray:
    """`bands` has a table of series by steps for the forecast and each bound. `runs` are the series of each total."""
    middles, below, above = bands[0], bands[0] - bands[1], bands[2] - bands[0]
    unit = np.abs(bands).max() + 1e-300
    margins = (below + above) / 2 / unit
    apart, together = runs.fold(np.add, margins**2), runs.fold(np.add, margins) ** 2
    correlations = _correlations(panel, effects, runs, bands.shape[2])[:, None]
    margin = np.sqrt(apart + correlations * (together - apart))
    # The sum of many is less lopsided than its parts.
    lean = runs.fold(np.add, (above - below) / 2 / unit * margins**2) / (margin**2 + 1e-300)
    lean = np.clip(lean, -margin, margin)
    middle = runs.fold(np.add, middles)
    lower = np.maximum(middle - (margin - lean) * unit, runs.fold(np.add, bands[1]))
    return np.array([middle, np.minimum(lower, middle), middle + (margin + lean) * unit])


def _correlations(panel: Panel, effects: Effects, runs: SeriesRuns, horizon: int) -> np.ndarray:
    """For each total, the mean correlation of its series' recent changes over whole cycles, which stand for errors."""
    grid, period = panel.grid, np.maximum(panel.cycles[:, 0], 1)
    ends = runs.spread(runs.fold(np.maximum, panel.first_places + grid.lengths))
    period = np.where(ends >= 2 * period, period, 1)
    lags = period * np.clip(np.rint(horizon / 2 / period), 1, np.maximum(ends // (3 * period), 1)).astype(np.int64)
    span = int(min(max(_CYCLES_TO_LOOK_BACK * lags.max(), _FEWEST_STEPS), ends.max(), 400))
    steps = (ends - panel.first_places)[:, None] - 1 - np.arange(span)

    def values_at(steps: np.ndarray) -> np.ndarray:
        """Less their effects, which a promotion in all stores shares, and which are no errors."""
        places = grid.starts[:-1, None] + steps.clip(0)
        values, sizes = np.where(steps >= 0, panel.values[places], np.nan), effects.sizes[places].astype(np.float64)
        multiplies = effects.multiplies[:, None]
        return values / np.exp(sizes * multiplies).clip(0.3) - sizes * ~multiplies

    changes = np.nan_to_num(values_at(steps) - values_at(steps - lags[:, None]))
    changes /= runs.spread(runs.fold(np.maximum, np.abs(changes).max(axis=1)))[:, None] + 1e-300
    sizes = np.sqrt((changes**2).sum(axis=1))
    apart, together = runs.fold(np.add, sizes**2), runs.fold(np.add, sizes) ** 2
    real = (runs.fold(np.add, changes) ** 2).sum(axis=1)
    return np.where(together > apart * (1 + 1e-9), np.clip((real - apart) / (together - apart + 1e-300), 0, 1), 1)
