"""How odd each value of a panel is for its time, its features and its holidays."""

import numpy as np

from duckmine.kernels.time_series.analysis import Analysis, analyse, floors
from duckmine.kernels.time_series.effects import Effects, effects_of
from duckmine.kernels.time_series.grid import Grid
from duckmine.kernels.time_series.panel import Panel
from duckmine.kernels.time_series.scores.counts import are_counts, count_scores
from duckmine.kernels.time_series.scores.evening import evening_of


def score_panel(panel: Panel) -> np.ndarray:
    """The rows expected and score, with NaN at each place that has no value."""
    effects = effects_of(panel)
    return np.hstack(panel.each_block(lambda part, series: _score_block(part, effects.part(panel, series))))


def _score_block(part: Panel, effects: Effects) -> np.ndarray:
    grid, (factors, terms) = part.grid, effects.factors_and_terms(part.grid)
    values = effects.taken_out(part.values, grid)
    found = analyse(values, grid, part.periods)
    middles, deviations = _in_own_units(found, values, grid)
    scores = np.abs(values - middles) / deviations

    # A value that was all but ruled out, as on a day when a shop is shut, is judged by the errors of the others.
    is_ruled_out = (factors < 0.1) & (part.values == part.values)
    usual, usual_deviation = (grid.spread(grid.mean(each)) for each in (middles, deviations + 0 * values))
    is_count = grid.spread(are_counts(part.values, np.where(is_ruled_out, 0, middles * factors + terms), grid))
    evening = evening_of(np.where(is_count, np.nan, values), middles, deviations, grid)
    if evening.scales.any():
        even = evening.there(values)
        middles, deviations = _in_own_units(analyse(even, grid, part.periods), even, grid)
        middles, scores = evening.back(middles), np.abs(even - middles) / deviations
    expected = np.maximum(np.where(is_ruled_out, usual, middles) * factors + terms, floors(part.values, grid))
    answers = np.array([expected, np.where(is_ruled_out, np.abs(part.values - expected) / usual_deviation, scores)])
    if is_count.any():
        shares = factors + terms / (usual + 1e-300)
        answers = np.where(
            is_count,
            count_scores(np.where(is_count, part.values, 0), np.where(is_count, shares, 1), grid, found.cycles),
            answers,
        )
    return np.where(part.values == part.values, answers, np.nan)


def _in_own_units(found: Analysis, values: np.ndarray, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """The expected value, and the standard deviation around it."""
    return np.maximum(
        (found.expected + found.waves) * found.units, floors(values, grid)
    ), found.deviations * found.units
