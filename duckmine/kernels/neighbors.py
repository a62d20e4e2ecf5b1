"""Exact nearest neighbours within each group."""

from typing import NamedTuple

import numpy as np

from duckmine.kernels.borrowing import borrowing_kernel
from duckmine.kernels.metrics import COSINE, EUCLIDEAN, Space
from duckmine.kernels.point_tree import build_tree
from duckmine.kernels.shortlists import NO_ROW, Shortlists, for_nearest
from duckmine.kernels.tree_search import search_tree
from duckmine.kernels.tree_walk import new_walk
from duckmine.runtime.job import require_memory
from duckmine.runtime.threads import parallel_blocks


class Neighbors(NamedTuple):
    """(queries, k) int32 `rows` and their `distances`, nearest first; of tied rows the lower comes first.

    Where a group has too few rows, -1 and infinity fill the rest.
    """

    rows: np.ndarray
    distances: np.ndarray


def nearest_to(
    space: Space,
    queries: np.ndarray,
    k: int,
    offsets: np.ndarray | None = None,
    query_groups: np.ndarray | None = None,
) -> Neighbors:
    """The k rows of a dense `space` nearest to each of the (m, d) `queries`, among those of its group.

    A gap counts for nothing, and a categorical column counts 1 where it differs, under Euclidean distance too.
    """
    require_memory(len(queries) * k * 12, f"{k:,} neighbours for each of {len(queries):,} rows", "lower k")
    tree = build_tree(space.values, offsets, space.metric, space.categorical)
    groups = np.zeros(len(queries), np.int64) if query_groups is None else query_groups.astype(np.int64)
    found = Neighbors(np.empty((len(queries), k), np.int32), np.empty((len(queries), k)))

    def search_block(start: int, stop: int) -> None:
        rows = np.arange(start, stop)
        lists = for_nearest(rows, groups[rows], np.full(len(rows), np.inf), k, own=False)
        search_tree(tree, queries[rows], lists, new_walk())
        _copy_out(lists, space.metric, found)

    parallel_blocks(search_block, len(queries), 512)
    return found


@borrowing_kernel
def _copy_out(lists: Shortlists, metric: int, found: Neighbors) -> None:
    for slot in range(len(lists.queries)):
        rows, distances = found.rows[lists.queries[slot]], found.distances[lists.queries[slot]]
        for rank in range(lists.k):
            row, reduced = lists.rows[slot, rank], lists.distances[slot, rank]
            rows[rank] = -1 if row == NO_ROW else row
            distances[rank] = np.sqrt(reduced) if metric == EUCLIDEAN else reduced / 2 if metric == COSINE else reduced
