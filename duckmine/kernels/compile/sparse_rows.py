"""A sparse matrix in the one set of types that kernels are compiled for."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array


class SparseRows(NamedTuple):
    """Row i has `values[offsets[i] : offsets[i + 1]]` in those `columns`."""

    offsets: np.ndarray
    columns: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, matrix: csr_array) -> "SparseRows":
        columns = matrix.indices.astype(np.int32, copy=False)
        return cls(matrix.indptr.astype(np.int64), columns, matrix.data.astype(np.float32, copy=False))
