"""Random forests and AdaBoost, with the defaults of scikit-learn."""

from __future__ import annotations

import itertools
import math
from typing import Annotated, Any, ClassVar

from duckmine.models.applying.contributions import log_odds_weights
from duckmine.models.fitting.sample import Sample
from duckmine.models.inputs.preparation import Arrays, require
from duckmine.models.methods.stored_trees import TreeMethod, arrays_of, joined, presorted, tree_count, trees_of
from duckmine.models.model import Model
from duckmine.models.sql.formulas import Formula, SqlInput, best_of, number, softmax
from duckmine.models.sql.tree_text import TreeSql
from duckmine.plan.call import Call, Kind
from duckmine.plan.kinds import Count, Number
from duckmine.runtime.errors import UserError
from duckmine.runtime.job import checkpoint, require_memory
from duckmine.runtime.lazy import np
from duckmine.runtime.threads import map_at_once

# Storing a model holds this many copies of it at once; and the least that one tree's arrays take as objects.
_COPIES, _LEAST_BYTES = 4, 1_500
# Small trees grow several to a kernel call, on about this many values in all.
_CELLS_A_BLOCK = 2**17


def _require_room(trees: int, numbers_a_tree: float, remedy: str) -> None:
    require_memory(trees * (_LEAST_BYTES + _COPIES * 8 * numbers_a_tree), f"a model of {trees:,} trees", remedy)


class _MaxFeatures(Kind):
    def check(self, name: str, value: Any, call: Call) -> Any:
        """As in scikit-learn, 1 is a count and 1.0 a share."""
        if value in ("sqrt", "log2") or (type(value) is float and 0 < value <= 1):
            return value
        expected = "a count, a share such as 0.5, 'sqrt' or 'log2'"
        return Number(expected, lambda count: count >= 1, whole=True).check(name, value, call)


def _drawn(max_features: Any, width: int) -> int:
    """How many of `width` features each split chooses among."""
    if isinstance(max_features, str):
        return max(1, math.isqrt(width) if max_features == "sqrt" else width.bit_length() - 1)
    if isinstance(max_features, float):
        return max(1, int(max_features * width))
    if max_features > width:
        raise UserError(f"max_features is {max_features:,}, but there are {width:,} features; lower it")
    return max_features


class RandomForest(TreeMethod):
    grid: ClassVar = {"min_leaf": [1, 5, 20], "max_features": [0.3, 0.7]}

    def fit(
        self,
        sample: Sample,
        trees: Count = 100,
        max_depth: Count | None = None,
        min_leaf: Count = 1,
        max_features: Annotated[Any, _MaxFeatures()] | None = None,
    ) -> Arrays:
        from duckmine.kernels.trees.ensembles import bootstrap_trees
        from duckmine.kernels.trees.pruning import trees_at_once
        from duckmine.kernels.trees.state import Limits

        training = presorted(sample, 1)
        width, remedy = len(training.categorical), "lower trees or max_depth, or raise min_leaf"
        _require_room(trees, 0, remedy)
        drawn = _drawn(max_features or ("sqrt" if sample.classes else width), width)
        min_leaf = min(min_leaf, len(sample))
        limits = Limits(2 * min_leaf, min_leaf, max_depth or len(sample), drawn, 0.0, False)
        block = 1 + _CELLS_A_BLOCK // (len(sample) * width + 1_000)

        def plant(start: int) -> Arrays:
            stop = min(start + block, trees)
            grown = bootstrap_trees(training, sample.weights, limits, sample.seed, range(start, stop))
            arrays = arrays_of(grown, training)
            _require_room(trees, sum(array.size for array in arrays.values()) / (stop - start), remedy)
            return arrays

        return joined(map_at_once(trees_at_once(training), plant, range(0, trees, block)))

    def formula(self, model: Model, columns: list[SqlInput]) -> Formula:
        sql = TreeSql(model, columns)
        means = [f"({sql.total(values)} / {number(tree_count(model))})" for values in model["values"].T]
        return Formula(means, best_of) if model.labels else Formula(means)


class RegressionForest(RandomForest):
    name, task = "regression_forest", "regression"


class ClassificationForest(RandomForest):
    name, task = "classification_forest", "classification"


class AdaBoost(TreeMethod):
    """Each tree gives its vote to one class, and probabilities are in proportion to exp(votes)."""

    grid: ClassVar = {"max_depth": [1, 2, 4]}
    name, task = "adaboost", "classification"

    def fit(self, sample: Sample, rounds: Count = 50, max_depth: Count = 1) -> Arrays:
        from duckmine.kernels.trees.ensembles import boosted_trees
        from duckmine.kernels.trees.growth import joined_harvests
        from duckmine.kernels.trees.state import Limits

        remedy, trees, votes = "lower rounds or max_depth", [], []
        _require_room(rounds, 0, remedy)
        training = presorted(sample, 1)
        limits = Limits(2, 1, max_depth, len(training.categorical), 0.0, False)
        for tree, vote in itertools.islice(boosted_trees(training, sample.weights, limits), rounds):
            trees.append(tree)
            votes.append(vote)
            _require_room(len(trees), len(training.categorical) + sum(part.nbytes for part in tree) / 8, remedy)
            checkpoint(len(trees), rounds)
        return arrays_of(joined_harvests(trees), training) | {"votes": np.array(votes)}

    def check(self, model: Model) -> None:
        super().check(model)
        votes = model.expect("votes", float, tree_count(model))
        require((votes >= 0) & (votes < 100), "votes is out of range")

    def leaf_values(self, model: Model) -> np.ndarray:
        from duckmine.kernels.trees.arrays import roots_of

        votes = np.repeat(model["votes"], np.diff(roots_of(trees_of(model).rule_counts)))
        return votes[:, None] * (model["values"].argmax(axis=1)[:, None] == np.arange(len(model.labels)))

    def shares_of_leaves(self, model: Model) -> np.ndarray:
        classes = np.arange(len(model.labels))
        return self.leaf_values(model) @ log_odds_weights(classes, np.full(len(classes), len(classes))).T

    def finish(self, sums: np.ndarray, tree_counts: np.ndarray, class_counts: np.ndarray) -> np.ndarray:
        odds = np.exp(sums - sums.max(axis=1, keepdims=True)) * (np.arange(sums.shape[1]) < class_counts[:, None])
        return odds / odds.sum(axis=1, keepdims=True)

    def importance(self, model: Model) -> np.ndarray:
        return model["votes"] @ model["importances"]

    def formula(self, model: Model, columns: list[SqlInput]) -> Formula:
        sql = TreeSql(model, columns)
        scores = [sql.total(votes) for votes in self.leaf_values(model).T]
        return Formula(scores, best_of, softmax)
