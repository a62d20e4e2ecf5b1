"""Agglomerative clustering of every group, by the algorithm that suits its linkage and size."""

import numpy as np

from duckmine.kernels.dendrogram import Dendrogram, Merges, dendrogram_of
from duckmine.kernels.distance_matrix import pairs_of
from duckmine.kernels.matrix_linkage import link_by_matrix
from duckmine.kernels.metrics import EUCLIDEAN
from duckmine.kernels.ordered_points import OrderedPoints
from duckmine.kernels.single_linkage import single_merges
from duckmine.kernels.ward_linkage import ward_merges
from duckmine.runtime.job import require_memory
from duckmine.runtime.threads import parallel_map

# Up to here a matrix stays in cache, and is quicker than a k-d tree.
_FEW_POINTS = 1000


def agglomerate(points: OrderedPoints, linkage: str) -> Dendrogram:
    merges, starts, sizes = Merges.empty(points.offsets[-1]), points.offsets[:-1], np.diff(points.offsets)
    spatial = linkage in {"ward", "single"} and points.space.metric == EUCLIDEAN and not points.space.is_sparse
    by_tree = spatial & (sizes > _FEW_POINTS)
    if by_tree.any():
        size = 8 * sizes[by_tree].sum() * (5 * points.space.values.shape[1] + 24)
        require_memory(size, f"the tree of {sizes[by_tree].sum():,} distinct rows", "use fewer rows or features")
        parallel_map(lambda group: _link_by_tree(points, group, linkage, merges), np.flatnonzero(by_tree).tolist())
    if not by_tree.all():
        link_by_matrix(pairs_of(points, triangle=True), starts[~by_tree], sizes[~by_tree], linkage, merges)
    return dendrogram_of(points, merges)


def _link_by_tree(points: OrderedPoints, group: int, linkage: str, merges: Merges) -> None:
    start, stop = points.offsets[group : group + 2]
    values = points.space.values[start:stop]
    found = ward_merges(values, points.weights[start:stop]) if linkage == "ward" else single_merges(values)
    order = np.argsort(found.height, kind="stable")
    merges.first[start : stop - 1] = start + found.first[order]
    merges.second[start : stop - 1] = start + found.second[order]
    merges.height[start : stop - 1] = np.sqrt(found.height[order])
