"""`nearest_cluster.cheapest_partner` for many points at once, where a tree prunes little.

As in product_search.py, every pair is screened by a float32 dot product, and the few that pass are measured.
"""

from typing import Any

import numpy as np

from duckmine.kernels.compile.decorators import borrowing_inline, borrowing_kernel
from duckmine.kernels.compile.vectors import lowest_bit
from duckmine.kernels.hierarchies.nearest_cluster import Partners
from duckmine.kernels.similarity.effort import require_time, tree_effort
from duckmine.kernels.similarity.point_tree import PointTree
from duckmine.kernels.similarity.product_search import (
    QUERIES,
    TILE,
    Tiles,
    add_product,
    load_tile,
    negated_queries,
    products,
    rows_at_most,
    scattered,
    squared_distance,
    tiles_of,
)
from duckmine.runtime.threads import parallel_blocks

_FEW_COLUMNS = 8
# Ward and single linkage both measure about this many pairs for each n² of their n points.
_PASSES = 2


def products_are_quicker(tree: PointTree, values: np.ndarray) -> bool:
    """Tells whether dot products of all pairs are quicker than the `tree` of the `values`.

    If neither would finish, the work is refused.
    """
    count, columns = values.shape
    if columns <= _FEW_COLUMNS:
        return False
    effort = tree_effort(tree, values, k=4)
    require_time(
        min(effort, 1) * _PASSES * count * values.size,
        f"the hierarchy of {count:,} distinct rows with {columns:,} features",
        "use kmeans, by, a sample of the rows, or fewer features, such as those of pca",
    )
    return effort > 1


def cheapest_partners(candidates: Partners, points: np.ndarray, costs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each point's partner and its cost, or -1 and its entry of `costs` if none costs less."""
    count, partners = len(candidates.centers), np.full(len(points), -1)
    tiles = tiles_of(candidates.centers, np.array([0, count]))
    lightness = np.full(len(tiles.halves), np.nan, np.float32)
    lightness[:count] = candidates.lightness[:count]
    order = scattered(np.arange(len(tiles.rough)))

    def search(start: int, stop: int) -> None:
        found = points[start:stop], partners[start:stop], costs[start:stop]
        _search_tiles(tiles, lightness, order, negated_queries(tiles, points[start:stop]), candidates, found)

    parallel_blocks(search, len(points), QUERIES * min(32, 2 + 2**30 // candidates.centers.size))
    return partners, costs


@borrowing_kernel
def _search_tiles(
    tiles: Tiles, lightness: np.ndarray, order: np.ndarray, negated: np.ndarray, candidates: Partners, found: Any
) -> None:
    points, partners, costs = found
    for tile in order:
        for first in range(0, len(points), QUERIES):
            sums = products(tiles, tile, negated, first)
            for slot in range(first, min(first + QUERIES, len(points))):
                point = points[slot]
                lanes = _screen(tiles, lightness, tile, point, costs[slot], sums[slot - first])
                while lanes:
                    other = tile * TILE + lowest_bit(lanes)
                    lanes &= lanes - 1
                    if other < len(tiles.values) and candidates.label[other] != candidates.label[point]:
                        both = candidates.lightness[point] + candidates.lightness[other]
                        cost = squared_distance(tiles.values, point, other) / both
                        if cost < costs[slot]:
                            partners[slot], costs[slot] = other, cost


@borrowing_inline
def _screen(tiles: Tiles, lightness: np.ndarray, tile: int, point: int, cost: float, sums: Any) -> int:
    """A bit for each row of the tile whose squared distance may be below `cost` times the lightness of both."""
    reach = tiles.scale * cost * tiles.scale * (1 + tiles.rounding) / 2
    sums = add_product(sums, load_tile(lightness, tile * TILE), np.float32(-reach))
    return rows_at_most(tiles, sums, point, reach * lightness[point])
