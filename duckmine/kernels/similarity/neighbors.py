"""Exact neighbours within each group: the k nearest, or all within a radius."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_kernel
from duckmine.kernels.similarity.effort import require_time, tree_effort, tree_is_quicker
from duckmine.kernels.similarity.level_search import LevelSearch, LevelTree, level_trees
from duckmine.kernels.similarity.point_tree import PointTree, build_tree
from duckmine.kernels.similarity.product_search import ProductSearch
from duckmine.kernels.similarity.shortlists import NO_ROW, Shortlists, for_all, for_nearest, settle_all
from duckmine.kernels.similarity.sparse_search import SparseSearch
from duckmine.kernels.similarity.tree_search import TreeSearch
from duckmine.kernels.similarity.tree_walk import make_full
from duckmine.kernels.space.metrics import COSINE, EARTH_RADIUS, EUCLIDEAN, GOWER, HAVERSINE, JACCARD, Space, as_space
from duckmine.kernels.space.search_space import without_empty_rows
from duckmine.runtime.job import checkpoint, require_memory
from duckmine.runtime.threads import parallel_blocks

_FEW_COLUMNS, _TREE_COLUMNS = 9, 20
_WORTH_TRYING = 1e11
_STEPS_A_BLOCK = 2**30
_PAIRS_A_BLOCK = 2**18


class Neighbors(NamedTuple):
    """(queries, k) int32 `rows` and their `distances`, nearest first; of tied rows the lower comes first.

    Where a group has too few rows, -1 and infinity fill the rest.
    """

    rows: np.ndarray
    distances: np.ndarray


class Pairs(NamedTuple):
    queries: np.ndarray
    rows: np.ndarray
    distances: np.ndarray


class NeighborSearch:
    """Finds each row's neighbours among the others of its group. Euclidean points must be `in_safe_units`.

    Rows after the `known` ones are new. They search the groups that `new_groups` gives, and are never found.
    `order` lists the rows group by group, with near ones together where that is known; queries are quickest so.
    Without `by_levels`, categories of many levels stay in the one `tree`.
    """

    def __init__(
        self, space: Space, offsets: np.ndarray, new_groups: np.ndarray | None = None, by_levels: bool = True
    ) -> None:
        sizes = np.diff(offsets)
        self.metric, self.groups = space.metric, np.repeat(np.arange(len(sizes)), sizes)
        if new_groups is not None:
            self.groups = np.append(self.groups, new_groups)
        self.known = int(offsets[-1])
        self._new_rows = np.arange(self.known, len(self.groups))
        self._sizes, self._largest = sizes, int(sizes.max())
        self.space = without_empty_rows(space)
        self._find: Callable[[Shortlists], None]
        by_levels &= space.metric == GOWER
        if by_levels and (trees := level_trees(space.values[: self.known], offsets, GOWER, space.categorical)):
            self._find, self.tree = LevelSearch(trees, space.values), None
            order = self._find.order(self.groups[: self.known])
        else:
            self._find = _quickest_search(self.space, offsets, self._largest)
            self.tree = self._find.tree if isinstance(self._find, TreeSearch) else None
            order = self.tree.order if self.tree else np.arange(self.known)
        self.order = self._with_new_rows(order)
        columns = 16 if space.is_sparse else len(space.categorical)
        reached = min(self._largest, 64 << columns) if self.tree and self.tree.plain else self._largest
        self._steps = reached * columns // (1 if self.tree or space.is_sparse else 8)
        self.block_size = _block_size(self._steps)

    def _with_new_rows(self, order: np.ndarray) -> np.ndarray:
        if not len(self._new_rows):
            return order
        order = np.append(order, self._new_rows)
        return order[np.argsort(self.groups[order], kind="stable")]

    def _require_time(self, queries: np.ndarray, k: int) -> None:
        """Among many dense columns, where the time is known to grow with the square of the rows."""
        columns = len(self.space.categorical)
        steps = float(self._sizes[self.groups[queries]].sum()) * columns if columns > _FEW_COLUMNS else 0.0
        if self.tree and len(self._sizes) == 1 and steps > _WORTH_TRYING:
            steps *= tree_effort(self.tree, self.space.values[: self.known], k)
        elif not isinstance(self._find, ProductSearch):
            return
        require_time(
            steps,
            f"the neighbours of {len(queries):,} rows among {self._largest:,} with {columns:,} features",
            "use by, a sample of the rows or of the reference, or fewer features, such as those of pca",
        )

    def renumber(self) -> np.ndarray:
        """From now on, call each row by its place in the tree, so that neighbours lie close in memory.

        Returns the new number of each old row.
        """
        if not self.tree:
            return np.arange(len(self.order))
        values, numbers = np.empty_like(self.space.values), np.empty_like(self.order)
        moved = np.append(self.tree.order, self._new_rows)
        parallel_blocks(_move_rows, len(values), 2**16, moved, self.space.values, values, numbers)
        self.tree = self.tree._replace(order=np.arange(len(self.tree.order)), first_row=self.tree.start)
        self.order, self.space = self._with_new_rows(self.tree.order), self.space._replace(values=values)
        self._find = TreeSearch(self.tree, values)
        return numbers

    def nearest(self, k: int) -> Neighbors:
        """Finds the neighbours of the new rows if there are any, and otherwise of all rows."""
        queries = self._new_rows if len(self._new_rows) else self.order
        found = _gathered(partial(self.visit_nearest, queries=queries), len(self.order), k)
        return Neighbors(*(each[len(each) - len(queries) :] for each in found))

    def visit_nearest(
        self,
        k: int,
        visit: Callable[[Shortlists], None],
        queries: np.ndarray | None = None,
        beyond: float | None = None,
    ) -> None:
        """Call `visit` with a block of queries at a time, on several threads. Its distances are not reduced.

        Only the rows count that are farther than `beyond`.
        """
        floor = -1.0 if beyond is None else float(reduced_radii(np.array(beyond), self.metric))
        queries = self.order if queries is None else queries
        self._require_time(queries, k)
        _visit_nearest(self._find, self.metric, queries, self.groups[queries], True, self._steps, k, visit, floor)

    def count_within(self, radii: np.ndarray, enough: int) -> np.ndarray:
        """How many other rows lie within `radii[group]` of each row. Counting may stop at `enough`."""
        if not self.tree:
            self._require_time(self.order, enough)
        counts, limits = np.empty(len(self.order), np.int64), reduced_radii(radii, self.metric)

        def count_block(start: int, stop: int) -> None:
            queries = self.order[start:stop]
            groups = self.groups[queries]
            self._find(lists := for_all(queries, groups, limits[groups], 0, enough))
            counts[queries] = lists.counts[:-1]

        parallel_blocks(count_block, len(counts), _block_size(self._steps + 8 * min(enough, self._largest)))
        return counts

    def visit_within(self, chosen: np.ndarray, radii: np.ndarray, visit: Callable[[Pairs], None]) -> None:
        """Call `visit` with the others within `radii[row]` of each row that is marked as `chosen`.

        The pairs come a block at a time, so that they need not fit in memory, and on several threads.
        All pairs of one query are in one block.
        """
        room = max(_PAIRS_A_BLOCK, 8 * self._largest)
        queries = self.order[chosen[self.order]]

        def visit_block(start: int, stop: int) -> None:
            step = stop - start
            while start < stop:
                checkpoint()
                block = queries[start : min(start + step, stop)]
                lists = for_all(block, self.groups[block], reduced_radii(radii[block], self.metric), room, NO_ROW)
                self._find(lists)
                if (count := lists.counts[-1]) > room:
                    step = max(1, len(block) // 4)
                else:
                    make_full(distances := lists.distances[0, :count], self.metric)
                    visit(Pairs(lists.rows[0, :count], lists.rows[1, :count], distances))
                    start += step

        parallel_blocks(visit_block, len(queries), _block_size(max(self._steps, self._largest)))


@borrowing_kernel
def _move_rows(start: int, stop: int, order: np.ndarray, old: np.ndarray, new: np.ndarray, numbers: np.ndarray) -> None:
    for place in range(start, stop):
        row = np.uint32(order[place])
        numbers[row] = place
        for column in range(old.shape[1]):
            new[place, column] = old[row, column]


def _quickest_search(space: Space, offsets: np.ndarray, largest: int) -> Callable[[Shortlists], None]:
    columns = len(space.categorical)
    if space.is_sparse:
        return SparseSearch(space, offsets)
    if space.metric == JACCARD and columns > _TREE_COLUMNS:
        from scipy.sparse import csr_array

        return SparseSearch(as_space(csr_array(space.values), JACCARD, space.categorical), offsets)
    # A tree prunes little until there are many more points than corners of the space.
    is_wide = columns > _TREE_COLUMNS or (columns > _FEW_COLUMNS and largest < 16 << columns)
    if space.metric in (EUCLIDEAN, COSINE) and is_wide:
        group = np.diff(offsets).argmax()
        if not tree_is_quicker(space, slice(offsets[group], offsets[group + 1])):
            return ProductSearch(space, offsets)
    tree = build_tree(space.values[: offsets[-1]], offsets, space.metric, space.categorical)
    return TreeSearch(tree, space.values)


def search_in(space: Space, offsets: np.ndarray, has_new_rows: bool) -> NeighborSearch:
    """If it `has_new_rows`, the second half of the groups are the new rows of the first half."""
    if not has_new_rows:
        return NeighborSearch(space, offsets)
    groups = len(offsets) // 2
    return NeighborSearch(space, offsets[: groups + 1], np.repeat(np.arange(groups), np.diff(offsets[groups:])))


def index_of(values: np.ndarray, offsets: np.ndarray, categorical: np.ndarray) -> PointTree | list[LevelTree]:
    """For `nearest_in`, under Euclidean distance."""
    return level_trees(values, offsets, EUCLIDEAN, categorical) or build_tree(values, offsets, EUCLIDEAN, categorical)


def nearest_in(
    index: PointTree | list[LevelTree], queries: np.ndarray, k: int, query_groups: np.ndarray | None = None
) -> Neighbors:
    """The k rows nearest to each of the (m, d) `queries`, among those of its group.

    A missing value counts for nothing, and a category counts 1 where it differs, under Euclidean distance too.
    """
    groups = np.zeros(len(queries), np.int64) if query_groups is None else query_groups.astype(np.int64)
    tree = index if isinstance(index, PointTree) else index[0].tree
    find = TreeSearch(index, queries) if isinstance(index, PointTree) else LevelSearch(index, queries)
    alone = partial(find, together=False)
    search = partial(_visit_nearest, alone, tree.metric, np.arange(len(queries)), groups, False, len(tree.points))
    return _gathered(search, len(queries), k)


def _visit_nearest(
    find: Callable[[Shortlists], None],
    metric: int,
    order: np.ndarray,
    groups: np.ndarray,
    own: bool,
    steps: int,
    k: int,
    visit: Callable[[Shortlists], None],
    beyond: float = -1.0,
) -> None:
    def search_block(start: int, stop: int) -> None:
        find(lists := for_nearest(order[start:stop], groups[start:stop], k, own, beyond))
        settle_all(lists)
        distances = np.ascontiguousarray(lists.distances[:, :k])
        make_full(distances.ravel(), metric)
        visit(lists._replace(distances=distances))

    parallel_blocks(search_block, len(order), _block_size(steps + 1000 * k))


def require_room(queries: int, k: int, size: int) -> None:
    """Refuses unless memory holds `k` neighbours of `size` bytes for each query."""
    require_memory(queries * k * size, f"{k:,} neighbours for each of {queries:,} rows", "lower k")


def _gathered(visit_nearest: Callable[..., None], queries: int, k: int) -> Neighbors:
    require_room(queries, k, 12)
    found = Neighbors(np.empty((queries, k), np.int32), np.empty((queries, k)))
    visit_nearest(k, lambda lists: _copy_out(lists, found))
    return found


@borrowing_kernel
def _copy_out(lists: Shortlists, found: Neighbors) -> None:
    for slot in range(len(lists.queries)):
        rows, distances = found.rows[lists.queries[slot]], found.distances[lists.queries[slot]]
        for rank in range(lists.k):
            row = lists.rows[slot, rank]
            rows[rank], distances[rank] = -1 if row == NO_ROW else row, lists.distances[slot, rank]


def _block_size(steps: int) -> int:
    """How many queries of about `steps` operations take a fraction of a second, and fit the cache."""
    return min(max(_STEPS_A_BLOCK // (steps + 1) // 8 * 8, 8), 2048 if steps < 2**16 else 512)


def reduced_radii(radii: np.ndarray, metric: int) -> np.ndarray:
    """The greatest reduced distance that is within each radius."""
    if metric == HAVERSINE:
        half_angles = np.minimum(radii / (2 * EARTH_RADIUS), np.pi / 2)
        return np.where(half_angles < np.pi / 2, 4 * np.sin(half_angles) ** 2, np.inf)
    if metric != EUCLIDEAN:
        return radii * (2.0 if metric == COSINE else 1.0)
    with np.errstate(over="ignore"):
        squares = radii * radii
        # Up to three doubles share a square root.
        for _ in range(2):
            above = np.nextafter(squares, np.inf)
            squares = np.where(np.sqrt(above) <= radii, above, squares)
    return squares
