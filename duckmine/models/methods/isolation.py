"""The isolation forest as a model, whose prediction is `iforest_score`."""

from __future__ import annotations

from typing import Annotated

from duckmine.encode.feature_set import FeatureSet
from duckmine.models.fitting.sample import Sample
from duckmine.models.inputs.preparation import Arrays, require
from duckmine.models.inputs.vocabulary import level_counts_of
from duckmine.models.methods.stored_trees import TreeMethod, check_trees, level_counts_of_inputs, tree_count, trees_of
from duckmine.models.model import Model
from duckmine.models.sql.formulas import Formula, SqlInput, any_of, number
from duckmine.models.sql.tree_text import TreeSql
from duckmine.plan.kinds import up_to
from duckmine.runtime.errors import TooFewRows
from duckmine.runtime.job import require_memory
from duckmine.runtime.lazy import np

TreeCount = Annotated[int, up_to(1_000_000)]

_BYTES_A_TREE = 20_000  # four copies of one on 256 rows


def has_a_value(features: FeatureSet) -> np.ndarray:
    """The rows that can be scored."""
    return ~np.isnan(features.values).all(axis=1) | (features.sparse is not None)


def require_room_for(trees: int) -> None:
    require_memory(trees * _BYTES_A_TREE, f"a model of {trees:,} trees", "lower trees")


class IsolationForest(TreeMethod):
    """A node's value is the depth at which its rows would be alone. No training row reaches a node of size 0."""

    name, task = "isolation_forest", "outliers"
    needs_order = False

    def fit(self, sample: Sample, trees: TreeCount = 100) -> Arrays:
        from duckmine.kernels.isolation.forest import IsolationTrees

        features = sample.features[has_a_value(sample.features)].with_terms_as_columns()
        if len(features) < 2:
            raise TooFewRows(2, len(features))
        if not features.values.size:
            raise TooFewRows(1, 0, unit="terms")
        require_room_for(trees)
        return IsolationTrees(features.values, level_counts_of(features), trees, sample.seed).stored._asdict()

    def check(self, model: Model) -> None:
        check_trees(model, level_counts_of_inputs(model), 1, least_size=0)
        require(model["nodes"][0] >> 4 > 1, "a tree has one row")
        require(np.isfinite(model["values"]) & (model["values"] >= 0), "a depth is out of range")

    def leaf_values(self, model: Model) -> np.ndarray:
        from duckmine.kernels.isolation.forest import exponent_of_a_step

        return model["values"] * exponent_of_a_step(trees_of(model).nodes[0] >> 4, tree_count(model))

    shares_of_leaves = leaf_values

    def finish(self, sums: np.ndarray, tree_counts: np.ndarray, class_counts: np.ndarray) -> np.ndarray:
        return np.exp(sums)

    def is_exponential(self, model: Model) -> bool:
        return True

    def can_score(self, features: FeatureSet) -> np.ndarray:
        return has_a_value(features)

    def importance(self, model: Model) -> np.ndarray:
        """How much of the variation in the training rows' depths lies between the sides of each input's cuts."""
        from duckmine.kernels.trees.arrays import right_offsets

        trees, depths = trees_of(model), model["values"][:, 0]
        splits, sizes = np.flatnonzero(trees.rule_counts), trees.sizes
        left, right = splits + 1, splits + right_offsets(trees.rule_counts)[splits]
        squares = sizes[left] * sizes[right] / np.maximum(sizes[splits], 1) * (depths[left] - depths[right]) ** 2
        first_rules = (trees.rule_counts.cumsum() - trees.rule_counts)[splits]
        return np.bincount(trees.features[first_rules], squares, len(model.names)).astype(float)

    def formula(self, model: Model, columns: list[SqlInput]) -> Formula:
        from duckmine.kernels.isolation.forest import exponent_of_a_step

        depths = TreeSql(model, columns).total(model["values"][:, 0])
        exponent = exponent_of_a_step(trees_of(model).nodes[0] >> 4, tree_count(model))
        has_value = any_of([f"{column.sql} IS NOT NULL" for column in columns])
        return Formula([f"CASE WHEN {has_value} THEN exp({number(exponent)} * {depths}) END"])
