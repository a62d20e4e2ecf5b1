"""Sorts rows by two integers at once, several times sooner than `np.lexsort`."""

import numpy as np


def pair_keys(major: np.ndarray, minor: np.ndarray) -> np.ndarray:
    """An int64 for each row that sorts as (major, minor) does."""
    major, minor = _from_zero(major), _from_zero(minor)
    return major * (minor.max() + 1) + minor


def _from_zero(values: np.ndarray) -> np.ndarray:
    """Numbers below 2^31 in the same order. Dates in microseconds need only a division for that."""
    low = int(values.min())
    span = int(values.max()) - low
    if span < 2**31:
        return values.astype(np.int64) - low
    if span < 2**63:
        shifted = values - low
        unit = max(int(np.gcd.reduce(shifted[:: len(values) // 1000 + 1], initial=span)), 1)
        if span // unit < 2**31 and np.array_equal((divided := shifted // unit) * unit, shifted):
            return divided
    return np.unique(values, return_inverse=True)[1]
