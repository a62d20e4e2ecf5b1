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
    from duckmine.kernels.cart.arrays import Trees
    from duckmine.kernels.cart.growth import Training
    from duckmine.kernels.cart.state import Harvest

# Finding a split takes time in proportion to the classes, and each node stores a share for each.
MOST_CLASSES = 1_000


def presorted(sample: Sample, trees_at_once: int = 1) -> Training:
    from duckmine.kernels.cart.growth import presort, stays_sparse

    if sample.classes > MOST_CLASSES:
        raise UserError(f"the target has {sample.classes:,} classes, over a tree's {MOST_CLASSES:,}; merge some")
    values, terms = sample.features.values, sample.features.sparse
    width = values.shape[1] + (0 if terms is None or stays_sparse(terms) else terms.shape[1])
    require_memory(
        8 * len(values) * width * (2 + 2 * trees_at_once),
        f"growing trees on {len(values):,} rows of {width:,} features and terms",
        "use fewer of those (min_docs keeps fewer terms)",
    )
    return presort(values, sample.features.categorical, sample.targets, sample.classes, terms)


def arrays_of(tree: Harvest, training: Training) -> Arrays:
    """One tree as a model stores it, with each feature's fall in impurity."""
    from duckmine.kernels.cart.arrays import flatten

    flat = flatten(tree)._replace(
        values=np.ldexp(tree.values, -training.exponent) if training.exponent else tree.values
    )
    gains = np.bincount(flat.features, tree.rules["credit"], len(training.categorical))
    return flat._asdict() | {"importances": gains[None] / (gains.sum() or 1.0)}


def joined(trees: Sequence[Arrays]) -> Arrays:
    return {name: np.concatenate([tree[name] for tree in trees]) for name in trees[0]}


def trees_of(model: Model) -> Trees:
    from duckmine.kernels.cart.arrays import Trees

    return Trees(*(model[name] for name in Trees._fields))


def tree_count(model: Model) -> int:
    return len(model["importances"])


def split_count(model: Model) -> int:
    return (len(model["nodes"]) - tree_count(model)) // 2


class TreeMethod(Method):
    """The score of a row is the sum of `leaf_values` over the leaves that it reaches, passed through `finish`."""

    takes_gaps = True

    def leaf_values(self, model: Model) -> np.ndarray:
        return model["values"]

    def finish(self, sums: np.ndarray, tree_counts: np.ndarray, class_counts: np.ndarray) -> np.ndarray:
        return sums / tree_counts[:, None]

    def check(self, model: Model) -> None:
        from duckmine.kernels.cart.arrays import Trees, roots_of

        nodes, rules = model.expect("nodes", int, None), model.expect("rules", int, None)
        values = model.expect("values", float, len(nodes), len(model.labels) or 1)
        thresholds, levels = model.expect("thresholds", float, len(rules)), model.expect("levels", int, None)
        trees = Trees(nodes, values, rules, thresholds, levels)
        require(len(nodes) and _within(trees.sizes, 1, model.rows), "a node's size is out of range")
        require(_within(values, 0, 1) if model.labels else np.isfinite(values), "a node's value is out of range")
        roots = roots_of(trees.rule_counts)
        require(roots[-1] == len(nodes), "a tree is incomplete")
        importances = model.expect("importances", float, len(roots) - 1, len(model.names))
        require(_within(importances, 0, 1), "an importance is out of range")
        _check_rules(trees, np.array([-1 if levels is None else len(levels) for levels in model.levels], np.int64))

    def scorer(self, models: Sequence[Model]) -> Scorer:
        from duckmine.kernels.cart.arrays import Trees, routes_of, sum_over_trees

        shape = {name: np.concatenate([m[name] for m in models]) for name in Trees._fields if name != "values"}
        first_nodes = starts([model["nodes"] for model in models])
        class_counts = np.array([len(model.labels) or 1 for model in models])
        leaf_values = np.zeros((first_nodes[-1], class_counts.max()))
        for model, first, stop, count in zip(models, first_nodes, first_nodes[1:], class_counts, strict=False):
            leaf_values[first:stop, :count] = self.leaf_values(model)
        routes = routes_of(Trees(values=leaf_values, **shape))
        first_trees = starts([model["importances"] for model in models])

        def score(features: FeatureSet, model_of_row: np.ndarray) -> np.ndarray:
            first = first_trees[model_of_row]
            counts = first_trees[model_of_row + 1] - first
            sums = sum_over_trees(routes, leaf_values, features.values, features.sparse, first, counts)
            return self.finish(sums, counts, class_counts[model_of_row])

        return score

    def summary(self, model: Model) -> dict[str, float]:
        trees, splits = tree_count(model), split_count(model)
        return {"trees": trees, "splits": splits, "leaves": splits + trees}

    def importance(self, model: Model) -> np.ndarray:
        return model["importances"].sum(axis=0)


def _within(values: np.ndarray, low: float, high: float) -> bool:
    """False for NaN too."""
    return values.size == 0 or bool(low <= values.min() and values.max() <= high)


def _check_rules(trees: Trees, levels_of_feature: np.ndarray) -> None:
    """`levels_of_feature` is -1 for a number."""
    counts, features, listed = trees.rule_counts, trees.features, trees.level_counts
    require(counts.sum() == len(features), "the nodes have another number of rules")
    require(not trees.flipped[(np.cumsum(counts) - counts)[counts > 0]].any(), "a split is flipped")
    require(features < len(levels_of_feature), "a rule's feature is out of range")
    known = levels_of_feature[features]
    for_number = (listed == 0) & np.isfinite(trees.thresholds)
    for_category = (listed >= 2) & (listed <= known) & np.isnan(trees.thresholds)
    require(np.where(known < 0, for_number, for_category), "a rule does not suit its feature")
    require(listed.sum() == len(trees.levels), "the rules have another number of levels")
    owners, codes = np.repeat(np.arange(len(listed)), listed), trees.levels >> 1
    require((codes >= 0) & (codes < known[owners]), "a level is out of range")
    require(np.diff(owners << 32 | codes) > 0, "levels are out of order")
