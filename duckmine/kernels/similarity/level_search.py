"""Neighbours where a category has many levels.

One tree would split on the levels first, and a row with too few others of its own level would then search every
other level. So the candidates are parted by whether their level is the query's, another, or missing. Those of the
same level have a small tree for each level. Those of other levels share one tree, which never splits on the category,
since they are all equally far in it. With several such categories, each combination of these cases is one search.
"""

from itertools import product
from typing import NamedTuple

import numpy as np

from duckmine.kernels.similarity.point_tree import PointTree, build_tree
from duckmine.kernels.similarity.shortlists import Shortlists
from duckmine.kernels.similarity.tree_search import NO_GROUP, TreeSearch
from duckmine.runtime.job import current_job
from duckmine.runtime.threads import parallel_map

_SAME, _MISSING, _OTHER = range(3)
_FEW_LEVELS, _FEW_ROWS = 32, 1000
# Each doubles the copies of the points.
_MOST_CATEGORIES = 3
# Among more, no tree prunes, and one is read quicker than several.
_MOST_COLUMNS = 64


class LevelTree(NamedTuple):
    """The candidates of one case. The `tree` has a root for each cell: a group, with a level in each `same` column.

    `keys[0]` lists the groups that occur, and `keys[i + 1]` the pairs of a place in `keys[i]` and a level in `same[i]`.
    """

    tree: PointTree
    same: list[int]
    keys: list[np.ndarray]

    def cells(self, values: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """The cell in which each query has its candidates."""
        cells = _places(self.keys[0], groups)
        for column, keys in zip(self.same, self.keys[1:], strict=True):
            cells = _places(keys, _paired(cells, values[:, column]))
        return cells


def _paired(cells: np.ndarray, levels: np.ndarray) -> np.ndarray:
    return cells << 32 | np.nan_to_num(levels + 1).astype(np.int64)


def _places(keys: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    places = np.searchsorted(keys[:-1], wanted)
    return np.where(keys[places] == wanted, places, NO_GROUP)


def level_trees(values: np.ndarray, offsets: np.ndarray, metric: int, categorical: np.ndarray) -> list[LevelTree]:
    """Empty if one tree will do. The nearest candidates come first, which mostly spares the later searches."""
    if np.diff(offsets).max() <= _FEW_ROWS or len(categorical) > _MOST_COLUMNS:
        return []
    if not (columns := _categories_of_many_levels(values, categorical)):
        return []
    groups = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))

    def tree_of_case(case: tuple[int, ...]) -> LevelTree | None:
        relations = np.array(case)
        rows = np.flatnonzero((np.isnan(values[:, columns]) == (relations == _MISSING)).all(axis=1))
        if not len(rows):
            return None
        same, apart = np.compress(relations == _SAME, columns).tolist(), np.compress(relations == _OTHER, columns)
        keys, cells = _cells_that_occur(groups[rows], values[np.ix_(rows, same)])
        rows = rows[np.argsort(cells, kind="stable")]
        tree = build_tree(values[rows], np.append(0, np.bincount(cells).cumsum()), metric, categorical, apart)
        return LevelTree(tree._replace(order=rows[tree.order], first_row=rows[tree.first_row]), same, keys)

    cases = sorted(product((_SAME, _MISSING, _OTHER), repeat=len(columns)), key=sum)
    return [tree for tree in parallel_map(tree_of_case, cases) if tree]


def _categories_of_many_levels(values: np.ndarray, categorical: np.ndarray) -> list[int]:
    """Picks the categories of the most levels, and no more than half of the memory has room for."""
    levels = {column: len(np.unique(values[:, column])) for column in np.flatnonzero(categorical).tolist()}
    columns = sorted((column for column in levels if levels[column] > _FEW_LEVELS), key=lambda column: -levels[column])
    trees = current_job().memory_limit // 2 // (values.nbytes + 64 * len(values))
    return columns[: min(_MOST_CATEGORIES, int(np.log2(max(trees, 1))))]


def _cells_that_occur(groups: np.ndarray, levels: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
    """The `keys` of a `LevelTree`, and each row's cell."""
    distinct, cells = np.unique(groups, return_inverse=True)
    keys = [distinct]
    for column in levels.T:
        distinct, cells = np.unique(_paired(cells, column), return_inverse=True)
        keys.append(distinct)
    return keys, cells


class LevelSearch:
    """Like a `TreeSearch`. Queries that walk together are quickest in the order of the first tree."""

    def __init__(self, trees: list[LevelTree], queries: np.ndarray) -> None:
        self._trees, self._queries = trees, queries
        self._searches = [TreeSearch(each.tree, queries) for each in trees]

    def order(self, groups: np.ndarray) -> np.ndarray:
        """Gives the order of the searched rows, which have these `groups`."""
        first = self._trees[0].tree.order
        order = np.append(first, np.delete(np.arange(len(groups)), first))
        return order[np.argsort(groups[order], kind="stable")]

    def __call__(self, lists: Shortlists, together: bool = True) -> None:
        values = self._queries[lists.queries]
        for tree, search in zip(self._trees, self._searches, strict=True):
            search(lists._replace(groups=tree.cells(values, lists.groups)), together and search is self._searches[0])
