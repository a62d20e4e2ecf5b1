"""Fits a line, or a flat level, to a stretch of a series whose errors persist from step to step.

The errors follow e[t] = phi e[t-1] + noise. Taking phi times each row from the next leaves independent errors, to which
least squares applies (Prais and Winsten 1954). A stretch is the `times` and `values` from `start` to `stop`.
"""

from typing import NamedTuple

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline, borrowing_kernel, kernel
from duckmine.kernels.compile.vectors import load, multiply_add, splat, total

_LANES = 8


class Errors(NamedTuple):
    """`variance` is that of the noise. A stretch has a slope only if that lowers its squares by `slope_price` of it."""

    phi: float
    variance: float
    slope_price: float


class Moments(NamedTuple):
    """Sums of the products of the constant (c), the time (t) and the value (v), with persistence taken out."""

    cc: float
    ct: float
    tt: float
    cv: float
    tv: float
    vv: float


class FittedLine(NamedTuple):
    """`cost` is its squared errors in variances, with the price of its slope."""

    first: float
    slope: float
    cost: float


@borrowing_inline
def _first_row(phi: float) -> Moments:
    """Times and values are measured from those of the first row, which keeps their digits."""
    return Moments(1 - phi * phi, 0.0, 0.0, 0.0, 0.0, 0.0)


@borrowing_inline
def _with_row(
    sums: Moments, times: np.ndarray, values: np.ndarray, row: int, previous: int, first: int, phi: float
) -> Moments:
    c = 1 - phi
    t = times[row] - times[first] - phi * (times[previous] - times[first])
    v = values[row] - values[first] - phi * (values[previous] - values[first])
    return Moments(sums.cc + c * c, sums.ct + c * t, sums.tt + t * t, sums.cv + c * v, sums.tv + t * v, sums.vv + v * v)


@borrowing_inline
def _line_of(sums: Moments, errors: Errors) -> FittedLine:
    share = 1 / sums.cc
    mean_time = sums.ct * share
    mean = sums.cv * share
    covariance = sums.tv - mean_time * sums.cv
    slope = covariance / (sums.tt - mean_time * sums.ct + 1e-12)
    precision = 1 / errors.variance
    saving = max(slope * covariance * precision - errors.slope_price, 0.0)
    slope *= saving > 0
    return FittedLine(mean - slope * mean_time, slope, (sums.vv - mean * sums.cv) * precision - saving)


@borrowing_kernel
def fitted_line(times: np.ndarray, values: np.ndarray, start: int, stop: int, errors: Errors) -> FittedLine:
    sums = _first_row(errors.phi)
    for row in range(start + 1, stop):
        sums = _with_row(sums, times, values, row, row - 1, start, errors.phi)
    first, slope, cost = _line_of(sums, errors)
    return FittedLine(first + values[start], slope, cost)


@borrowing_kernel
def best_split(
    times: np.ndarray, values: np.ndarray, start: int, stop: int, shortest: int, errors: Errors, costs: np.ndarray
) -> tuple[int, float]:
    """The row at which a second stretch best begins, and how much cost that saves. `costs` is scratch space."""
    sums = _first_row(errors.phi)
    for row in range(start + 1, stop):
        sums = _with_row(sums, times, values, row, row - 1, start, errors.phi)
        costs[row] = _line_of(sums, errors).cost
    best, least = start, np.inf
    sums = _first_row(errors.phi)
    for row in range(stop - 2, start + shortest - 1, -1):  # such errors are the same backwards
        sums = _with_row(sums, times, values, row, row + 1, stop - 1, errors.phi)
        cost = costs[row - 1] + _line_of(sums, errors).cost
        if cost < least and stop - row >= shortest:
            best = row
            least = cost
    return best, costs[stop - 1] - least


@kernel
def whitened(values: np.ndarray, phi: float) -> np.ndarray:
    result = np.empty(len(values))
    result[0] = values[0] * np.sqrt(1 - phi * phi)
    for row in range(1, len(values)):
        result[row] = values[row] - phi * values[row - 1]
    return result


@borrowing_kernel
def dot(first: np.ndarray, second: np.ndarray) -> float:
    """Of two contiguous arrays."""
    in_vectors = len(first) - len(first) % _LANES
    sums = splat(0.0)
    for row in range(0, in_vectors, _LANES):
        sums = multiply_add(load(first, row), load(second, row), sums)
    rest = 0.0
    for row in range(in_vectors, len(first)):
        rest += first[row] * second[row]
    return total(sums) + rest


@borrowing_kernel
def take_out(values: np.ndarray, unit: np.ndarray) -> None:
    share = dot(values, unit)
    for row in range(len(values)):
        values[row] -= share * unit[row]


@borrowing_kernel
def normalise(values: np.ndarray) -> None:
    length = np.sqrt(dot(values, values)) + 1e-300
    for row in range(len(values)):
        values[row] /= length


class Shapes(NamedTuple):
    """The squared errors of one stretch under each account of it, and the row of the best bend.

    A `step` keeps the slope, a `bend` keeps the level, a `curve` is a cubic, and `both` keeps neither.
    """

    line: float
    step: float
    bend: float
    both: float
    curve: float
    bend_row: int


@kernel
def shapes_of(times: np.ndarray, values: np.ndarray, split: int, shortest: int, phi: float) -> Shapes:
    """For the whole of those arrays, with any step at the row `split`. The fits are by Gram and Schmidt."""
    times = (times - times[0]) / (times[-1] - times[0])
    # The constant, the time, its square and cube, a step, a bend at the step, and the values.
    columns = np.empty((7, len(times)))
    for row, time in enumerate(times):
        is_later = 1.0 * (row >= split)
        own = 1.0, time, time**2, time**3, is_later, is_later * (time - times[split]), values[row] - values[0]
        for column in range(7):
            columns[column, row] = own[column]
    for column in range(7):
        for row, value in enumerate(whitened(columns[column], phi)):
            columns[column, row] = value
    rest = columns[6]
    for column, first, last in ((0, 1, 7), (1, 2, 7), (2, 3, 4), (3, 4, 4), (4, 5, 6), (5, 6, 6)):
        unit = columns[column]
        normalise(unit)
        for later in range(first, last):
            take_out(columns[later], unit)
    line = dot(rest, rest)
    curve = line - dot(rest, columns[2]) ** 2 - dot(rest, columns[3]) ** 2
    step = line - dot(rest, columns[4]) ** 2
    bend_row, saving = _best_bend(times, rest, columns[0], columns[1], shortest, phi)
    return Shapes(line, step, line - saving, step - dot(rest, columns[5]) ** 2, curve, bend_row)


@borrowing_kernel
def _best_bend(
    times: np.ndarray, rest: np.ndarray, constant: np.ndarray, slope: np.ndarray, shortest: int, phi: float
) -> tuple[int, float]:
    """The first row that leaves the old line, and the squares that this saves. `rest` is what the line leaves.

    A bend at the time b is the column t - b c from there on, so running sums of c and t serve every b.
    """
    c = 1 - phi
    cc = ct = tt = c_rest = t_rest = c_constant = t_constant = c_slope = t_slope = 0.0
    best, most = shortest, 0.0
    for row in range(len(times) - 1, shortest - 1, -1):
        t = times[row] - 1 - phi * (times[row - 1] - 1)
        cc += c * c
        ct += c * t
        tt += t * t
        c_rest += c * rest[row]
        t_rest += t * rest[row]
        c_constant += c * constant[row]
        t_constant += t * constant[row]
        c_slope += c * slope[row]
        t_slope += t * slope[row]
        b = times[row - 1] - 1
        squares = tt - 2 * b * ct + b * b * cc
        unexplained = squares - (t_constant - b * c_constant) ** 2 - (t_slope - b * c_slope) ** 2
        saving = (t_rest - b * c_rest) ** 2 / (max(unexplained, 0.0) + 1e-12 * squares)
        if saving > most and len(times) - row >= shortest:
            best = row
            most = saving
    return best, most
