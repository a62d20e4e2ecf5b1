"""The forest of one group of rows."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from duckmine.kernels.cart.arrays import Trees
from duckmine.kernels.cart.descent import routes_of, sum_over_trees
from duckmine.kernels.explaining.tree_shap import TreeShap
from duckmine.kernels.isolation.descent import add_depths
from duckmine.kernels.isolation.planting import MEAN_DEPTH, SAMPLE, Planted, plant
from duckmine.kernels.isolation.storing import as_trees
from duckmine.kernels.space.metrics import EUCLIDEAN, as_space
from duckmine.kernels.space.rounding import merge_roundings
from duckmine.kernels.space.search_space import hashes_by_group
from duckmine.runtime.job import checkpoint
from duckmine.runtime.threads import parallel_blocks, parallel_map

BLOCK = 32_768
_TREES_AT_ONCE = 128


def exponent_of_a_step(rows: int, trees: int) -> float:
    """A score is e to the power of this, times the sum of the row's depths."""
    return -np.log(2) / (trees * MEAN_DEPTH[min(rows, SAMPLE)])


class Forest:
    """From (n, d) `values` of at least two rows. `level_counts` has -1 for each number."""

    def __init__(self, values: np.ndarray, level_counts: np.ndarray, trees: int, seed: int) -> None:
        self.values, self.level_counts, self.trees, self.seed = np.array(values, order="C"), level_counts, trees, seed
        numbers = [self.values[:, column] for column in np.flatnonzero(level_counts < 0)]
        parallel_map(merge_roundings, numbers) if len(values) > BLOCK else list(map(merge_roundings, numbers))

    def _planted(self) -> Iterator[tuple[int, Planted]]:
        space = as_space(self.values, EUCLIDEAN, self.level_counts >= 0)
        order = np.argsort(hashes_by_group(space, np.array([0, len(self.values)]), self.seed))
        for first in range(0, self.trees, _TREES_AT_ONCE):
            checkpoint(first, self.trees)
            numbers = range(first, min(first + _TREES_AT_ONCE, self.trees))
            yield first, plant(self.values, self.level_counts, order, numbers, self.seed)

    @cached_property
    def stored(self) -> Trees:
        pieces = [as_trees(each, self.values, self.level_counts, first, self.seed) for first, each in self._planted()]
        return Trees(*map(np.concatenate, zip(*pieces, strict=True)))

    def _sums_for(self, rows: int) -> tuple[np.ndarray, np.ndarray]:
        """Every row starts at the first tree, and takes all."""
        return np.zeros(rows, np.int64), np.full(rows, self.trees)

    def scores(self, values: np.ndarray) -> np.ndarray:
        depths = sum_over_trees(routes_of(self.stored), self.stored.values, values, None, *self._sums_for(len(values)))
        return np.exp(depths[:, 0] * exponent_of_a_step(len(self.values), self.trees))

    def contributions(self, values: np.ndarray) -> np.ndarray:
        """The Shapley value of each of the (n, d) `values`, in steps by which it shortens its row's paths."""
        shap, found = TreeShap(self.stored), np.zeros(values.shape)
        first_tree, tree_count = self._sums_for(len(values))
        found[:, shap.inputs] = -shap(values.take(shap.inputs, axis=1), first_tree, tree_count, outputs=first_tree)
        return found

    @property
    def has_only_numbers(self) -> bool:
        return self.level_counts.max(initial=-1) < 0 and not np.isnan(self.values).any()

    def own_scores(self) -> np.ndarray:
        """For a forest that `has_only_numbers`, which needs no stored trees."""
        depths = np.zeros(len(self.values))
        for _, planted in self._planted():
            cuts = planted.features, planted.thresholds, planted.depths
            parallel_blocks(add_depths, len(depths), BLOCK, self.values, *cuts, depths)
        return np.exp(depths * exponent_of_a_step(len(depths), self.trees))
