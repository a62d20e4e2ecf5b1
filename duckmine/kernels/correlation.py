"""Pearson correlations on pairwise complete rows."""

import numpy as np

from duckmine.kernels.scaling import rescale
from duckmine.runtime.job import checkpoint


def _of_complete(values: np.ndarray) -> np.ndarray:
    """The (d, d) matrix of `values`, which become z-scores. It is NaN for a constant column or one with gaps."""
    rescale(values, np.array([0, len(values)]), np.ones(values.shape[1], bool), False)
    products = values.T @ values
    lengths = np.sqrt(products.diagonal())
    with np.errstate(invalid="ignore"):
        return np.clip(products / lengths / lengths[:, None], -1, 1)


def pair_correlations(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """For each pair of columns of the (n, d) `values`: both indices, the correlation and the count of rows."""
    first, second = np.triu_indices(values.shape[1], 1)
    present = ~np.isnan(values)
    gappy = ~present.all(axis=0)
    correlations, counts = _of_complete(values.copy())[first, second], np.full(len(first), len(values))
    for pair in np.flatnonzero(gappy[first] | gappy[second]):
        checkpoint()
        both = present[:, first[pair]] & present[:, second[pair]]
        part = np.column_stack([values[both, first[pair]], values[both, second[pair]]])
        correlations[pair], counts[pair] = _of_complete(part)[0, 1], len(part)
    return first, second, correlations, counts
