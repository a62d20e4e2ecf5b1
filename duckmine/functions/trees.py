"""Reading a tree model."""

from __future__ import annotations

from duckmine.declare import Columns, Count, UserError
from duckmine.models.applying.describing import PREDICTED, SHARES, model_function
from duckmine.models.methods.trees import CP_COLUMNS, SingleTree, is_chosen
from duckmine.models.model import Model
from duckmine.models.sql.tree_text import node_rows

_MODEL = "WITH model AS (FROM train('customers', ['age', 'visits', 'region'], 'spend', 'regression_tree'{})) "


@model_function(
    returns={
        "node": "BIGINT",
        "parent": "BIGINT",
        "condition": "VARCHAR",
        "size": "BIGINT",
        "prediction": PREDICTED,
        "is_leaf": "BOOLEAN",
        "step": "DOUBLE",
        "shares": SHARES,
    },
    example=_MODEL.format("") + "FROM tree_nodes('model')",
)
def tree_nodes(model: Model, tree: Count = 1) -> Columns:
    """Lists a tree's nodes, depth first, as `node`, `parent`, `condition`, `size`, `prediction` and `is_leaf`.

    `condition` leads from the parent to the node, and `size` counts its training rows. As in rpart, the children of
    node n are 2n, which has the lower mean, and 2n + 1; a tree more than 62 deep is numbered in order instead.
    `tree` picks one tree of a forest or of boosting. In gradient boosting, `step` is what the node adds to the score,
    and a classifier's `prediction` is the class that the step favours. For other classifiers, `shares` maps each class
    to its share of the node's rows, as they were weighted in training.
    """
    nodes, classes = node_rows(model, tree), dict(zip(model.labels, model.classes.texts, strict=True))
    return {**nodes, "prediction": [classes.get(label, label) for label in nodes["prediction"]]}


@model_function(
    returns={**dict.fromkeys(CP_COLUMNS, "DOUBLE"), "nsplit": "INTEGER", "chosen": "BOOLEAN"},
    example=_MODEL.format(", options := {prune: '1se'}") + "FROM tree_cp('model')",
)
def tree_cp(model: Model) -> Columns:
    """Gives a single tree's pruning table, as R's `printcp`: `cp`, `nsplit`, `rel_error`, `xerror`, `xstd`, `chosen`.

    Each row is the tree that its `cp` gives, and `chosen` marks the one in the model. Errors are shares of the
    root's. The cross-validated `xerror` and `xstd` are NULL unless the model has the option `prune` or `folds`.
    """
    if not isinstance(model.method, SingleTree):
        raise UserError(
            f"a model of method {model.method.name!r} has no pruning table; "
            "train a 'regression_tree' or a 'classification_tree'"
        )
    columns = dict(zip(CP_COLUMNS, model["cp_table"].T, strict=True))
    return columns | {"nsplit": columns["nsplit"].astype(int), "chosen": is_chosen(model)}
