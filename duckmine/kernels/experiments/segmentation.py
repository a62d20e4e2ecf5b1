"""Cuts a series into stretches that each follow a line.

Seeded binary segmentation (Kovács, Bühlmann, Li and Munk 2023) proposes too many cuts, and the weakest are dropped
until none is left. Along that path the persistence of the errors is estimated again and again, since a series that
merely wanders looks like one with many changes and quiet errors. The cuts with the best penalised likelihood are kept.
`bounds` are the rows at which the stretches begin, and then the count of rows.
"""

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_kernel, kernel
from duckmine.kernels.compile.vectors import least, load, multiply_add, splat
from duckmine.kernels.experiments.stretches import Errors, best_split, dot, fitted_line

MOST_PHI = 0.98
LEAST_VARIANCE = 1e-11  # the values span about 1
_MOST_FIRST_PHI = 0.8
_PROPOSED = 0.75  # of the price of a cut
_AS_WEAK = 1.3
# Each lane of a vector tries one pair.
_RATES = np.array([0.03, 0.06, 0.12, 0.25, 0.5, 0.12, 0.25, 0.5])
_MEMORIES = np.array([0.99, 0.98, 0.97, 0.97, 0.97, 0.85, 0.85, 0.85])


@borrowing_kernel
def price_of_a_cut(rows: int) -> float:
    """In variances. Noise alone gains this much by its best cut in about one series in 50."""
    return 8 + np.log(rows)


@kernel
def _first_errors(values: np.ndarray) -> Errors:
    """From the differences at one step and at two, which a few changes hardly affect."""
    spreads = np.zeros(2)
    for lag in (1, 2):
        differences = np.empty(len(values) - lag)
        mean = 0.0
        for row in range(len(differences)):
            differences[row] = values[row + lag] - values[row]
            mean += differences[row] / len(differences)
        for difference in differences:
            spreads[lag - 1] += abs(difference - mean) / len(differences)
    variances = np.pi / 2 * spreads**2 + LEAST_VARIANCE
    phi = min(max(variances[1] / variances[0] - 1 - 3 / np.sqrt(len(values)), 0.0), _MOST_FIRST_PHI)
    return Errors(phi, variances[0] * (1 + phi) / 2, np.log(len(values)))


@kernel
def _proposed(times: np.ndarray, values: np.ndarray, shortest: int, errors: Errors) -> np.ndarray:
    """The best cut of each of many overlapping windows, best first, unless its window holds a better one."""
    count = len(values)
    costs = np.empty(count)
    found = []
    pieces = 1
    while count // pieces >= 2 * shortest:
        for window in range(2 * pieces - 1):
            start = window * count // (2 * pieces)
            stop = (window + 2) * count // (2 * pieces)
            row, saving = best_split(times, values, start, stop, shortest, errors, costs)
            if saving > _PROPOSED * price_of_a_cut(count):
                found.append((-saving, start, stop, row))
        pieces *= 3
    found.sort()
    is_bound = np.zeros(count + 1, np.bool_)
    for _, start, stop, row in found:
        is_bound[row] |= not is_bound[start + 1 : stop].any()
    is_bound[0] = is_bound[count] = True
    return np.flatnonzero(is_bound)


@kernel
def fill_fitted(times: np.ndarray, values: np.ndarray, bounds: np.ndarray, errors: Errors, fitted: np.ndarray) -> int:
    """Gives how many of the stretches have a slope."""
    slopes = 0
    for stretch in range(len(bounds) - 1):
        start = bounds[stretch]
        stop = bounds[stretch + 1]
        first, slope, _ = fitted_line(times, values, start, stop, errors)
        slopes += slope != 0
        for row in range(start, stop):
            fitted[row] = first + slope * (times[row] - times[start])
    return slopes


@borrowing_kernel
def _variance_if_drifting(rest: np.ndarray) -> float:
    """The least mean square that exponential smoothing leaves, which suits a slow drift beneath quick noise."""
    rates = load(_RATES, 0)
    memories = load(_MEMORIES, 0)
    levels = squares = splat(0.0)
    for value in rest:
        errors = splat(value) - levels
        squares = multiply_add(errors, errors, squares)
        levels = memories * multiply_add(rates, errors, levels)
    return least(squares) / len(rest) + LEAST_VARIANCE


@kernel
def deviance_of(rest: np.ndarray, bounds: np.ndarray) -> tuple[float, float, float]:
    """The phi and the variance of what a fit leaves, and minus twice its log-likelihood, up to a constant."""
    count = len(rest)
    lagged = inner = 0.0
    for stretch in range(len(bounds) - 1):
        own = rest[bounds[stretch] : bounds[stretch + 1]]
        lagged += dot(own[:-1], own[1:])
        inner += dot(own[1:-1], own[1:-1])
    phi = min(max(lagged / (inner + 1e-300), 0.0), MOST_PHI)
    variance = max(dot(rest, rest) - 2 * phi * lagged + phi * phi * inner, 0.0) / count + LEAST_VARIANCE
    as_fitted = count * np.log(variance) - (len(bounds) - 1) * np.log(1 - phi * phi)
    return phi, variance, min(as_fitted, count * np.log(_variance_if_drifting(rest)))


@kernel
def _judged(times: np.ndarray, values: np.ndarray, bounds: np.ndarray, errors: Errors) -> tuple[Errors, float]:
    """The errors that those cuts leave, and their deviance with the prices of the cuts and slopes."""
    fitted = np.empty(len(values))
    criterion = 0.0
    for _ in range(2):
        slopes = fill_fitted(times, values, bounds, errors, fitted)
        phi, variance, deviance = deviance_of(values - fitted, bounds)
        criterion = deviance + (len(bounds) - 2) * price_of_a_cut(len(values)) + slopes * errors.slope_price
        errors = Errors(phi, variance, errors.slope_price)
    return errors, criterion


@kernel
def _settled(times: np.ndarray, values: np.ndarray, bounds: np.ndarray, shortest: int, errors: Errors) -> np.ndarray:
    """Moves each cut to its best place between its neighbours. Gives what each saves there, and inf for the ends."""
    costs = np.empty(len(values))
    savings = np.full(len(bounds), np.inf)
    for cut in range(1, len(bounds) - 1):
        row, savings[cut] = best_split(times, values, bounds[cut - 1], bounds[cut + 1], shortest, errors, costs)
        bounds[cut] = row if savings[cut] > -np.inf else bounds[cut]
    return savings


@kernel
def segmented(times: np.ndarray, values: np.ndarray, shortest: int) -> tuple[np.ndarray, Errors, float]:
    """The bounds of stretches of at least `shortest` rows, their errors, and a criterion (less is better)."""
    errors = _first_errors(values)
    bounds = _proposed(times, values, shortest, errors)
    best = bounds, errors, np.inf
    while True:
        savings = _settled(times, values, bounds, shortest, errors)
        errors, criterion = _judged(times, values, bounds, errors)
        if criterion < best[2] and savings.min() > -np.inf:
            best = bounds, errors, criterion
        if len(bounds) == 2:
            return best
        limit = max(_AS_WEAK * savings.min(), _PROPOSED * price_of_a_cut(len(values)) / 2)
        is_kept = np.ones(len(bounds), np.bool_)
        for cut in range(1, len(bounds) - 1):
            is_weakest = savings[cut] < savings[cut - 1] and savings[cut] <= savings[cut + 1]
            is_kept[cut] = not (is_weakest and savings[cut] <= limit)
        bounds = bounds[is_kept]
