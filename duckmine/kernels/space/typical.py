"""The value that stands for some rows, and that one of them has."""

import numpy as np


def typical_values(values: np.ndarray, categorical: np.ndarray) -> np.ndarray:
    """(sets, d) from (sets, rows, d): the lower median, or a category's first mode. NaN where all are missing."""
    ordered = np.sort(values, axis=1)
    present = ~np.isnan(ordered)
    places = np.maximum(present.sum(axis=1, keepdims=True) - 1, 0) // 2
    if categorical.any():
        levels, rows = ordered[:, :, categorical], np.arange(values.shape[1])[:, None]
        run_starts = np.maximum.accumulate(np.where(levels != np.roll(levels, 1, axis=1), rows, 0), axis=1)
        places[:, :, categorical] = (rows - run_starts).argmax(axis=1, keepdims=True)
    return np.take_along_axis(ordered, places, axis=1)[:, 0]
