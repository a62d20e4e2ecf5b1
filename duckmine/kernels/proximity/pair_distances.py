"""The distance of every pair of rows within each group, as a list."""

import numpy as np

from duckmine.kernels.jit import borrowing_kernel
from duckmine.kernels.metrics import Space, distance
from duckmine.kernels.proximity.neighbors import Pairs
from duckmine.runtime.threads import parallel_blocks

_VALUES_A_BLOCK = 2**22


def all_pairs(space: Space, offsets: np.ndarray) -> Pairs:
    """Each pair once, with the lower row as the query, in order."""
    rows = len(space.values)
    later_rows = np.repeat(offsets[1:], np.diff(offsets)) - 1 - np.arange(rows)
    starts = np.append(0, np.cumsum(later_rows))
    pairs = Pairs(np.empty(starts[-1], np.int32), np.empty(starts[-1], np.int32), np.empty(starts[-1]))
    values_a_row = 1 + later_rows.max() * (space.values.size + len(space.data)) // rows
    parallel_blocks(_measure_pairs, rows, int(1 + _VALUES_A_BLOCK // values_a_row), space, starts, pairs)
    return pairs


@borrowing_kernel
def _measure_pairs(first: int, last: int, space: Space, starts: np.ndarray, pairs: Pairs) -> None:
    for query in range(first, last):
        for pair in range(starts[query], starts[query + 1]):
            row = query + 1 + pair - starts[query]
            pairs.queries[pair], pairs.rows[pair], pairs.distances[pair] = query, row, distance(space, query, row)
