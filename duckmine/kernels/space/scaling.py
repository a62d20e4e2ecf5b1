"""Means and standard deviations whose every bit is the same in any row order, so ties stay the same ties."""

import math
from collections.abc import Callable
from functools import partial
from itertools import repeat

import numpy as np

from duckmine.kernels.compile.decorators import inline, kernel
from duckmine.kernels.space.rounding import equal_but_for_rounding
from duckmine.runtime.parts import Parts
from duckmine.runtime.threads import parallel_map

_LIMB = 2.0**30
_THREAD_WORTHY = 20_000
_WIDEST = 1e300  # with a wider spread, a value less its centre may overflow


@inline
def add_exactly(high: int, low: int, value: float) -> tuple[int, int]:
    """Add a value of magnitude up to 4 to a fixed-point sum. Integer addition, unlike float, is associative."""
    whole = np.rint(value * _LIMB)
    return high + int(whole), low + int(np.rint((value * _LIMB - whole) * _LIMB))


@inline
def exact_total(high: int, low: int) -> float:
    return (high + low / _LIMB) / _LIMB


@kernel
def _extent(values: np.ndarray) -> tuple[float, float, int]:
    """The least, greatest and number of the values that are not NaN."""
    least, greatest, count = np.inf, -np.inf, 0
    for value in values:
        if value == value:
            least, greatest, count = min(least, value), max(greatest, value), count + 1
    return least, greatest, count


@kernel
def _frame(least: float, greatest: float) -> tuple[float, float]:
    """The middle, and a power of two near the range, in whose units nothing overflows or underflows when squared."""
    middle = least / 2 + greatest / 2
    return middle, math.ldexp(0.5, math.frexp(max(greatest - middle, middle - least))[1])


@kernel
def _limbs(values: np.ndarray, middle: float, unit: float, offset: float) -> tuple[int, int]:
    """The sum of the framed values if `offset` is NaN, and else a quarter of their squares around it."""
    high = low = 0
    for value in values:
        if value == value:
            framed = (value - middle) / unit
            high, low = add_exactly(high, low, framed if offset != offset else (framed - offset) ** 2 / 4)
    return high, low


@kernel
def _mean(limbs: tuple[int, int], count: int) -> float:
    return exact_total(*limbs) / count


@kernel
def moments(values: np.ndarray) -> tuple[float, float, float, float]:
    """The mean, standard deviation (n - 1), least and greatest of the values that are not NaN."""
    least, greatest, count = _extent(values)
    if count == 0:
        return np.nan, np.nan, np.nan, np.nan
    if equal_but_for_rounding(least, greatest):
        return least, 0.0, least, least
    middle, unit = _frame(least, greatest)
    offset = _mean(_limbs(values, middle, unit, np.nan), count)
    variance = 4 * _mean(_limbs(values, middle, unit, offset), count - 1)
    return middle + offset * unit, math.sqrt(variance) * unit, least, greatest


def _on_columns(values: np.ndarray, work: Callable[..., tuple], arguments: list[tuple]) -> list[tuple]:
    return [work(column.copy(), *own) for column, own in zip(values.T, arguments or repeat(()), strict=False)]


def measure_parts(parts: Parts) -> tuple[np.ndarray, np.ndarray]:
    """What `measure` gives for one group's z-scores, to the bit, from (n, d) parts."""
    if (values := parts.single) is not None:
        return measure(values, np.array([0, len(values)]), np.ones(values.shape[1], bool), False)
    extents = np.array(parts.map(_on_columns, _extent, []))
    least, greatest, counts = extents[..., 0].min(axis=0), extents[..., 1].max(axis=0), extents[..., 2].sum(axis=0)
    varies = (counts > 0) & ~np.array(list(map(equal_but_for_rounding, least, greatest)), bool)
    middle, unit = np.array([_frame(*ends) for ends in np.where(varies, [least, greatest], [[0.0], [1.0]]).T]).T

    def means(offsets: np.ndarray, divisors: np.ndarray) -> np.ndarray:
        frames = list(zip(np.where(varies, middle, least), unit, offsets, strict=True))
        limbs = np.sum(parts.map(_on_columns, _limbs, frames), axis=0).tolist()
        return np.array([_mean(tuple(sums), int(count)) for sums, count in zip(limbs, divisors, strict=True)])

    offset = means(np.full(len(unit), np.nan), counts)
    deviation = np.sqrt(4 * means(offset, counts - 1)) * unit
    return np.where(varies, middle + offset * unit, least)[None], np.where(varies, deviation, 1.0)[None]


@kernel
def _measure_column(
    values: np.ndarray,
    offsets: np.ndarray,
    by_range: bool,
    center: np.ndarray,
    scale: np.ndarray,
    column: int,
) -> None:
    for group in range(len(offsets) - 1):
        part = values[offsets[group] : offsets[group + 1], column].copy()
        mean, deviation, least, greatest = moments(part)
        middle, spread = (least, greatest - least) if by_range else (mean, deviation)
        center[group, column], scale[group, column] = middle, spread if spread > 0 else 1.0


def measure(
    values: np.ndarray, offsets: np.ndarray, columns: np.ndarray, by_range: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The (groups, d) centres and scales that turn the marked columns into z-scores, or shares of the range."""
    center, scale = np.zeros((len(offsets) - 1, len(columns))), np.ones((len(offsets) - 1, len(columns)))
    marked = np.flatnonzero(columns).tolist()
    work = partial(_measure_column, values, offsets, by_range, center, scale)
    parallel_map(work, marked) if len(values) >= _THREAD_WORTHY else list(map(work, marked))
    if (scale >= _WIDEST).any():
        raise OverflowError
    return center, scale


def rescale(
    values: np.ndarray, offsets: np.ndarray, columns: np.ndarray, by_range: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Measure and scale the (n, d) `values` in place, by group. A constant column becomes 0."""
    center, scale = measure(values, offsets, columns, by_range)
    apply_scaling(values, offsets, center, scale)
    return center, scale


@kernel
def apply_scaling(values: np.ndarray, offsets: np.ndarray, center: np.ndarray, scale: np.ndarray) -> None:
    for group in range(len(offsets) - 1):
        for row in range(offsets[group], offsets[group + 1]):
            for column in range(values.shape[1]):
                values[row, column] = (values[row, column] - center[group, column]) / scale[group, column]
