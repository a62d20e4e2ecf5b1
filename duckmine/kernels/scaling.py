"""Means and standard deviations whose every bit is the same in any row order, so ties stay the same ties."""

import math

import numpy as np

from duckmine.kernels.jit import inline, kernel
from duckmine.runtime.threads import parallel_map

_LIMB = 2.0**30


@inline
def add_exactly(high: int, low: int, value: float) -> tuple[int, int]:
    """Add a value of magnitude up to 4 to a fixed-point sum. Integer addition, unlike float, is associative."""
    whole = np.rint(value * _LIMB)
    return high + int(whole), low + int(np.rint((value * _LIMB - whole) * _LIMB))


@inline
def exact_total(high: int, low: int) -> float:
    return (high + low / _LIMB) / _LIMB


@kernel
def moments(values: np.ndarray) -> tuple[float, float, float, float]:
    """The mean, standard deviation (n - 1), least and greatest of the values that are not NaN."""
    least, greatest, count = np.inf, -np.inf, 0
    for value in values:
        if value == value:
            least, greatest, count = min(least, value), max(greatest, value), count + 1
    if count == 0:
        return np.nan, np.nan, np.nan, np.nan
    if least == greatest:
        return least, 0.0, least, greatest
    # Work in units of a power of two near the range, which neither overflows nor underflows when squared.
    middle = least / 2 + greatest / 2
    unit = math.ldexp(0.5, math.frexp(max(greatest - middle, middle - least))[1])
    high = low = 0
    for value in values:
        if value == value:
            high, low = add_exactly(high, low, (value - middle) / unit)
    offset = exact_total(high, low) / count
    high = low = 0
    for value in values:
        if value == value:
            high, low = add_exactly(high, low, ((value - middle) / unit - offset) ** 2 / 4)
    return middle + offset * unit, math.sqrt(4 * exact_total(high, low) / (count - 1)) * unit, least, greatest


@kernel
def _measure_column(
    values: np.ndarray,
    column: int,
    offsets: np.ndarray,
    by_range: bool,
    center: np.ndarray,
    scale: np.ndarray,
) -> None:
    for group in range(len(offsets) - 1):
        part = values[offsets[group] : offsets[group + 1], column].copy()
        mean, deviation, least, greatest = moments(part)
        middle, spread = (least, greatest - least) if by_range else (mean, deviation)
        center[group, column], scale[group, column] = middle, spread if spread > 0 else 1.0


def rescale(
    values: np.ndarray, offsets: np.ndarray, columns: np.ndarray, by_range: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Turn the marked columns of the (n, d) `values` into z-scores, or shares of the range, in place and by group.

    Returns the (groups, d) centres and scales. A constant column becomes 0.
    """
    center, scale = np.zeros((len(offsets) - 1, len(columns))), np.ones((len(offsets) - 1, len(columns)))
    parallel_map(
        lambda c: _measure_column(values, c, offsets, by_range, center, scale),
        np.flatnonzero(columns).tolist(),
    )
    _apply(values, offsets, center, scale)
    return center, scale


@kernel
def _apply(values: np.ndarray, offsets: np.ndarray, center: np.ndarray, scale: np.ndarray) -> None:
    for group in range(len(offsets) - 1):
        for row in range(offsets[group], offsets[group + 1]):
            for column in range(values.shape[1]):
                values[row, column] = (values[row, column] - center[group, column]) / scale[group, column]
