"""Silhouettes (Rousseeuw, 1987), exactly and with no matrix of distances.

Several labellings of the same rows share one pass over the pairs, and copies of a row are measured once.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from duckmine.kernels.clustering.distance_sums import TILE, by_kind, fill_tile, sum_run
from duckmine.kernels.clustering.kmeans_parts import Part, label_means, survey_of
from duckmine.kernels.compile.decorators import borrowing_inline, borrowing_kernel
from duckmine.kernels.compile.vectors import aligned_zeros
from duckmine.kernels.space.metrics import COSINE, Space, as_space, space_of
from duckmine.kernels.space.search_space import distinct_points, in_safe_units, point_hashes, without_empty_rows
from duckmine.runtime.job import checkpoint
from duckmine.runtime.parts import MemoryParts
from duckmine.runtime.threads import parallel_map

_TASK = 2**22  # this many values against one tile take a few hundredths of a second


class _LabelRuns(NamedTuple):
    """Run r is the points `offsets[r] : offsets[r + 1]`, which agree in group and in every label.

    Group g has the runs `of_group[g] : of_group[g + 1]`. Labelling l puts run r in its group's cluster
    `clusters[l, r]`, of `sizes[l, r]` rows.
    """

    offsets: np.ndarray
    of_group: np.ndarray
    of_point: np.ndarray
    clusters: np.ndarray
    sizes: np.ndarray


@borrowing_inline
def _width(own: float, other: float, size: float) -> float:
    """Gives a point's silhouette width, from its total distance to its own cluster of `size` rows and its least mean
    distance to another.
    """
    if other == np.inf:
        return np.nan
    within = own / (size - 1)
    return 0.0 if size == 1 or within == other else (other - within) / max(within, other)


@borrowing_kernel
def _widths(own: np.ndarray, other: np.ndarray, sizes: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(out)):
        out[row] = _width(own[row], other[row], sizes[row])


@borrowing_kernel
def _measure_tiles(
    tiles: np.ndarray,
    space: Space,
    kinds: tuple[Space | None, Space | None, Space | None],
    weights: np.ndarray,
    runs: _LabelRuns,
    tile: np.ndarray,
    sums: np.ndarray,
    out: np.ndarray,
) -> None:
    """`tiles` has a group and a first point for each. `sums` has room for a group's runs, and for its clusters."""
    of_run, of_cluster = sums[0], sums[1]
    for index in range(len(tiles)):
        group, first = tiles[index, 0], tiles[index, 1]
        base, stop = runs.of_group[group], runs.of_group[group + 1]
        count = min(TILE, runs.offsets[stop] - first)
        fill_tile(tile, space, first, count, 1.0)
        for run in range(base, stop):
            start, end = runs.offsets[run], runs.offsets[run + 1]
            sum_run(tile, first, count, kinds[0], kinds[1], kinds[2], weights, start, end, of_run[run - base])
        fill_tile(tile, space, first, count, 0.0)
        for labelling in range(len(out)):
            clusters, sizes = runs.clusters[labelling], runs.sizes[labelling]
            for lane in range(count):
                for run in range(stop - base):
                    of_cluster[run, lane] = 0.0
                for run in range(base, stop):
                    of_cluster[clusters[run], lane] += of_run[run - base, lane]
                own, nearest = runs.of_point[first + lane], np.inf
                for run in range(base, stop):
                    if clusters[run] != clusters[own]:
                        nearest = min(nearest, of_cluster[clusters[run], lane] / sizes[run])
                out[labelling, first + lane] = _width(of_cluster[clusters[own], lane], nearest, sizes[own])


def _runs_of(keys: np.ndarray, rows: np.ndarray, offsets: np.ndarray) -> _LabelRuns:
    """Describes the runs of equal labels.

    Each has its group and labels as a column of `keys`, and its number of `rows`.
    """
    of_group = np.searchsorted(keys[0], np.arange(keys[0, -1] + 2))
    clusters, sizes = np.empty(keys[1:].shape, np.int64), np.empty(keys[1:].shape)
    for labelling, labels in enumerate(keys[1:]):
        overall = np.unique_inverse(keys[0] << 32 | labels).inverse_indices
        clusters[labelling] = overall - np.minimum.reduceat(overall, of_group[:-1])[keys[0]]
        sizes[labelling] = np.bincount(overall, rows)[overall]
    return _LabelRuns(offsets, of_group, np.repeat(np.arange(len(rows)), np.diff(offsets)), clusters, sizes)


def _by_pairs(space: Space, offsets: np.ndarray, labellings: np.ndarray) -> np.ndarray:
    keys = np.vstack([np.repeat(np.arange(len(offsets) - 1), np.diff(offsets)), labellings])
    order = np.lexsort(keys[::-1])
    starts = np.flatnonzero(np.concatenate([[True], np.diff(keys[:, order]).any(axis=0), [True]]))
    points = distinct_points(as_space(space.matrix[order], space.metric, space.categorical), starts)
    runs = _runs_of(keys[:, order[starts[:-1]]], np.diff(starts), points.offsets)

    bounds = runs.offsets[runs.of_group]
    group_of_point = np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))
    firsts = np.flatnonzero((np.arange(bounds[-1]) - bounds[group_of_point]) % TILE == 0)
    tiles, widths = np.column_stack([group_of_point[firsts], firsts]), np.empty((len(labellings), bounds[-1]))
    costs = np.diff(bounds)[tiles[:, 0]] * (8 + space.matrix.size / len(order))

    copies = np.bincount(points.point_of_row).astype(float)

    def measure(some: np.ndarray) -> None:
        tile = aligned_zeros((len(space.categorical) + 2, TILE))
        sums = np.empty((2, np.diff(runs.of_group[some[0, 0] : some[-1, 0] + 2]).max(), TILE))
        _measure_tiles(some, points.space, by_kind(points.space), copies, runs, tile, sums, widths)

    parallel_map(measure, np.split(tiles, 1 + np.flatnonzero(np.diff(np.cumsum(costs) // _TASK))))
    return widths[:, points.point_of_row[np.argsort(order)]]


def _by_means(values: Any, labels: np.ndarray) -> np.ndarray:
    """Cosine distance is half a squared distance, whose mean over a cluster follows from its mean and variance."""
    labels = np.unique_inverse(labels).inverse_indices
    part, sizes = Part(values, "euclidean", labels), np.bincount(labels).astype(float)
    survey = survey_of(MemoryParts([part]))
    own, other, widths = np.empty(len(labels)), np.full(len(labels), np.inf), np.empty(len(labels))
    for cluster, mean in enumerate(label_means(MemoryParts([part]), survey, len(sizes))):
        checkpoint()
        squares, members = part.squared_distances(survey.frame, mean[None]), labels == cluster
        squares += squares[members].mean()
        own[members] = squares[members] * sizes[cluster]
        np.minimum(other, squares, out=other, where=~members)
    _widths(own, other, sizes[labels], widths)
    return widths


def silhouettes(space: Space, offsets: np.ndarray, labellings: np.ndarray) -> np.ndarray:
    """For (m, n) `labellings` from 0, the (m, n) widths within each group; NaN where a group has one cluster."""
    space = without_empty_rows(in_safe_units(space, offsets)[0])
    clusters, sizes = labellings.max() + 1, np.diff(offsets)
    few_means = space.metric == COSINE and clusters * len(space.categorical) <= 2**24
    by_means = few_means & (sizes >= 1000 + 32 * clusters)
    if not by_means.any():
        return _by_pairs(space, offsets, labellings)
    widths, rest = np.empty(labellings.shape), np.repeat(~by_means, sizes)
    for group in np.flatnonzero(by_means):
        rows = slice(offsets[group], offsets[group + 1])
        widths[:, rows] = parallel_map(partial(_by_means, space.matrix[rows]), list(labellings[:, rows]))
    if rest.any():
        others = as_space(space.matrix[rest], COSINE, space.categorical)
        widths[:, rest] = _by_pairs(others, np.append(0, np.cumsum(sizes[~by_means])), labellings[:, rest])
    return widths


def mean_silhouettes(values: Any, metric: str, offsets: np.ndarray, labellings: np.ndarray, sample: int) -> np.ndarray:
    """The (m, groups) mean widths of numeric rows, on a `sample` of at most that many from each group."""
    sizes, numeric = np.diff(offsets), np.zeros(values.shape[1], bool)
    space = space_of(values, metric, numeric)
    if sample < sizes.max():
        # Even steps through the hash order take copies in their right proportion.
        group = np.repeat(np.arange(len(sizes)), sizes)
        rank = np.arange(len(group)) - offsets[group]
        rows = np.lexsort([point_hashes(space), group])[rank * sample % sizes[group] < sample]
        space, labellings = as_space(space.matrix[rows], space.metric, numeric), labellings[:, rows]
        sizes = np.minimum(sizes, sample)
        offsets = np.append(0, np.cumsum(sizes))
    return np.add.reduceat(silhouettes(space, offsets, labellings), offsets[:-1], axis=1) / sizes
