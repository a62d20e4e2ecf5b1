"""Single regression and classification trees, with the options and defaults of R's rpart."""

from __future__ import annotations

from typing import Any, ClassVar, Literal

from duckmine.models.fitting.entities import Entities
from duckmine.models.fitting.sample import Sample
from duckmine.models.inputs.preparation import Arrays, require
from duckmine.models.methods.stored_trees import TreeMethod, arrays_of, presorted, split_count, tree_count
from duckmine.models.model import Model
from duckmine.models.sql.formulas import Formula, SqlInput, choice
from duckmine.models.sql.tree_text import TreeSql
from duckmine.plan.kinds import Count, FoldCount, NonNegative
from duckmine.runtime.errors import TooFewRows
from duckmine.runtime.lazy import np

CP_COLUMNS = ("cp", "nsplit", "rel_error", "xerror", "xstd")


class SingleTree(TreeMethod):
    grid: ClassVar = {"cp": [0.03, 0.01, 0.003, 0.001], "min_leaf": [7, 30]}

    def fit(
        self,
        sample: Sample,
        min_split: Count | None = None,
        min_leaf: Count | None = None,
        cp: NonNegative = 0.01,
        max_depth: Count = 30,
        prune: Literal["1se", "min"] | None = None,
        folds: FoldCount | None = None,
    ) -> Arrays:
        from duckmine.kernels.trees.pruning import PrunableTree, cross_validated_risks, root_risk
        from duckmine.kernels.trees.state import Limits

        folds = folds or (10 if prune else 0)
        if folds and len(sample) < 2:
            raise TooFewRows(2, len(sample), "cross-validating a tree")
        training = presorted(sample, min(folds, 1))
        # As in rpart, either size follows from the other.
        min_split = min_split or (3 * min(min_leaf, len(sample)) if min_leaf else 20)
        min_leaf = min(min_leaf or max(round(min_split / 3), 1), len(sample))
        limits = Limits(min_split, min_leaf, max_depth, len(training.categorical), 0.0, True)
        risk = root_risk(training, sample.weights) or 1.0
        tree = PrunableTree(training, sample.weights, limits, min(cp, 1.0) * risk)
        table = np.full((len(tree.prices), len(CP_COLUMNS)), np.nan)
        table[:, 0] = np.append(tree.prices[:-1] / risk, cp)
        table[:, 1] = tree.leaf_sums(np.ones(len(tree.risks)), tree.prices) - 1
        table[:, 2] = tree.leaf_sums(tree.risks / risk, tree.prices)
        if folds:
            held_out = cross_validated_risks(training, sample.weights, limits, tree.prices, _places(sample) % folds)
            table[:, 3:] = np.column_stack(held_out) / risk
        chosen = _chosen_row(table[:, 3], table[:, 4], prune)
        return arrays_of(tree.pruned(tree.prices[chosen]), training) | {"cp_table": table}

    def holds_rows_out(self, options: dict[str, Any]) -> bool:
        return bool(options["prune"] or options["folds"])

    def check(self, model: Model) -> None:
        super().check(model)
        splits = model.expect("cp_table", float, None, len(CP_COLUMNS))[:, 1]
        require(tree_count(model) == 1, "it has several trees")
        require((splits >= 0) & (splits < model.rows) & (splits == np.floor(splits)), "cp_table is out of range")
        require(np.count_nonzero(splits == split_count(model)) == 1, "cp_table lacks the tree")

    def summary(self, model: Model) -> dict[str, float]:
        row = dict(zip(CP_COLUMNS, model["cp_table"][is_chosen(model)][0].tolist(), strict=True))
        figures = super().summary(model) | {name: row[name] for name in ("cp", "rel_error")}
        figures |= {} if np.isnan(row["xerror"]) else {"xerror": row["xerror"]}
        return figures | ({} if model.labels else {"r2": 1 - row["rel_error"]})

    def formula(self, model: Model, columns: list[SqlInput]) -> Formula:
        sql, values = TreeSql(model, columns), model["values"]
        if not model.labels:
            return Formula(sql.filled(values[:, 0]))
        (commonest,) = sql.filled(values.argmax(axis=1), choice)
        return Formula([sql.filled(shares)[0] for shares in values.T], lambda _: commonest)


def _places(sample: Sample) -> np.ndarray:
    """In a shuffle, which the sample already is. The rows of an entity share a place."""
    places = np.arange(len(sample))
    if sample.identifiers is None:
        return places
    hashes = Entities(sample.identifiers.values[:, 0], []).hashes(places.astype(np.uint64))
    distinct, places = np.unique(hashes, return_inverse=True)
    if len(distinct) < 2:
        raise TooFewRows(2, len(distinct), "cross-validating a tree", "sets of rows")
    return places


def _chosen_row(errors: np.ndarray, deviations: np.ndarray, prune: str | None) -> int:
    """The smallest tree whose error is the least, or within one standard error of that; unpruned, the largest."""
    if prune is None:
        return len(errors) - 1
    best = int(np.argmax(errors <= errors.min() + 1e-12))
    return int(np.argmax(errors <= errors[best] + deviations[best])) if prune == "1se" else best


def is_chosen(model: Model) -> np.ndarray:
    """Which row of the pruning table is the stored tree."""
    return model["cp_table"][:, 1] == split_count(model)


class RegressionTree(SingleTree):
    name, task = "regression_tree", "regression"


class ClassificationTree(SingleTree):
    name, task = "classification_tree", "classification"
