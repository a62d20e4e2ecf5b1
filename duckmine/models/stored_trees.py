"""What the tree methods share: their arrays in a model, and the checks, scores and SQL that come from those."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from duckmine.core.features import FeatureSet
from duckmine.models.method import Arrays, Method, Sample, Scorer, starts
from duckmine.models.model import Model, require
from duckmine.runtime.errors import UserError
from duckmine.runtime.job import require_memory
from duckmine.runtime.lazy import np

if TYPE_CHECKING:
    from duckmine.kernels.cart_arrays import Trees
    from duckmine.kernels.cart_growth import Training
    from duckmine.kernels.cart_nodes import Harvest

# Finding a split takes time in proportion to the classes, and each node stores a share for each.
MOST_CLASSES = 1_000


def presorted(sample: Sample, trees_at_once: int = 1) -> Training:
    from duckmine.kernels.cart_growth import presort

    if sample.classes > MOST_CLASSES:
        raise UserError(f"the target has {sample.classes:,} classes, over a tree's {MOST_CLASSES:,}; merge some")
    values = sample.features.values
    require_memory(
        values.nbytes * (2 + 2 * trees_at_once),
        f"growing trees on {len(values):,} rows of {values.shape[1]:,} features and terms",
        "use fewer of those (min_docs keeps fewer terms)",
    )
    return presort(values, sample.features.categorical, sample.targets, sample.classes)


def arrays_of(tree: Harvest, training: Training) -> Arrays:
    """One tree as a model stores it, with each feature's fall in impurity."""
    from duckmine.kernels.cart_arrays import flatten

    flat = flatten(tree)._replace(
        values=np.ldexp(tree.values, -training.exponent) if training.exponent else tree.values
    )
    gains = np.bincount(flat.features, tree.rules["credit"], len(training.categorical))
    return flat._asdict() | {"importances": gains[None] / (gains.sum() or 1.0)}


def joined(trees: Sequence[Arrays]) -> Arrays:
    return {name: np.concatenate([tree[name] for tree in trees]) for name in trees[0]}


def trees_of(model: Model) -> Trees:
    from duckmine.kernels.cart_arrays import Trees

    return Trees(*(model[name] for name in Trees._fields))


def tree_count(model: Model) -> int:
    return len(model["importances"])


class TreeMethod(Method):
    """The score of a row is the sum of `leaf_values` over the leaves that it reaches, passed through `finish`."""

    takes_gaps = True

    def leaf_values(self, model: Model) -> np.ndarray:
        return model["values"]

    def finish(self, sums: np.ndarray, tree_counts: np.ndarray, class_counts: np.ndarray) -> np.ndarray:
        return sums / tree_counts[:, None]

    def check(self, model: Model) -> None:
        from duckmine.kernels.cart_arrays import roots_of
        from duckmine.kernels.cart_rules import MAX_SURROGATES

        rule_counts = model.expect("rule_counts", int, None)
        require(len(rule_counts) and _within(rule_counts, 0, 1 + MAX_SURROGATES), "rule_counts is out of range")
        roots = roots_of(rule_counts)
        require(roots[-1] == len(rule_counts), "a tree is incomplete")
        require(_within(model.expect("importances", float, len(roots) - 1, len(model.names)), 0, 1), "importances")
        require(_within(model.expect("sizes", int, len(rule_counts)), 1, model.rows), "sizes is out of range")
        values = model.expect("values", float, len(rule_counts), len(model.labels) or 1)
        require(_within(values, 0, 1) if model.labels else np.isfinite(values), "values is out of range")
        fallbacks = model.expect("fallbacks", int, int(np.count_nonzero(rule_counts)))
        require(_within(fallbacks, 0, 1), "fallbacks is out of range")
        _check_rules(model, rule_counts[rule_counts > 0])

    def scorer(self, models: Sequence[Model]) -> Scorer:
        from duckmine.kernels.cart_arrays import Trees, routes_of, sum_over_trees

        shape = {name: np.concatenate([m[name] for m in models]) for name in Trees._fields if name != "values"}
        first_nodes = starts([model["sizes"] for model in models])
        class_counts = np.array([len(model.labels) or 1 for model in models])
        leaf_values = np.zeros((first_nodes[-1], class_counts.max()))
        for model, first, stop, count in zip(models, first_nodes, first_nodes[1:], class_counts, strict=False):
            leaf_values[first:stop, :count] = self.leaf_values(model)
        routes = routes_of(Trees(values=leaf_values, **shape))
        first_trees = starts([model["importances"] for model in models])

        def score(features: FeatureSet, model_of_row: np.ndarray) -> np.ndarray:
            first = first_trees[model_of_row]
            counts = first_trees[model_of_row + 1] - first
            sums = sum_over_trees(routes, leaf_values, features.values, first, counts)
            return self.finish(sums, counts, class_counts[model_of_row])

        return score

    def summary(self, model: Model) -> dict[str, float]:
        nodes, splits = len(model["sizes"]), len(model["fallbacks"])
        return {"trees": tree_count(model), "splits": splits, "leaves": nodes - splits}

    def importance(self, model: Model) -> np.ndarray:
        return model["importances"].sum(axis=0)


def _within(values: np.ndarray, low: float, high: float) -> bool:
    """False for NaN too."""
    return values.size == 0 or bool(low <= values.min() and values.max() <= high)


def _check_rules(model: Model, rules_of_split: np.ndarray) -> None:
    count = int(rules_of_split.sum())
    features, flipped = model.expect("features", int, count), model.expect("flipped", int, count)
    require(_within(features, 0, len(model.names) - 1), "features is out of range")
    require(_within(flipped, 0, 1) and not flipped[np.cumsum(rules_of_split) - rules_of_split].any(), "flipped")
    known = np.array([0 if levels is None else len(levels) for levels in model.levels], np.int64)[features]
    listed, is_number = model.expect("level_counts", int, count), np.array([x is None for x in model.levels])[features]
    require((listed >= 2 * ~is_number) & (listed <= known), "level_counts is out of range")
    thresholds = model.expect("thresholds", float, count)
    require(np.where(is_number, np.isfinite(thresholds), np.isnan(thresholds)), "thresholds is out of range")
    codes = model.expect("levels", int, int(listed.sum())) >> 1
    require((codes >= 0) & (codes < np.repeat(known, listed)), "levels is out of range")
    require(np.diff(np.repeat(np.flatnonzero(listed), listed[listed > 0]) << 32 | codes) > 0, "levels is out of order")
