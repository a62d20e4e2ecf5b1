"""How odd each value of a panel is for its time."""

import numpy as np

from duckmine.kernels.time_series.analysis import seasonal_scores
from duckmine.kernels.time_series.effects import effects_of
from duckmine.kernels.time_series.panel import Panel


def score_panel(panel: Panel) -> np.ndarray:
    """The rows expected and score, with NaN at each place that has no value."""
    effects = effects_of(panel) if panel.has_inputs else None

    def score_block(part: Panel, series: slice) -> np.ndarray:
        values, factors, terms = part.values, np.ones(len(part.values)), np.zeros(len(part.values))
        if effects:
            own = effects.part(panel, series)
            values, (factors, terms) = own.taken_out(values, part.grid), own.factors_and_terms(part.grid)
        middles, deviations = seasonal_scores(values, part.grid, part.periods)
        found = np.array([middles * factors + terms, np.abs(values - middles) / deviations])
        return np.where(part.values == part.values, found, np.nan)

    return np.hstack(panel.each_block(score_block))
