"""How much work a search will be: whether a tree prunes enough to pay, and whether the search can finish at all.

A step is one column of one pair of points in a `ProductSearch`.
"""

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_kernel
from duckmine.kernels.similarity.point_tree import PointTree, build_tree
from duckmine.kernels.similarity.shortlists import for_nearest
from duckmine.kernels.similarity.tree_search import TreeSearch
from duckmine.kernels.similarity.tree_walk import Walk, descend, new_walk, next_node
from duckmine.kernels.space.metrics import Space
from duckmine.kernels.space.row_order import row_hashes
from duckmine.runtime.errors import UserError

_PROBES, _SAMPLE = 16, 2**15
# A tree measures in doubles, by differences, and for one query at a time.
_STEPS_IN_A_TREE = 8
_STEPS_AN_HOUR = 9e13  # on one core
_MOST_HOURS = 32  # which is half an hour on 64 cores


def tree_effort(tree: PointTree, values: np.ndarray, k: int) -> float:
    """The steps of finding k neighbours in a tree of one group, as a share of those by products, from a few trials.

    The number of columns does not tell: a tree prunes well in any number that are correlated, or form tight clusters.
    """
    queries = np.ascontiguousarray(values[:: -(-len(values) // _PROBES)])
    lists = for_nearest(np.arange(len(queries)), np.zeros(len(queries), np.int64), k + 1, False, -1.0)
    TreeSearch(tree, queries)(lists, together=False)
    below_limits = np.nextafter(lists.limits, -1)  # a search skips the leaves that hold only ties
    leaves = _leaves_within(tree, queries, below_limits, new_walk())
    return _STEPS_IN_A_TREE * leaves / len(queries) / tree.leaves


def tree_is_quicker(space: Space, rows: slice) -> bool:
    """Whether a k-d tree finds the neighbours in the group of those `rows` sooner than dot products of all pairs do.

    The tree is tried on a sample. Among more rows it can only prune more.
    """
    if rows.stop - rows.start <= _SAMPLE:
        return False
    hashes = row_hashes(space.values[rows], 0)
    sample = space.values[rows][np.argsort(hashes)[:_SAMPLE]]
    return tree_effort(build_tree(sample, metric=space.metric), sample, k=20) < 1


@borrowing_kernel
def _leaves_within(tree: PointTree, queries: np.ndarray, limits: np.ndarray, walk: Walk) -> int:
    leaves = 0
    for query in range(len(queries)):
        node, depth = tree.roots[0], int(np.int64(0))
        while node >= 0:
            if node < tree.leaves:
                leaves += 1
            else:
                depth = descend(tree, node, queries[query], walk, depth)
            node, depth, _ = next_node(tree, walk, depth, limits[query])
    return leaves


def require_time(steps: float, purpose: str, remedy: str) -> None:
    """Refuse work that would take too long. It is judged by its steps, so it is refused on any machine or on none."""
    if (hours := steps / _STEPS_AN_HOUR) > _MOST_HOURS:
        raise UserError(
            f"{purpose} would take about {hours:,.0f} hours of CPU time, over the limit of {_MOST_HOURS}; {remedy}"
        )
