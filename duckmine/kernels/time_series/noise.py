"""How large the errors of a series usually are, and where they are larger or smaller than that."""

import numpy as np

from duckmine.kernels.compile.decorators import kernel
from duckmine.kernels.time_series.grid import Grid, zero_for_nan
from duckmine.kernels.time_series.seasons import Cycle

OUTLIER_SCORE = 3.5
"""The usual limit for robust z-scores (Iglewicz and Hoaglin, 1993)."""

# Errors count up to this many deviations. Normal ones then have this mean size.
_CAP, _CAPPED_MEAN = 2.5, 0.7939
_LEVELS = 6
_FEWEST_WITH_A_LABEL = 6
_TWELVE_DIGITS = 1e-12
_LEAST_FACTOR = 0.25


def deviations(
    values: np.ndarray, expected: np.ndarray, errors: np.ndarray, grid: Grid, cycles: list[Cycle]
) -> np.ndarray:
    """The standard deviation of the ordinary errors at each place. Busy hours and high levels may have their own."""
    sizes = np.abs(errors)
    factors = np.ones(len(sizes))
    for labels, firsts in [*((cycle.phases, cycle.firsts) for cycle in cycles), _levels(expected, grid)]:
        factors *= size_factors(sizes / factors, grid, labels, firsts)
    usual = factors * grid.spread(robust_deviation(sizes / factors, grid))
    return np.maximum(usual, grid.spread(_least_deviation(values, grid)))


def widened_at_the_ends(deviations: np.ndarray, trend: np.ndarray, grid: Grid, reaches: np.ndarray) -> np.ndarray:
    """Near its ends a trend is carried on from one side. How far wrong that goes is measured inside the series."""
    places, reach = np.arange(len(trend)), grid.spread(reaches)
    steps = places - grid.spread(grid.starts[:-1])
    one_back, two_back, three_back = (trend.take(places - times * reach, mode="clip") for times in (1, 2, 3))
    misses = np.abs(trend - one_back - two_back + three_back) / deviations
    misses[steps < 3 * reach] = np.nan
    nearness = 1 - np.minimum(steps, grid.spread(grid.lengths - 1) - steps).clip(0, 3 * reach) / (3 * reach)
    return deviations * np.sqrt(1 + (grid.spread(grid.quantile(misses, 0.68)) * nearness**2) ** 2)


def robust_deviation(sizes: np.ndarray, grid: Grid) -> np.ndarray:
    """Huber's estimate, from the sizes of errors. Where most are 0, it still makes no outliers of over a tenth."""
    ninth_decile = grid.quantile(sizes, 0.9)
    deviation = ninth_decile / 1.645
    for _ in range(3):
        deviation = grid.mean(np.minimum(sizes, _CAP * grid.spread(deviation))) / _CAPPED_MEAN
    return np.maximum(deviation, ninth_decile / (OUTLIER_SCORE - 0.5))


def size_factors(sizes: np.ndarray, grid: Grid, labels: np.ndarray, firsts: np.ndarray) -> np.ndarray:
    """For each place, how much larger than usual the errors with its label are. The labels are as a `Cycle`'s phases.

    The logarithm of each ratio is shrunk by the share of their variance that chance would explain.
    """
    owners = np.repeat(np.arange(len(grid)), np.diff(firsts))
    usual = robust_deviation(sizes, grid)[owners] + 1e-300
    labels = labels.astype(np.int64, copy=False)
    own = 2 * usual
    for _ in range(3):
        counts, sums = _capped_sums(sizes, labels, _CAP * own)
        own = np.maximum(sums / (_CAPPED_MEAN * counts.clip(1)), _LEAST_FACTOR * usual)
    ratios, chance = np.log(own / usual), 1 / counts.clip(1)
    counts[counts < _FEWEST_WITH_A_LABEL] = 0
    excess = np.bincount(owners, counts * (ratios**2 - chance), len(grid))
    real = (excess.clip(0) / np.bincount(owners, counts, len(grid)).clip(1))[owners]
    factors = np.exp(ratios * real / (real + chance) * (counts > 0))
    return np.append(factors, 1.0)[labels]


@kernel
def _capped_sums(sizes: np.ndarray, labels: np.ndarray, caps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each label, how many of its sizes are known, and their sum if none counts for more than its cap."""
    counts = np.zeros(len(caps), np.int64)
    sums = np.zeros(len(caps))
    for place, label in enumerate(labels):
        if label >= 0 and not np.isnan(sizes[place]):
            counts[label] += 1
            sums[label] += np.minimum(sizes[place], caps[label])
    return counts, sums


def _levels(expected: np.ndarray, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """Labels for ranges of the expected value, which are narrower at the low end."""
    low, high = grid.fold(np.fmin, expected), grid.fold(np.fmax, expected)
    heights = zero_for_nan((expected - grid.spread(low)) / grid.spread(high - low + 1e-9))
    firsts = np.arange(len(grid) + 1) * _LEVELS
    return grid.spread(firsts[:-1]) + (np.sqrt(heights) * _LEVELS).astype(np.int64).clip(0, _LEVELS - 1), firsts


def _least_deviation(values: np.ndarray, grid: Grid) -> np.ndarray:
    """So that neither a count's step of 1, nor the rounding in a perfect pattern, looks odd."""
    rounding = _TWELVE_DIGITS * grid.mean(np.abs(values)) + 1e-30
    changes = step_sizes(values, grid)
    is_change = changes > grid.spread(rounding)
    smallest = grid.fold(np.fmin, np.where(is_change, changes, np.inf))
    by_smallest = grid.count(is_change & (changes < 1.001 * grid.spread(smallest)))
    repeats = grid.count(changes <= grid.spread(rounding))
    is_count = np.minimum(by_smallest, repeats) > np.maximum(4, grid.lengths / 50)
    return np.maximum.reduce([np.where(is_count, 0.7 * smallest, 0), grid.mean(changes) / 100, rounding])


def step_sizes(values: np.ndarray, grid: Grid) -> np.ndarray:
    """How far each value is from the one at the step before."""
    sizes = np.abs(np.diff(values, prepend=np.nan))
    sizes[grid.starts[:-1]] = np.nan
    return sizes
