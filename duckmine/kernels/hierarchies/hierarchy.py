"""Agglomerative clustering of every group, by the algorithm that suits its linkage and size."""

import numpy as np

from duckmine.kernels.hierarchies.dendrogram import Dendrogram, Merges, dendrogram_of
from duckmine.kernels.hierarchies.distance_matrix import pairs_of
from duckmine.kernels.hierarchies.matrix_linkage import link_by_matrix
from duckmine.kernels.hierarchies.ordered_points import OrderedPoints
from duckmine.kernels.hierarchies.single_linkage import single_merges
from duckmine.kernels.hierarchies.ward_linkage import ward_merges
from duckmine.kernels.space.metrics import EUCLIDEAN, Space
from duckmine.runtime.job import current_job, require_memory
from duckmine.runtime.threads import parallel_map

# A matrix is quicker than a k-d tree while it stays in cache, or while there are few points for each column.
_FEW_POINTS, _FEW_POINTS_A_COLUMN = 1000, 64


def agglomerate(points: OrderedPoints, linkage: str) -> Dendrogram:
    merges, starts, sizes = Merges.empty(points.offsets[-1]), points.offsets[:-1], np.diff(points.offsets)
    by_tree = sizes > _most_for_matrix(points.space, linkage)
    if by_tree.any():
        size = 8 * sizes[by_tree].sum() * (5 * points.space.values.shape[1] + 24)
        require_memory(size, f"the tree of {sizes[by_tree].sum():,} distinct rows", "use fewer rows or features")
        parallel_map(lambda group: _link_by_tree(points, group, linkage, merges), np.flatnonzero(by_tree).tolist())
    if not by_tree.all():
        pairs = pairs_of(points.space, points.offsets, points.weights, triangle=True)
        link_by_matrix(pairs, starts[~by_tree], sizes[~by_tree], linkage, merges)
    return dendrogram_of(points, merges)


def _most_for_matrix(space: Space, linkage: str) -> float:
    if linkage not in {"ward", "single"} or space.metric != EUCLIDEAN or space.is_sparse:
        return np.inf
    fitting = (current_job().memory_limit / 8) ** 0.5
    return min(max(_FEW_POINTS, _FEW_POINTS_A_COLUMN * space.values.shape[1]), fitting)


def _link_by_tree(points: OrderedPoints, group: int, linkage: str, merges: Merges) -> None:
    start, stop = points.offsets[group : group + 2]
    values = points.space.values[start:stop]
    found = ward_merges(values, points.weights[start:stop]) if linkage == "ward" else single_merges(values)
    order = np.argsort(found.height, kind="stable")
    merges.first[start : stop - 1] = start + found.first[order]
    merges.second[start : stop - 1] = start + found.second[order]
    merges.height[start : stop - 1] = np.sqrt(found.height[order])
