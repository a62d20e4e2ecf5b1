"""What the tree methods share: their arrays in a model, and the checks, scores and SQL that come from those."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar

from duckmine.encode.feature_set import FeatureSet
from duckmine.models.applying.contributions import TreeExplainer
from duckmine.models.fitting.sample import Sample
from duckmine.models.inputs.preparation import Arrays, Damaged, require
from duckmine.models.model import Explainer, Method, Model, Scorer
from duckmine.runtime.errors import UserError
from duckmine.runtime.job import require_memory
from duckmine.runtime.lazy import np

if TYPE_CHECKING:
    from duckmine.kernels.trees.arrays import Trees
    from duckmine.kernels.trees.growth import Training
    from duckmine.kernels.trees.state import Harvest

# Finding a split takes time in proportion to the classes, and each node stores a share for each.
MOST_CLASSES = 1_000


def presorted(sample: Sample, copies: int) -> Training:
    """`copies` is 1 if trees grow in runs of their own, and 0 for a lone tree, which needs none."""
    from duckmine.kernels.trees.growth import presort, stays_sparse

    if sample.classes > MOST_CLASSES:
        raise UserError(f"the target has {sample.classes:,} classes, over a tree's {MOST_CLASSES:,}; merge some")
    values, terms = sample.features.values, sample.features.sparse
    width = values.shape[1] + (0 if terms is None or stays_sparse(terms) else terms.shape[1])
    require_memory(
        8 * len(values) * width * (2 + copies),
        f"growing trees on {len(values):,} rows of {width:,} features and terms",
        "use fewer of those (min_docs keeps fewer terms)",
    )
    training = presort(values, sample.features.categorical, sample.targets, sample.classes, terms)
    return replace(training, for_one_tree=not copies)


def arrays_of(trees: Harvest, training: Training) -> Arrays:
    """Trees as a model stores them, with each feature's share of each one's fall in impurity."""
    from duckmine.kernels.trees.arrays import flatten

    flat = flatten(trees)._replace(
        values=np.ldexp(trees.values, -training.exponent) if training.exponent else trees.values
    )
    width, owners = len(training.categorical), np.cumsum(trees.nodes["depth"] == 0) - 1
    cells = np.repeat(owners * width, trees.nodes["rule_count"]) + trees.rules["feature"]
    gains = np.bincount(cells, trees.rules["credit"], (owners[-1] + 1) * width).reshape(-1, width)
    totals = gains.sum(axis=1, keepdims=True)
    return flat._asdict() | {"importances": gains / np.where(totals > 0, totals, 1.0)}


def joined(trees: Sequence[Arrays]) -> Arrays:
    return {name: np.concatenate([tree[name] for tree in trees]) for name in trees[0]}


def trees_of(model: Model) -> Trees:
    from duckmine.kernels.trees.arrays import Trees

    return Trees(*(model[name] for name in Trees._fields))


def side_by_side(models: Sequence[Model], values: list[np.ndarray]) -> tuple[Trees, np.ndarray]:
    """The trees of all models, with those `values` at their nodes, and where each model's begin and the last's end."""
    from duckmine.kernels.trees.arrays import Trees

    if sum(len(model["nodes"]) + len(model["rules"]) for model in models) >= 2**31:
        raise UserError("the trees have over two billion nodes and rules; use the models of fewer groups at once")
    widest = max(own.shape[1] for own in values)
    each = [trees_of(model)._replace(values=_widened(own, widest)) for model, own in zip(models, values, strict=True)]
    trees = each[0] if len(each) == 1 else Trees(*map(np.concatenate, zip(*each, strict=True)))
    return trees, np.cumsum([0, *map(tree_count, models)])


def tree_count(model: Model) -> int:
    return len(model["nodes"]) - 2 * split_count(model)


def split_count(model: Model) -> int:
    return int(np.count_nonzero(trees_of(model).rule_counts))


def level_counts_of_inputs(model: Model) -> np.ndarray:
    """For each of `model.names`; -1 for a number."""
    levels = np.full(len(model.names), -1)
    levels[: len(model.preparation.dense)] = model.preparation.level_counts
    return levels


def check_trees(model: Model, level_counts: np.ndarray, values_a_node: int, least_size: int = 1) -> int:
    """Refuse arrays that are not whole trees over inputs with those levels, and count the trees."""
    from duckmine.kernels.trees.arrays import check_rules, count_whole_trees

    nodes, rules = model.expect("nodes", int, None), model.expect("rules", int, None)
    model.expect("values", float, len(nodes), values_a_node)
    thresholds, levels = model.expect("thresholds", float, len(rules)), model.expect("levels", int, None)
    try:
        trees = count_whole_trees(nodes, rules, least_size, model.rows)
        check_rules(rules, thresholds, levels, level_counts)
    except ValueError as fault:
        raise Damaged(str(fault)) from None
    return trees


class TreeMethod(Method):
    """The score of a row is the sum of `leaf_values` over the leaves that it reaches, passed through `finish`."""

    takes_gaps = True
    has_steps: ClassVar[bool] = False
    """If so, a node's value is no prediction, but a step that is added to a score."""

    def leaf_values(self, model: Model) -> np.ndarray:
        return model["values"]

    def finish(self, sums: np.ndarray, tree_counts: np.ndarray, class_counts: np.ndarray) -> np.ndarray:
        return sums / tree_counts[:, None]

    def node_predictions(self, model: Model, tree: int, values: np.ndarray) -> list[str | None]:
        """Gives some nodes' predictions as text. Trees are numbered from 0."""
        return [model.labels[own.argmax()] if model.labels else repr(float(own[0])) for own in values]

    def smaller(self, model: Model, share: float) -> str:
        """Each figure leaves a margin, since the next trees will not be the same."""
        trees, splits = tree_count(model), int(0.4 * share * split_count(model))
        if trees == 1:
            return f"it with options := {{max_depth: {max(splits.bit_length() - 1, 1)}}}"
        depth = min(max(splits.bit_length() - 6, 1), 8)
        count = "trees" if "trees" in model.options else "rounds"
        options = {count: max(splits // (2**depth - 1) // self.trees_a_round(model), 1), "max_depth": depth}
        return "it with options := {" + ", ".join(f"{name}: {value}" for name, value in options.items()) + "}"

    def trees_a_round(self, model: Model) -> int:
        return len(model.parameters.get("baseline", [0]))

    def check(self, model: Model) -> None:
        trees, values = check_trees(model, level_counts_of_inputs(model), len(model.labels) or 1), model["values"]
        require(_within(values, 0, 1) if model.labels else np.isfinite(values), "a node's value is out of range")
        importances = model.expect("importances", float, trees, len(model.names))
        require(_within(importances, 0, 1), "an importance is out of range")

    def scorer(self, models: Sequence[Model]) -> Scorer:
        from duckmine.kernels.trees.descent import routes_of, sum_over_trees

        class_counts = np.array([len(model.labels) or 1 for model in models])
        widest = class_counts.max()
        trees, first_trees = side_by_side(models, [self.leaf_values(model) for model in models])
        routes, tree_counts = routes_of(trees), np.diff(first_trees)

        def score(features: FeatureSet, model_of_row: np.ndarray) -> np.ndarray:
            first, counts = first_trees.take(model_of_row), tree_counts.take(model_of_row)
            sums = sum_over_trees(routes, trees.values, features.values, features.sparse, first, counts)
            return self.finish(sums, counts, class_counts.take(model_of_row))

        def score_in_order(features: FeatureSet, model_of_row: np.ndarray) -> np.ndarray:
            order, outputs = np.argsort(model_of_row), np.empty((len(features), widest))
            outputs[order] = score(features[order], model_of_row[order])
            return outputs

        return score if len(models) == 1 else score_in_order

    def shares_of_leaves(self, model: Model) -> np.ndarray:
        """What each node adds, as a leaf, to the score that is explained for each class."""
        return model["values"] / tree_count(model)

    def explainer(self, models: Sequence[Model]) -> Explainer:
        return TreeExplainer(models, *side_by_side(models, list(map(self.shares_of_leaves, models))))

    def summary(self, model: Model) -> dict[str, float]:
        trees, splits = tree_count(model), split_count(model)
        return {"trees": trees, "splits": splits, "leaves": splits + trees}

    def importance(self, model: Model) -> np.ndarray:
        return model["importances"].sum(axis=0)


def tree_method(model: Model) -> TreeMethod:
    if not isinstance(model.method, TreeMethod):
        raise UserError(f"a model of method {model.method.name!r} has no tree; train a tree, a forest or boosting")
    return model.method


def _within(values: np.ndarray, low: float, high: float) -> bool:
    """False for NaN too."""
    return values.size == 0 or bool(low <= values.min() and values.max() <= high)


def _widened(values: np.ndarray, width: int) -> np.ndarray:
    return values if values.shape[1] == width else np.hstack([values, np.zeros((len(values), width - values.shape[1]))])
