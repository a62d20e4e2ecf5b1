"""The features that follow the dense ones, and are 0 in most rows."""

from typing import Any, NamedTuple

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline

# With more than this share of cells at their lowest value, skipping those is quicker than reading them.
SPARSE_SHARE = 0.95


class Terms(NamedTuple):
    """Row i has the rising `features[starts[i] : starts[i + 1]]`, and their `amounts`."""

    starts: np.ndarray
    features: np.ndarray
    amounts: np.ndarray


NO_TERMS = Terms(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))


def terms_of(matrix: Any, first_feature: int) -> Terms:
    """Holds the columns of a CSR matrix as features, or none if the matrix is None."""
    if matrix is None:
        return NO_TERMS
    matrix = matrix if matrix.has_sorted_indices else matrix.sorted_indices()
    return Terms(matrix.indptr.astype(np.int64), matrix.indices + np.int64(first_feature), matrix.data.astype(float))


@borrowing_inline
def value_at(values: np.ndarray, terms: Terms, row: int, feature: int) -> float:
    if feature < values.shape[1]:
        return values[row, feature]
    low, count = terms.starts[row], terms.starts[row + 1] - terms.starts[row]
    while count > 1:
        half = count >> 1
        low += half * (terms.features[low + half] <= feature)
        count -= half
    return terms.amounts[low] if count and terms.features[low] == feature else 0.0
