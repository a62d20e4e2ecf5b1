"""What is left of a series and of its features once the level and the season of each are taken out.

Regressing one such rest on the others gives the features' effects, as if level and season had been fitted beside
them (Frisch and Waugh, 1933). So a price that merely drifts along with sales is given no credit for them.
"""

from typing import NamedTuple

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline, borrowing_kernel
from duckmine.kernels.time_series.grid import Grid

_HUBER = 3.0  # mean sizes of an error, beyond which it counts less


class Fluctuations(NamedTuple):
    """For each series, the weighted cross `products` of its columns' rests, and the `variances` of its errors.

    By place, the `errors` that the given coefficients leave.
    """

    products: np.ndarray
    variances: np.ndarray
    errors: np.ndarray


def fluctuations(
    columns: np.ndarray,
    weights: np.ndarray,
    grid: Grid,
    cycles: np.ndarray,
    coefficients: np.ndarray,
    tames: np.ndarray,
) -> Fluctuations:
    """`columns` has a row for each feature and a last one for the values, and is overwritten.

    A place with no value has the weight 0. For each series, `cycles` has the steps that make its level and its season,
    and `tames` says whether its large errors count less.
    """
    size = len(columns)
    found = Fluctuations(np.zeros((len(grid), size, size)), np.zeros(len(grid)), np.zeros(len(weights)))
    by_step, by_phase = np.empty((3, grid.lengths.max())), np.empty((2, cycles[:, 1].max() + 1))
    _fill(columns, weights, grid.starts, grid.lengths, cycles, coefficients, tames, by_step, by_phase, found)
    return found


@borrowing_kernel
def _fill(
    columns: np.ndarray,
    all_weights: np.ndarray,
    starts: np.ndarray,
    lengths: np.ndarray,
    cycles: np.ndarray,
    coefficients: np.ndarray,
    tames: np.ndarray,
    by_step: np.ndarray,
    by_phase: np.ndarray,
    found: Fluctuations,
) -> None:
    last = len(columns) - 1
    for series, length in enumerate(lengths):
        start, stop = starts[series], starts[series] + length
        width, period = cycles[series, 0], cycles[series, 1]
        weights, errors = all_weights[start:stop], found.errors[start:stop]
        rest, shares, weighted = by_step[0, :length], by_step[1, :length], by_step[2, :length]
        means, counts = by_phase[0, :period], by_phase[1, :period]
        _fill_shares(weights, width // 2, shares)
        _fill_errors(columns, start, coefficients[series], errors)
        _take_out_level(errors, weights, shares, width // 2, rest)
        strength = _strength_of_season(rest, weights, means, counts)
        for column in range(last + 1):
            own = columns[column, start:stop]
            if strength > 0:
                _take_out_level(own, weights, shares, width // 2, rest)
                _fill_means(rest, weights, means, counts)
                for first in range(0, length, period):
                    for phase in range(min(period, length - first)):
                        own[first + phase] -= strength * means[phase]
            _take_out_level(own, weights, shares, width // 2, rest)
            for step in range(length):
                own[step] = rest[step]
        _fill_errors(columns, start, coefficients[series], errors)
        known = _tame(errors, weights, tames[series], rest)
        for column in range(last + 1):
            for step in range(length):
                weighted[step] = rest[step] * columns[column, start + step]
            for other in range(column + 1):
                product = _dot(weighted, columns[other, start:stop])
                found.products[series, column, other] = found.products[series, other, column] = product
        freedom = known - max(known / width, 2.0) - strength * period
        found.variances[series] = _long_run_variance(errors, rest, weighted, freedom)


@borrowing_inline
def _fill_errors(columns: np.ndarray, start: int, coefficients: np.ndarray, errors: np.ndarray) -> None:
    for step in range(len(errors)):
        errors[step] = columns[-1, start + step]
    for column, coefficient in enumerate(coefficients):
        own = columns[column, start:]
        for step in range(len(errors)):
            errors[step] -= coefficient * own[step]


@borrowing_inline
def _dot(one: np.ndarray, other: np.ndarray) -> float:
    """Two sums, so that neither waits for the other."""
    even = odd = 0.0
    for step in range(1, len(one), 2):
        even += one[step - 1] * other[step - 1]
        odd += one[step] * other[step]
    return even + odd + (one[-1] * other[-1] if len(one) % 2 else 0.0)


@borrowing_kernel
def _fill_shares(weights: np.ndarray, half: int, shares: np.ndarray) -> None:
    """One over the weight of the window around each step that counts."""
    total = 0.0
    for step in range(-half, len(weights)):
        total += weights[step + half] if step + half < len(weights) else 0.0
        total -= weights[step - half - 1] if step > half else 0.0
        if step >= 0:
            shares[step] = 1 / max(total, weights[step]) if weights[step] > 0 else 0.0


@borrowing_kernel
def _take_out_level(values: np.ndarray, weights: np.ndarray, shares: np.ndarray, half: int, rest: np.ndarray) -> None:
    """A straight line goes first, since the moving mean lags behind one at the ends. It is taken out of `values`."""
    count = steps = squares = total = products = 0.0
    for step, weight in enumerate(weights):
        count += weight
        steps += weight * step
        squares += weight * step * step
        total += weight * values[step]
        products += weight * step * values[step]
    spread = squares - steps * steps / count
    slope = (products - steps * total / count) / spread if spread > 1e-9 * squares else 0.0
    for step in range(len(values)):
        values[step] -= slope * step
    total = 0.0
    for step in range(min(half, len(values))):
        total += weights[step] * values[step]
    for step in range(len(values)):
        entering = weights[step + half] * values[step + half] if step + half < len(values) else 0.0
        leaving = weights[step - half - 1] * values[step - half - 1] if step > half else 0.0
        total += entering - leaving
        rest[step] = values[step] - total * shares[step] if shares[step] > 0 else 0.0


@borrowing_kernel
def _fill_means(values: np.ndarray, weights: np.ndarray, means: np.ndarray, counts: np.ndarray) -> None:
    period = len(means)
    for phase in range(period):
        means[phase] = counts[phase] = 0.0
    for first in range(0, len(values), period):
        for phase in range(min(period, len(values) - first)):
            means[phase] += weights[first + phase] * values[first + phase]
            counts[phase] += weights[first + phase]
    for phase in range(period):
        means[phase] /= counts[phase] + 1e-300


@borrowing_inline
def _strength_of_season(values: np.ndarray, weights: np.ndarray, means: np.ndarray, counts: np.ndarray) -> float:
    """The share of the phases' means to take out, as for random effects (Fuller and Battese, 1973)."""
    period = len(means)
    if period < 2:
        return 0.0
    _fill_means(values, weights, means, counts)
    between = total = known = filled = 0.0
    for phase in range(period):
        between += counts[phase] * means[phase] ** 2
        filled += counts[phase] > 0
    for step, weight in enumerate(weights):
        total += weight * values[step] ** 2
        known += weight > 0
    if known < 1.5 * filled:
        return 0.0
    within = max(total - between, 0.0) / (known - filled)
    if known < 2 * filled:
        # A phase that was seen once shows no season, and may hold the very effect that is sought.
        for step, weight in enumerate(weights):
            if weight > 0 and weight == counts[step % period]:
                between -= weight * values[step] ** 2
                filled -= 1
    return max(1 - np.sqrt(within * filled / between), 0.0) if between > 0 else 0.0


@borrowing_inline
def _tame(errors: np.ndarray, weights: np.ndarray, tames: bool, tamed: np.ndarray) -> float:
    """Fill in Huber's weights, and count the steps that have any."""
    total = known = 0.0
    for step, weight in enumerate(weights):
        total += abs(errors[step])
        known += weight > 0
    limit = _HUBER * total / known + 1e-12 if tames else np.inf
    for step, weight in enumerate(weights):
        tamed[step] = weight * min(limit / abs(errors[step]), 1.0)
    return known


@borrowing_inline
def _long_run_variance(errors: np.ndarray, weights: np.ndarray, scaled: np.ndarray, freedom: float) -> float:
    """Errors that run in streaks tell less than as many that do not."""
    if freedom < 1:
        return np.inf
    for step, weight in enumerate(weights):
        scaled[step] = errors[step] * np.sqrt(weight)
    squares = _dot(scaled, scaled) + 1e-18
    streaks = min(max(_dot(scaled[1:], scaled[:-1]) / squares, 0.0), 0.95) ** 2
    return squares / freedom * (1 + streaks) / (1 - streaks)
