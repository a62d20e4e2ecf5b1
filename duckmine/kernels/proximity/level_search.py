"""Gower neighbours where a category has many levels.

One tree would split on the levels first, and a row with too few others of its own level would then search every
other level. So the candidates are parted by whether their level is the query's, another, or missing. Those of the
same level have a small tree for each level. Those of other levels share one tree, which never splits on the category,
since they are all equally far in it. With several such categories, each combination of these cases is one search.
"""

from itertools import product
from typing import NamedTuple

import numpy as np

from duckmine.kernels.proximity.point_tree import build_tree
from duckmine.kernels.proximity.shortlists import Shortlists
from duckmine.kernels.proximity.tree_search import NO_GROUP, TreeSearch
from duckmine.kernels.space.metrics import GOWER, Space
from duckmine.runtime.job import current_job
from duckmine.runtime.threads import parallel_map

_SAME, _MISSING, _OTHER = range(3)
_FEW_LEVELS, _FEW_ROWS = 32, 1000
# Each doubles the copies of the points.
_MOST_CATEGORIES = 3


class _Case(NamedTuple):
    """Row r looks for candidates in the group `cells[r]` of the search's tree."""

    search: TreeSearch
    cells: np.ndarray


def categories_of_many_levels(space: Space, largest_group: int) -> list[int]:
    """The columns for a `LevelSearch`: those of the most levels, and no more than memory has room for."""
    if space.metric != GOWER or largest_group <= _FEW_ROWS:
        return []
    levels = {column: len(np.unique(space.values[:, column])) for column in np.flatnonzero(space.categorical).tolist()}
    columns = sorted((column for column in levels if levels[column] > _FEW_LEVELS), key=lambda column: -levels[column])
    tree_bytes = space.values.nbytes + 64 * len(space.values)
    trees = current_job().memory_limit // 2 // tree_bytes
    return columns[: min(_MOST_CATEGORIES, int(np.log2(max(trees, 1))))]


class LevelSearch:
    """Searches the first `known` rows, by their `groups`. Queries are quickest in the `order` of those rows."""

    def __init__(self, space: Space, groups: np.ndarray, known: int, columns: list[int]) -> None:
        # The nearest candidates come first, and mostly leave nothing for the later searches to do.
        relations = sorted(product((_SAME, _MISSING, _OTHER), repeat=len(columns)), key=sum)
        cases = parallel_map(lambda each: _case(space, groups, known, dict(zip(columns, each, strict=True))), relations)
        self._cases = [case for case in cases if case]
        first = self._cases[0].search.tree.order
        order = np.append(first, np.delete(np.arange(known), first))
        self.order = order[np.argsort(groups[order], kind="stable")]

    def __call__(self, lists: Shortlists) -> None:
        for rank, (search, cells) in enumerate(self._cases):
            search(lists._replace(groups=cells[lists.queries].astype(np.int64)), together=rank == 0)


def _case(space: Space, groups: np.ndarray, known: int, relations: dict[int, int]) -> _Case | None:
    """The search among the rows whose level in each column has that relation to the query's, if there can be any."""
    is_candidate = np.arange(len(groups)) < known
    for column, relation in relations.items():
        is_candidate &= np.isnan(space.values[:, column]) == (relation == _MISSING)
    if not is_candidate.any():
        return None
    keys, apart = groups, np.zeros(len(space.categorical), bool)
    for column, relation in relations.items():
        apart[column] = relation == _OTHER
        if relation == _SAME:
            codes = np.nan_to_num(space.values[:, column] + 1).astype(np.int64)
            keys = np.unique(keys << 32 | codes, return_inverse=True)[1]
    rows = np.flatnonzero(is_candidate)
    rows = rows[np.argsort(keys[rows], kind="stable")]
    sizes = np.bincount(keys[rows], minlength=keys.max() + 1)
    tree = build_tree(space.values[rows], np.append(0, sizes[sizes > 0].cumsum()), GOWER, space.categorical, apart)
    tree = tree._replace(order=rows[tree.order], first_row=rows[tree.first_row])
    cell_of_key = np.where(sizes > 0, np.cumsum(sizes > 0) - 1, NO_GROUP).astype(np.int32)
    return _Case(TreeSearch(tree, space.values), cell_of_key[keys])
