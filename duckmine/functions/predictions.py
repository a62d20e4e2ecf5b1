"""Predicting with a model, and saying why."""

from __future__ import annotations

from duckmine.declare import AnyColumn, Call, Count, Source, sql_function
from duckmine.models.applying.class_argument import Label
from duckmine.models.applying.explain_step import plan_explaining
from duckmine.models.applying.predict_step import plan_predicting
from duckmine.models.format.reading import ModelSource


@sql_function(
    example="WITH model AS (FROM train('customers', ['age', 'visits'], target := 'churned', method := 'naive_bayes'))\n"
    "SELECT id, prediction, probabilities['true'] AS risk FROM predict('customers', 'model') LIMIT 5",
    rows=True,
)
def predict(source: Source, model: ModelSource, call: Call) -> str:
    """Adds `prediction`, and for a classifier `probabilities`, a MAP from each label as text (otherwise NULL).

    `model` names the result of `train`. Columns match by name. The prediction has the target's type for a classifier,
    is an INTEGER for k-means, and else a DOUBLE. A row with a missing value gets NULL, unless the method or
    `preprocess` handles those. Values match by value, whatever their type, case and outer spaces. An unseen category
    has the average effect in a linear or logistic model, is strange to an isolation forest, and counts as missing
    elsewhere. `by` is by default the model's group columns that the source has. A group with no model gets NULL.
    """
    return plan_predicting(call, model)


@sql_function(
    example="WITH model AS (FROM train('customers', ['age', 'visits', 'region'], 'churned', options := {rounds: 20}))\n"
    "FROM explain_predictions('customers', 'model', 'id', top := 2) LIMIT 6"
)
def explain_predictions(
    source: Source, model: ModelSource, id: AnyColumn, call: Call, top: Count | None = None, class_: Label | None = None
) -> str:
    """Says why each row got its score, with a row for each `id` and `feature`.

    `value` is the feature's value as text, and `contribution` is how far it moved the score (its exact Shapley value).
    `rank` orders a row's contributions by size, and `top` keeps the largest. The `baseline` and all of a row's
    contributions add up to its score. The score is the prediction of a regression or an isolation forest, the
    probability for a classification tree or forest, and the log odds for other classifiers. `class` is the label that
    is explained: by default the second of two, and otherwise the predicted one.

    A category is one feature. A text or MAP gets a row for each term that it has, such as `body[refund]`, and one more
    for all those that it lacks. A row that `predict` cannot score gets one row of NULLs.
    """
    return plan_explaining(call, model, id)
