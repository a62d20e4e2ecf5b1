"""Isolation forests: one group's as stored trees, and the scores of plain numbers, which need none."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from duckmine.kernels.isolation.descent import add_depths
from duckmine.kernels.isolation.planting import MEAN_DEPTH, SAMPLE, Planted, plant
from duckmine.kernels.isolation.storing import as_trees
from duckmine.kernels.space.metrics import EUCLIDEAN, as_space
from duckmine.kernels.space.rounding import merge_roundings
from duckmine.kernels.space.row_order import row_hashes
from duckmine.kernels.space.search_space import hashes_by_group
from duckmine.kernels.trees.arrays import Trees
from duckmine.kernels.trees.descent import routes_of, sum_over_trees
from duckmine.kernels.trees.tree_shap import TreeShap
from duckmine.runtime.job import checkpoint
from duckmine.runtime.side_by_side import parallel_groups
from duckmine.runtime.threads import parallel_blocks, parallel_map

_BLOCK = 32_768
_TREES_AT_ONCE = 128


def exponent_of_a_step(rows: Any, trees: int) -> Any:
    """A score is e to the power of this, times the sum of the row's depths."""
    return -np.log(2) / (trees * MEAN_DEPTH[np.minimum(rows, SAMPLE)])


def _without_roundings(values: np.ndarray, offsets: np.ndarray, columns: np.ndarray) -> None:
    """In place, and in each group by itself."""
    runs = [values[start:stop, column] for start, stop in pairwise(offsets) for column in columns]
    parallel_map(merge_roundings, runs) if len(values) > _BLOCK * len(offsets) / 2 else list(map(merge_roundings, runs))


def scores_of_numbers(values: np.ndarray, offsets: np.ndarray, trees: int, seed: int) -> np.ndarray:
    """For (n, d) `values` with none missing, which it may change. A row that is alone in its group gets NaN."""
    _without_roundings(values, offsets, np.arange(values.shape[1]))
    hashes = np.concatenate(parallel_blocks(lambda i, j: row_hashes(values[i:j], seed), len(values), _BLOCK))
    sizes, depths, level_counts = np.diff(offsets), np.zeros(len(values)), np.full(values.shape[1], -1)

    def add_group(group: int) -> None:
        rows = slice(offsets[group], offsets[group + 1])
        for _, planted in _planted(values[rows], level_counts, hashes[rows], trees, seed):
            parallel_blocks(add_depths, sizes[group], _BLOCK, values[rows], *planted[:3], depths[rows])

    parallel_groups(add_group, np.flatnonzero(sizes > 1).tolist(), sizes[sizes > 1])
    exponents = np.where(sizes > 1, exponent_of_a_step(np.maximum(sizes, 2), trees), np.nan)
    return np.exp(depths * exponents.repeat(sizes))


def _planted(
    values: np.ndarray, level_counts: np.ndarray, hashes: np.ndarray, trees: int, seed: int
) -> Iterator[tuple[int, Planted]]:
    """Some trees at a time, with the number of the first."""
    order = np.argsort(hashes)
    for first in range(0, trees, _TREES_AT_ONCE):
        checkpoint(first, trees)
        yield first, plant(values, level_counts, order, first, min(first + _TREES_AT_ONCE, trees), seed)


class IsolationTrees:
    """An isolation forest is grown from (n, d) `values` of at least two rows. `level_counts` has -1 for each number."""

    def __init__(self, values: np.ndarray, level_counts: np.ndarray, trees: int, seed: int) -> None:
        self.values, self.trees, offsets = np.array(values, order="C"), trees, np.array([0, len(values)])
        _without_roundings(self.values, offsets, np.flatnonzero(level_counts < 0))
        hashes = hashes_by_group(as_space(self.values, EUCLIDEAN, level_counts >= 0), offsets, seed)
        planted = _planted(self.values, level_counts, hashes, trees, seed)
        pieces = [as_trees(each, self.values, level_counts, first, seed) for first, each in planted]
        self.stored = Trees(*map(np.concatenate, zip(*pieces, strict=True)))

    def _sums_for(self, rows: int) -> tuple[np.ndarray, np.ndarray]:
        """Every row starts at the first tree, and takes all."""
        return np.zeros(rows, np.int64), np.full(rows, self.trees)

    def scores(self, values: np.ndarray) -> np.ndarray:
        depths = sum_over_trees(routes_of(self.stored), self.stored.values, values, None, *self._sums_for(len(values)))
        return np.exp(depths[:, 0] * exponent_of_a_step(len(self.values), self.trees))

    def contributions(self, values: np.ndarray) -> np.ndarray:
        """The Shapley value of each of the (n, d) `values`, in steps by which it shortens its row's paths."""
        shap, found = TreeShap(self.stored, self.stored.sizes.astype(float)), np.zeros(values.shape)
        first_tree, tree_count = self._sums_for(len(values))
        found[:, shap.inputs] = -shap(values.take(shap.inputs, axis=1), first_tree, tree_count, outputs=first_tree)
        return found
