"""The scores of boosted models, and the contributions to them. Each output has trees and level means of its own."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from duckmine.encode.feature_set import FeatureSet
from duckmine.models.applying.contributions import TreeExplainer, entries_of, log_odds_weights
from duckmine.models.boosting.binning import MOST_LEVELS
from duckmine.models.inputs.preparation import starts
from duckmine.models.methods.stored_trees import side_by_side, tree_count, trees_of
from duckmine.models.model import Contributions, Model
from duckmine.runtime.lazy import np

if TYPE_CHECKING:
    from duckmine.kernels.trees.arrays import Trees


def by_means(model: Model) -> dict[int, slice]:
    """For each large category, its place in `level_means`: a number for each level, and one for an unseen level."""
    levels = model.preparation.level_counts
    large = np.flatnonzero(levels > MOST_LEVELS)
    bounds = np.append(0, np.cumsum(levels[large] + 1))
    return {int(column): slice(*bounds[place : place + 2]) for place, column in enumerate(large)}


def _is_set_of_many(model: Model) -> np.ndarray:
    """For each rule, whether it lists levels of a large category, where other rules compare their means."""
    trees = trees_of(model)
    return (trees.level_counts > 0) & np.isin(trees.features, list(by_means(model)))


def with_sets_apart(model: Model) -> Trees:
    """The trees, in which such rules read an input of their own for each large category, behind all others."""
    trees, large = trees_of(model), np.array(list(by_means(model)), np.int64)
    features = trees.features.astype(np.int64)
    shifts = (len(model.names) + large.searchsorted(features) - features) * _is_set_of_many(model)
    return trees._replace(rules=trees.rules + 2 * shifts)


def _by_ranks(model: Model) -> Model:
    """Gives an equal model that reads each large category as its levels' ranks by their means.

    A tree reads one number for each input. A rank can both be compared and be looked up in a set.
    """
    from duckmine.kernels.trees.arrays import roots_of

    is_set = _is_set_of_many(model)
    if not is_set.any():
        return model
    trees, means = trees_of(model), model["level_means"]
    ranks, thresholds, levels = np.empty(means.shape), trees.thresholds.copy(), trees.levels.copy()
    tree_of_rule = roots_of(trees.rule_counts).searchsorted(np.flatnonzero(trees.rule_counts), "right") - 1
    output_of_rule = tree_of_rule * len(means) // tree_count(model)
    rule_of_level = np.arange(len(trees.rules)).repeat(trees.level_counts)
    for output in range(len(means)):
        for column, place in by_means(model).items():
            order = np.argsort(means[output, place], kind="stable")
            own = ranks[output, place] = np.argsort(order)
            is_own = (output_of_rule == output) & (trees.features == column)
            compares = is_own & ~is_set
            thresholds[compares] = means[output, place][order].searchsorted(thresholds[compares]) - 0.5
            listed = is_own[rule_of_level]
            levels[listed] = own[levels[listed] >> 1] << 1 | levels[listed] & 1
    levels = levels[np.lexsort([levels, rule_of_level])]
    return replace(
        model, parameters=model.parameters | {"level_means": ranks, "thresholds": thresholds, "levels": levels}
    )


class _Boosted:
    """All models' trees side by side. A model with fewer outputs has no trees for the others."""

    def __init__(self, models: Sequence[Model]) -> None:
        models = list(map(_by_ranks, models))
        self._trees, self._first_trees = side_by_side(models, [model["values"] for model in models])
        self._outputs = np.array([len(model["baseline"]) for model in models])
        self._counts = np.diff(self._first_trees) // self._outputs
        self._baselines = np.array([np.resize(model["baseline"], self._outputs.max()) for model in models])
        self._means = np.concatenate([model["level_means"].ravel() for model in models])
        self._strides = np.array([model["level_means"].shape[1] for model in models])
        # For each large category, where each model's means begin, and how many levels it has; -1 where it has none.
        self._places: dict[int, np.ndarray] = {}
        for index, start in enumerate(starts([model["level_means"].ravel() for model in models])[:-1]):
            for column, place in by_means(models[index]).items():
                places = self._places.setdefault(column, np.full((2, len(models)), -1))
                places[:, index] = start + place.start, place.stop - place.start - 1

    def _by_output(self, values: np.ndarray, owners: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """The values as the output's trees read them, and each row's first tree and number of trees."""
        for output in range(self._outputs.max()):
            counts = self._counts[owners] * (output < self._outputs[owners])
            first = np.where(counts > 0, self._first_trees[owners] + output * counts, -1)
            yield self._with_means(values, owners, output), first, counts

    def _with_means(self, values: np.ndarray, owners: np.ndarray, output: int) -> np.ndarray:
        replaced = values.copy() if self._places else values
        for column, places in self._places.items():
            has_means = (places[0, owners] >= 0) & (output < self._outputs[owners])
            rows = np.flatnonzero(has_means & ~np.isnan(values[:, column]))
            (start, levels), codes = places[:, owners[rows]], values[rows, column].astype(np.int64)
            start += output * self._strides[owners[rows]]
            replaced[rows, column] = self._means[start + np.where(codes < 0, levels, codes)]
        return replaced


class BoostedScores(_Boosted):
    def __init__(self, models: Sequence[Model]) -> None:
        from duckmine.kernels.boosting.quick_scorer import forest_of
        from duckmine.kernels.trees.descent import routes_of

        super().__init__(models)
        self._forest = forest_of(self._trees)
        self._routes: Any = None if self._forest else routes_of(self._trees)

    def __call__(self, features: FeatureSet, owners: np.ndarray) -> np.ndarray:
        """(rows, outputs) scores. Rows of one model are quicker side by side."""
        from duckmine.kernels.boosting.quick_scorer import sum_of_leaves
        from duckmine.kernels.trees.descent import sum_over_trees

        order: Any = np.argsort(owners) if len(self._counts) > 1 else slice(None)
        features, owners = features[order], owners[order]
        scores = np.empty((len(features), self._outputs.max()))
        for output, (values, first, counts) in enumerate(self._by_output(features.values, owners)):
            if self._forest:
                sums = sum_of_leaves(self._forest, values, features.sparse, first, counts)
            else:
                sums = sum_over_trees(self._routes, self._trees.values, values, features.sparse, first, counts)[:, 0]
            scores[order, output] = self._baselines[owners, output] + sums
        return scores


class BoostedContributions(_Boosted):
    def __init__(self, models: Sequence[Model]) -> None:
        super().__init__(models)
        self._explainer = TreeExplainer(models, self._trees, self._first_trees)
        self._class_counts = np.array([len(model.labels) for model in models])
        outputs = np.arange(self._outputs.max())
        has_output = outputs < self._outputs[:, None]
        first_trees = self._first_trees[:-1, None] + outputs * self._counts[:, None]
        self._baselines[has_output] += self._explainer.means_of(first_trees[has_output])

    def _weights(self, owners: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """Gives each output's weight. With two classes, the one output is the log odds of the second."""
        weights, counts = np.ones((len(owners), self._outputs.max() + 1)), self._class_counts[owners]
        if self._class_counts.any():
            own = log_odds_weights(classes, counts)
            weights[:, : own.shape[1]], weights[:, own.shape[1] :] = own, 0
            weights[counts == 2, 0], weights[counts == 2, 1] = weights[counts == 2, 1], 0
        return weights[:, :-1]

    def __call__(self, features: FeatureSet, owners: np.ndarray, classes: np.ndarray) -> Contributions:
        weights, rows = self._weights(owners, classes), entries_of(features)[0]
        dense: Any = 0
        terms = absent = dense
        for weight, (values, first, counts) in zip(weights.T, self._by_output(features.values, owners), strict=True):
            own = self._explainer.of_trees(replace(features, values=values), owners, first, counts, 0 * classes)
            dense = dense + own.dense * weight[:, None]
            terms = terms + own.terms * weight[rows]
            absent = absent + own.absent * weight[:, None]
        return Contributions((self._baselines[owners] * weights).sum(axis=1), dense, terms, absent)
