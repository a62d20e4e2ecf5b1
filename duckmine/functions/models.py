"""Training a model."""

from __future__ import annotations

from typing import Any

from duckmine.declare import REQUIRED, Call, Columns, Groups, Parts, TooFewRows, checkpoint, np, summary_function
from duckmine.models.arguments import ReadLater, Target, TrainingFeatures, method_of, recipe_of
from duckmine.models.census import Labelled
from duckmine.models.model import Model
from duckmine.models.signature import features_sql
from duckmine.models.storage import STORED, write_models
from duckmine.models.training import fit_model, fit_parts, obstacle


def _prediction_type(call: Call) -> str:
    return {"regression": "DOUBLE", "clustering": "INTEGER"}.get(method_of(call).task) or call["target"].column.type


def _model_columns(call: Call, columns: dict[str, str]) -> dict[str, str]:
    first = {name: columns[name] for name in ("format_version", "method", "target")}
    typed = {
        "features": features_sql(call["features"].features),
        "classes": f"{columns.pop('classes')}::{_prediction_type(call)}[]",
    }
    return first | typed | columns


def _written(call: Call, models: list[Model]) -> Columns:
    target = None if method_of(call).task == "clustering" else call["target"].column.name
    return write_models(models, target, _prediction_type(call))


def _has_passes(call: Call) -> bool:
    return obstacle(recipe_of(call)) is None


def _labelled(data: dict[str, Any]) -> Labelled:
    return Labelled(data["features"], data.get("target"))


def _train_in_passes(call: Call, parts: Parts) -> Columns:
    if refusal := obstacle(recipe := recipe_of(call)):
        raise refusal
    return _written(call, [fit_parts(recipe, parts.through(_labelled))])


@summary_function(
    returns={**STORED, "classes": "VARCHAR[]"},
    example="FROM train('customers', ['age', 'visits', 'region'], target := 'churned', method := 'naive_bayes')",
    finish=_model_columns,
    in_passes=_train_in_passes,
    has_passes=_has_passes,
)
def train(
    call: Call,
    groups: Groups,
    features: TrainingFeatures,
    target: Target = False,
    method: ReadLater = REQUIRED,
    options: ReadLater = None,
    preprocess: ReadLater = None,
) -> Columns:
    """A model: an ordinary table with one row for each group, to store and to pass to `predict`.

    `method` is 'linear_regression', 'logistic_regression', 'naive_bayes', 'regression_tree', 'classification_tree',
    'regression_forest', 'classification_forest', 'adaboost' or 'kmeans' (which has no `target`), and `options` is a
    struct of its settings. Every classifier also takes `balance: true` and `self_train: 0.9`. `preprocess` is a struct
    of steps that the model learns and replays, such as `{impute: 'knn', standardize: true}` or
    `{text: 'body', stem: true, weight: 'tfidf'}`. Rows with a NULL target are left out, unless the model self-trains.
    """
    recipe, fitted = recipe_of(call), {}
    for index in range(len(groups)):
        checkpoint(index, len(groups))
        rows = slice(groups.offsets[index], groups.offsets[index + 1])
        try:
            fitted[index] = fit_model(recipe, features[rows], None if target is None else target[rows])
        except TooFewRows:
            if not call.by:
                raise
    return {**_written(call, list(fitted.values())), "group": np.array(list(fitted), int)}
