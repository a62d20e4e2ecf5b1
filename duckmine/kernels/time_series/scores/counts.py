"""Scores for small counts, and for amounts that are often 0, from the tail of a negative binomial distribution.

A median of such values says little, and their errors are nothing like a normal curve's.
"""

import numpy as np
from scipy.special import betainc, ndtri

from duckmine.kernels.time_series.grid import Grid
from duckmine.kernels.time_series.noise import OUTLIER_SCORE
from duckmine.kernels.time_series.seasons import Cycle, fit_seasons
from duckmine.kernels.time_series.windows import moving_average

_SMALL_MEAN, _LEAST_DISPERSION = 15, 0.6
_RARE, _FEWEST_SURPRISES = 0.01, 5
_EVENTS_IN_A_LEVEL, _LEAST_WIDTH = 150, 21
_FARTHEST_TAIL = 1e-300


def are_counts(values: np.ndarray, expected: np.ndarray, grid: Grid) -> np.ndarray:
    """The series that scatter like small counts, or whose zeros come at times that cannot be foreseen."""
    means, is_known = grid.mean(values), values == values
    is_whole = grid.count(is_known & (values != np.rint(values))) == 0
    scatters = grid.mean(np.minimum((values - expected) ** 2, grid.spread(9 * means + 9))) > _LEAST_DISPERSION * means
    is_near_zero = expected <= grid.spread(0.05 * means)
    rare, unforeseen = (
        grid.count(is_near_zero & (values > 0.3 * grid.spread(means))),
        grid.count(~is_near_zero & (values == 0)),
    )
    is_sparse = (rare >= np.maximum(_FEWEST_SURPRISES, _RARE * grid.count(is_known))) & (grid.count(values == 0) > rare)
    is_sparse |= unforeseen >= np.maximum(_FEWEST_SURPRISES, 5 * _RARE * grid.count(is_known))
    is_small = is_whole & (means < _SMALL_MEAN) & scatters & (grid.count(values > 0) >= _FEWEST_SURPRISES)
    return (grid.fold(np.fmin, values) >= 0) & (is_small | is_sparse)


def count_scores(values: np.ndarray, factors: np.ndarray, grid: Grid, cycles: list[Cycle]) -> np.ndarray:
    """The rows expected and score. `factors` are the effects. A second round leaves the first one's outliers out."""
    positive = np.where(values > 0, values, np.nan)
    is_whole = grid.count((positive == positive) & (positive != np.rint(positive))) == 0
    units = grid.spread(np.where(is_whole, 1, grid.quantile(positive, 0.5) / 3) + 1e-300)
    counts, factors = values.clip(0) / units, np.where(values == values, factors.clip(0.01), np.nan)
    caps = grid.spread(np.maximum(grid.quantile(values, 0.98), grid.quantile(positive, 0.8)))
    usual = np.minimum(counts, caps / units * np.maximum(factors, 1))
    for limit in (OUTLIER_SCORE + 0.3, np.inf):
        means = _means(usual, factors, grid, cycles)
        dispersions = np.maximum(1.03 * grid.mean((usual - means) ** 2) / (grid.mean(means) + 1e-300), 1.02)
        scores = _normal_scores(counts, means, grid.spread(dispersions), grid.spread(grid.mean(means)))
        usual = np.where(scores > limit, means, counts)
    return np.array([means * units, scores])


def _means(counts: np.ndarray, factors: np.ndarray, grid: Grid, cycles: list[Cycle]) -> np.ndarray:
    """A level over as many steps as hold enough events, times the seasons."""
    overall = grid.mean(counts) / (grid.mean(factors) + 1e-300) + 1e-9
    periods = np.maximum(cycles[0].periods, 1) if cycles else np.ones(len(grid))
    events = np.maximum(np.minimum(overall, grid.mean(np.where(counts == counts, counts > 0, np.nan)) * 8), 1e-3)
    widths = periods * np.ceil(
        np.clip(_EVENTS_IN_A_LEVEL / events, _LEAST_WIDTH, np.maximum(grid.lengths / 3, _LEAST_WIDTH)) / periods
    )

    def level(factors: np.ndarray) -> np.ndarray:
        near = moving_average(counts, grid, widths) / moving_average(factors, grid, widths).clip(0.01)
        return 0.97 * np.nan_to_num(near).clip(0) + 0.03 * grid.spread(overall)

    seasons = fit_seasons(counts / (level(factors) * factors.clip(0.1)), grid, cycles).sum(axis=0)
    factors = factors * np.maximum(1 + seasons, 0.02)
    return level(factors) * factors


def _normal_scores(counts: np.ndarray, means: np.ndarray, dispersions: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """The normal score of the smaller tail, in which a value itself counts half (Lancaster, 1961).

    Above the `usual` mean, the part of the variance that is more than Poisson's grows with its square.
    """
    excess = (dispersions - 1) * np.maximum(means / (usual + 1e-300), 1)
    shapes, chances = means / excess + 1e-12, excess / (1 + excess)
    at_least = np.where(counts > 0, betainc(counts.clip(1e-9), shapes, chances), 1)
    upper = (at_least + betainc(counts + 1, shapes, chances)) / 2
    below = np.where(counts > 0, betainc(shapes, counts.clip(1e-9), 1 - chances), 0)
    lower = (below + betainc(shapes, counts + 1, 1 - chances)) / 2
    tails = np.minimum(upper, lower)
    beyond = np.where(tails < _FARTHEST_TAIL, np.log1p(np.abs(counts - means)), 0)
    return np.abs(ndtri(np.clip(tails, _FARTHEST_TAIL, 0.5))) + beyond
