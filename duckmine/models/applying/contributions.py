"""Divides the scores of prepared rows among their inputs, for trees and for additive models."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

from duckmine.encode.feature_set import FeatureSet
from duckmine.models.inputs.preparation import SPARSE_KINDS, starts
from duckmine.models.model import Contributions, Model
from duckmine.runtime.lazy import np

if TYPE_CHECKING:
    from duckmine.kernels.linear.additive import AdditiveModels
    from duckmine.kernels.trees.arrays import Trees

_CELLS_AT_ONCE = 2**22


def log_odds_weights(classes: np.ndarray, class_counts: np.ndarray) -> np.ndarray:
    """(n, most classes): how the classes' scores, of which probabilities are the softmax, make one class's log odds.

    With over two classes those are the odds against the geometric mean of all.
    """
    outputs, counts = np.arange(class_counts.max(initial=1)), class_counts[:, None]
    return ((outputs == classes[:, None]) - (outputs < counts) / counts) * np.where(counts == 2, 2, 1)


def exponential_shares(baseline: np.ndarray, total: np.ndarray) -> np.ndarray:
    """The factor that makes contributions to an exponent, of this `total`, add up to the change in its power."""
    from scipy.special import exprel

    return np.exp(baseline) * exprel(total)


class TermsOf:
    """Each model's columns of the sparse matrix. Its sparse feature j has those below `ends[model, j]`."""

    def __init__(self, models: Sequence[Model]) -> None:
        is_sparse = [kind in SPARSE_KINDS for _, kind in models[0].preparation.features]
        self.count = sum(is_sparse)
        self.ends = np.array([model.preparation.arrays["sizes"][is_sparse] for model in models]).cumsum(axis=1)

    def features(self, owners: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return (columns[..., None] >= self.ends[owners]).sum(axis=-1)


def entries_of(features: FeatureSet) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The row, the column and the amount of each entry of the sparse matrix."""
    if (sparse := features.sparse) is None:
        return np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0)
    return np.repeat(np.arange(len(features)), np.diff(sparse.indptr)), sparse.indices, sparse.data


class TreeExplainer:
    """A model has the trees from its `first_trees` to the next model's."""

    def __init__(self, models: Sequence[Model], trees: Trees, first_trees: np.ndarray) -> None:
        from duckmine.kernels.trees.tree_shap import TreeShap

        # A node stands for its rows, or for their weight.
        sizes = np.concatenate([model.parameters.get("covers", model["nodes"] >> 4) for model in models])
        self._shap = TreeShap(trees, sizes.astype(float))
        self._first_trees, self._terms = first_trees, TermsOf(models)
        self._means = np.add.reduceat(self._shap.means, first_trees[:-1])

    def __call__(self, features: FeatureSet, owners: np.ndarray, classes: np.ndarray) -> Contributions:
        first = self._first_trees[owners]
        found = self.of_trees(features, owners, first, self._first_trees[owners + 1] - first, classes)
        return found._replace(baseline=self._means[owners, classes])

    def means_of(self, first_trees: np.ndarray) -> np.ndarray:
        """The mean sum of the trees from each of those to the next."""
        return np.add.reduceat(self._shap.means[:, 0], first_trees)

    def of_trees(
        self, features: FeatureSet, owners: np.ndarray, first: np.ndarray, counts: np.ndarray, outputs: np.ndarray
    ) -> Contributions:
        """Each row by its own run of trees, with a baseline of 0."""
        step = 1 + _CELLS_AT_ONCE // (len(self._shap.inputs) + 1)
        blocks = (slice(start, start + step) for start in range(0, max(len(features), 1), step))
        pieces = [self._of_block(features[b], owners[b], first[b], counts[b], outputs[b]) for b in blocks]
        return Contributions(*map(np.concatenate, zip(*pieces, strict=True)))

    def _of_block(
        self, features: FeatureSet, owners: np.ndarray, first: np.ndarray, counts: np.ndarray, outputs: np.ndarray
    ) -> Contributions:
        inputs, width = self._shap.inputs, features.values.shape[1]
        columns, terms = inputs[inputs < width], inputs[inputs >= width] - width
        values = features.values.take(columns, axis=1)
        if features.sparse is not None:
            values = np.hstack([values, features.sparse[:, terms].toarray()])
        shapley = self._shap(values, first, counts, outputs)
        dense, of_terms = np.zeros(features.values.shape), shapley[:, len(columns) :]
        dense[:, columns] = shapley[:, : len(columns)]

        rows, entries, _ = entries_of(features)
        is_read, present = np.isin(entries, terms), np.zeros(len(entries))
        cells = rows[is_read], terms.searchsorted(entries[is_read])
        present[is_read], of_terms[cells] = of_terms[cells], 0
        absent = np.zeros((len(features), self._terms.count))
        owning = self._terms.features(owners[:, None], terms)
        for feature in range(absent.shape[1]):
            absent[:, feature] = of_terms.sum(axis=1, where=owning == feature)
        return Contributions(np.zeros(len(features)), dense, present, absent)


class AdditiveExplainer:
    """An input contributes what it adds, less what it adds on average. `means` has that, model after model."""

    def __init__(self, models: Sequence[Model], stacked: AdditiveModels, means: np.ndarray) -> None:
        self._stacked, self._means, self._terms = stacked, means, TermsOf(models)
        self._class_counts = np.array([len(model.labels) for model in models])
        self._first_inputs = starts([model.names for model in models])[:-1]
        self._first_terms = self._first_inputs + len(stacked.categorical)
        self._baselines = np.nan_to_num(stacked.bias, neginf=0) + np.add.reduceat(means, self._first_inputs)
        self._means_of_sparse: np.ndarray = np.zeros((len(models), self._terms.count, means.shape[1]))
        for owner, ends in enumerate(self._terms.ends.tolist()):
            for feature, (start, end) in enumerate(pairwise([0, *ends])):
                self._means_of_sparse[owner, feature] = means[self._first_terms[owner] :][start:end].sum(axis=0)

    def __call__(self, features: FeatureSet, owners: np.ndarray, classes: np.ndarray) -> Contributions:
        from duckmine.kernels.linear.additive import weighted_addends

        weights = np.ones((len(owners), self._means.shape[1]))
        if self._class_counts.any():
            own = log_odds_weights(classes, self._class_counts[owners])
            weights[:, : own.shape[1]], weights[:, own.shape[1] :] = own, 0
        dense, inputs = np.zeros(features.values.shape), self._first_inputs[owners, None]
        weighted_addends(self._stacked, features.values, owners, weights, np.empty(8), dense)
        for output, means in enumerate(self._means.T):
            dense -= means[inputs + np.arange(len(features.names))] * weights[:, output, None]

        rows, columns, amounts = entries_of(features)
        added = (self._stacked.table[self._stacked.first[owners[rows], -1] + columns] * weights[rows]).sum(axis=1)
        usual = (self._means[self._first_terms[owners[rows]] + columns] * weights[rows]).sum(axis=1)
        absent = -(self._means_of_sparse[owners] * weights[:, None]).sum(axis=2)
        np.add.at(absent, (rows, self._terms.features(owners[rows], columns)), usual)
        return Contributions((self._baselines[owners] * weights).sum(axis=1), dense, amounts * added - usual, absent)
