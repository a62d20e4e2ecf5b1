"""Values that differ only by rounding, as prices worked out from value / quantity do, count as equal."""

import numpy as np

from duckmine.kernels.compile.decorators import kernel

_TWELVE_DIGITS = 1e-12
_BELOW_WHOLE_NUMBERS = 0.25  # those are exact however large they are


@kernel
def equal_but_for_rounding(low: float, high: float) -> bool:
    return high - low <= min(_TWELVE_DIGITS * abs(low), _BELOW_WHOLE_NUMBERS)


def merge_roundings(column: np.ndarray) -> None:
    """In place, give each run of values that are equal to 12 digits its least value. All others keep every bit."""
    lows, highs = _runs(np.sort(column))
    if len(lows):
        _replace_by_lows(column, lows, highs)


@kernel
def _runs(ordered: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A run that is wider than a rounding is dense data, such as timestamps a millisecond apart, and is left alone."""
    lows, highs = np.empty((2, len(ordered) // 2))
    count = start = 0
    for stop in range(1, len(ordered) + 1):
        if stop == len(ordered) or not equal_but_for_rounding(ordered[stop - 1], ordered[stop]):
            low, high = ordered[start], ordered[stop - 1]
            if low < high and equal_but_for_rounding(low, high):
                lows[count], highs[count] = low, high
                count += 1
            start = stop
    return lows[:count], highs[:count]


@kernel
def _replace_by_lows(column: np.ndarray, lows: np.ndarray, highs: np.ndarray) -> None:
    for row, value in enumerate(column):
        run = np.searchsorted(highs, value)
        if run < len(lows) and value >= lows[run]:
            column[row] = lows[run]


def take_known_values(column: np.ndarray, known: np.ndarray) -> None:
    """In place, give each value that equals a known one to 12 digits that one's bits."""
    _replace_by_known(column, np.sort(known[~np.isnan(known)]))


@kernel
def _replace_by_known(column: np.ndarray, known: np.ndarray) -> None:
    for row, value in enumerate(column):
        above = np.searchsorted(known, value)
        if above < len(known) and equal_but_for_rounding(value, known[above]):
            column[row] = known[above]
        elif above > 0 and equal_but_for_rounding(known[above - 1], value):
            column[row] = known[above - 1]
