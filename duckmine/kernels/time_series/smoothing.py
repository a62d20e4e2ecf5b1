"""Exponential smoothing, averaged over a grid of parameters by how well each set has forecast the series so far.

A value is expected to be level + season + excursion. With e the error of that, one step is:

    slope     <- damping * slope + beta * e
    level     <- level + damping * slope + drift + alpha * e
    season    <- season + gamma * e
    excursion <- carry * (excursion + (1 - alpha) * e)

The excursion lets a cold morning fade from the forecast instead of moving its level (after Taylor, 2003). Each set of
parameters is a lane, and all lanes take a step together, in vectors. That is quicker than an optimiser, and has no
local minima to end in.
"""

from itertools import product
from typing import Any, NamedTuple

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline, borrowing_kernel
from duckmine.kernels.compile.vectors import aligned_zeros, load, splat, store, total
from duckmine.kernels.time_series.grid import Grid
from duckmine.kernels.time_series.seasons import Cycle
from duckmine.runtime.job import checkpoint

# The rows of a model's table. The drift and the first slope are shares of the series' average slope.
_ALPHA, _BETA, _GAMMA, _DAMPING, _CARRY, _DRIFT_SHARE, _SLOPE_SHARE, _PRIOR = range(8)
# The rows of the state. OWED is the share of the level that missing steps would have replaced.
_LEVEL, _SLOPE, _DRIFT, _EXCURSION, _OWED, _SQUARES, _WEIGHT = range(7)
# What an error at the first future step has done so far: to the slope, to the excursion, and in all, squared.
_TO_SLOPE, _TO_EXCURSION, _VARIANCE = range(7, 10)

_LANES = 8
_ALPHAS = (0.01, 0.05, 0.12, 0.22, 0.35, 0.55, 0.78, 1.0)
_GAMMAS = (0.0, 0.15, 0.4)
_FIRST_STEPS = 16
_HOPELESS = 16  # a lane whose log-likelihood is so far below the best has no weight
# Errors fade from a lane's record over half the series, but within these numbers of steps.
_SHORTEST_MEMORY, _LONGEST_MEMORY = 12, 400


def _model(betas: tuple[float, ...], dampings: tuple[float, ...], drift_share: float, slope_share: float) -> np.ndarray:
    """The lanes with a gamma of 0 come first. A random walk is likelier beforehand, and an excursion less likely."""
    lanes = []
    for gamma, beta, damping, carry, alpha in product(_GAMMAS, betas, dampings, (0.0, 0.8), _ALPHAS):
        prior = (3 if alpha == 1 else 1) * (0.2 if carry else 1)
        lanes.append((alpha, alpha * beta, gamma * (1 - 0.7 * alpha), damping, carry, drift_share, slope_share, prior))
    return np.ascontiguousarray(np.transpose(lanes))


THETA = _model(betas=(0.0,), dampings=(1.0,), drift_share=0.6, slope_share=0.0)
"""Simple smoothing that drifts by part of the average slope, which is the Theta method (Hyndman and Billah, 2003)."""

HOLT = _model(betas=(0.02, 0.2), dampings=(0.85, 1.0), drift_share=0.0, slope_share=1.0)
"""A slope that changes, and may die away (Gardner and McKenzie, 1985)."""


class Smoothed(NamedTuple):
    """At each future place the mean, how far the trend has risen by then, and the variance.

    `errors` has each series' mean squared error one step ahead.
    """

    means: np.ndarray
    rises: np.ndarray
    variances: np.ndarray
    errors: np.ndarray


def smooth(values: np.ndarray, grid: Grid, cycle: Cycle, model: np.ndarray) -> Smoothed:
    """`values` have had their average season taken out, and `cycle` is the one in which it may still change.

    Each series' first and last steps of history have a value.
    """
    checkpoint()
    state = aligned_zeros((_VARIANCE + 1, model.shape[1]))
    seasons = aligned_zeros((np.diff(cycle.firsts).max() + 1, model.shape[1]))
    found = Smoothed(*(np.empty(size) for size in [len(values)] * 3 + [len(grid)]))
    _smooth(values, grid.starts, grid.lengths, cycle.firsts, cycle.phases, model, state, seasons, found)
    return found


@borrowing_kernel
def _smooth(
    values: np.ndarray,
    starts: np.ndarray,
    lengths: np.ndarray,
    firsts: np.ndarray,
    phases: np.ndarray,
    model: np.ndarray,
    state: np.ndarray,
    seasons: np.ndarray,
    found: Smoothed,
) -> None:
    for series, length in enumerate(lengths):
        start, period = starts[series], firsts[series + 1] - firsts[series]
        lanes = model.shape[1] if period else model.shape[1] // len(_GAMMAS)
        for phase in range(period + 1):
            for lane in range(lanes):
                seasons[phase, lane] = 0.0
        _begin(values[start : start + length], model, state, lanes)
        count, fading = 0.0, 1 - 1 / min(max(length / 2, _SHORTEST_MEMORY), _LONGEST_MEMORY)
        for place in range(start + 1, start + length):
            phase = phases[place] - firsts[series] if period else 0
            _learn(values[place], phase, fading, model, state, seasons, lanes)
            count = count * fading + 1 if values[place] == values[place] else count
        found.errors[series] = _weigh(count, model, state, lanes)
        risen = 0.0
        for ahead, place in enumerate(range(start + length, starts[series + 1])):
            phase = phases[place] - firsts[series] if period else 0
            ends_a_cycle = period > 0 and (ahead + 1) % period == 0
            mean, rise, variance = _foresee(phase, ends_a_cycle, model, state, seasons, lanes)
            risen += rise
            found.means[place], found.rises[place], found.variances[place] = mean, risen, variance


@borrowing_inline
def _get(table: np.ndarray, row: int, lane: int) -> Any:
    return load(table, row * table.shape[1] + lane)


@borrowing_inline
def _put(table: np.ndarray, row: int, lane: int, vector: Any) -> None:
    store(table, row * table.shape[1] + lane, vector)


@borrowing_inline
def _begin(values: np.ndarray, model: np.ndarray, state: np.ndarray, lanes: int) -> None:
    """The first level is smoothed backwards. The average slope of a random walk is that from end to end."""
    fitted, end_to_end = _fitted_slope(values), (values[-1] - values[0]) / max(len(values) - 1, 1)
    zero, one = splat(0.0), splat(1.0)
    for lane in range(0, lanes, _LANES):
        alpha = _get(model, _ALPHA, lane)
        average = splat(fitted) + alpha * splat(end_to_end - fitted)
        slope, drift = average * _get(model, _SLOPE_SHARE, lane), average * _get(model, _DRIFT_SHARE, lane)
        level, weights, weight = zero, zero, one
        for step in range(min(len(values), _FIRST_STEPS)):
            if values[step] == values[step]:
                level += weight * (splat(values[step]) - (slope + drift) * splat(float(step)))
                weights += weight
            weight = weight * (one - alpha)
        _put(state, _LEVEL, lane, level / weights)
        _put(state, _SLOPE, lane, slope)
        _put(state, _DRIFT, lane, drift)
        for row in range(_EXCURSION, _SQUARES + 1):
            _put(state, row, lane, zero)


@borrowing_inline
def _fitted_slope(values: np.ndarray) -> float:
    count = steps = squares = rises = products = 0.0
    for step, value in enumerate(values):
        if value == value:
            count += 1
            steps += step
            squares += float(step) * step
            rises += value - values[0]
            products += step * (value - values[0])
    return (products - steps * rises / count) / (squares - steps * steps / count) if count > 1 else 0.0


@borrowing_inline
def _learn(
    value: float, phase: int, fading: float, model: np.ndarray, state: np.ndarray, seasons: np.ndarray, lanes: int
) -> None:
    """A missing value makes no error, and the next value moves the level all the more."""
    is_known = value == value
    actual, known, one = splat(value if is_known else 0.0), splat(1.0 if is_known else 0.0), splat(1.0)
    faded = splat(fading if is_known else 1.0)
    for lane in range(0, lanes, _LANES):
        slope = _get(state, _SLOPE, lane) * _get(model, _DAMPING, lane)
        level = _get(state, _LEVEL, lane) + slope + _get(state, _DRIFT, lane)
        season = _get(seasons, phase, lane)
        excursion = _get(state, _EXCURSION, lane) * _get(model, _CARRY, lane)
        error = (actual - level - season - excursion) * known
        alpha = _get(model, _ALPHA, lane)
        gain = alpha + (one - alpha) * _get(state, _OWED, lane)
        _put(state, _LEVEL, lane, level + gain * error)
        _put(state, _SLOPE, lane, slope + _get(model, _BETA, lane) * error)
        _put(seasons, phase, lane, season + _get(model, _GAMMA, lane) * error)
        _put(state, _EXCURSION, lane, excursion + (one - gain) * error)
        _put(state, _OWED, lane, gain * (one - known))
        _put(state, _SQUARES, lane, _get(state, _SQUARES, lane) * faded + error * error)


@borrowing_inline
def _weigh(count: float, model: np.ndarray, state: np.ndarray, lanes: int) -> float:
    """Weigh the lanes by prior and likelihood, and give their mean squared error."""
    least = np.inf
    for lane in range(lanes):
        state[_SQUARES, lane] = state[_SQUARES, lane] / max(count, 1.0) + 1e-60
        least = min(least, state[_SQUARES, lane])
    weights = error = 0.0
    for lane in range(lanes):
        ratio, state[_WEIGHT, lane] = least / state[_SQUARES, lane], 0.0
        if 1.5 * count * (1 - ratio) / (1 + ratio) < _HOPELESS:  # a bound on the logarithm, which is dear
            state[_WEIGHT, lane] = model[_PRIOR, lane] * np.exp(0.75 * count * np.log(ratio))
        weights += state[_WEIGHT, lane]
    for lane in range(lanes):
        state[_WEIGHT, lane] /= weights
        error += state[_WEIGHT, lane] * state[_SQUARES, lane]
        state[_TO_SLOPE, lane] = 0.0
        state[_TO_EXCURSION, lane] = 1 - model[_ALPHA, lane]
        state[_VARIANCE, lane] = 1.0
    return error


@borrowing_inline
def _foresee(
    phase: int, ends_a_cycle: bool, model: np.ndarray, state: np.ndarray, seasons: np.ndarray, lanes: int
) -> tuple[float, float, float]:
    """Take one more step into the future. Each error on the way adds its effect, squared, to the variance."""
    mean = rise = variance = splat(0.0)
    for lane in range(0, lanes, _LANES):
        damping, carry, weight = _get(model, _DAMPING, lane), _get(model, _CARRY, lane), _get(state, _WEIGHT, lane)
        slope = _get(state, _SLOPE, lane) * damping
        level = _get(state, _LEVEL, lane) + slope + _get(state, _DRIFT, lane)
        excursion = _get(state, _EXCURSION, lane) * carry
        mean += weight * (level + _get(seasons, phase, lane) + excursion)
        rise += weight * (slope + _get(state, _DRIFT, lane))
        variance += weight * _get(state, _SQUARES, lane) * _get(state, _VARIANCE, lane)
        to_slope = (_get(state, _TO_SLOPE, lane) + _get(model, _BETA, lane)) * damping
        to_excursion = _get(state, _TO_EXCURSION, lane) * carry
        to_season = _get(model, _GAMMA, lane) * splat(1.0 if ends_a_cycle else 0.0)
        effect = _get(model, _ALPHA, lane) + to_slope + to_excursion + to_season
        _put(state, _LEVEL, lane, level)
        _put(state, _SLOPE, lane, slope)
        _put(state, _EXCURSION, lane, excursion)
        _put(state, _TO_SLOPE, lane, to_slope)
        _put(state, _TO_EXCURSION, lane, to_excursion)
        _put(state, _VARIANCE, lane, _get(state, _VARIANCE, lane) + effect * effect)
    return total(mean), total(rise), total(variance)
