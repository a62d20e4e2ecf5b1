"""Predicting with a model."""

from __future__ import annotations

from duckmine.declare import Call, Source, sql_function
from duckmine.models.scoring import plan_predicting
from duckmine.models.storage import ModelSource


@sql_function(
    example="WITH model AS (FROM train('customers', ['age', 'visits'], target := 'churned', method := 'naive_bayes'))\n"
    "SELECT id, prediction, probabilities['true'] AS risk FROM predict('customers', 'model') LIMIT 5",
    rows=True,
)
def predict(source: Source, model: ModelSource, call: Call) -> str:
    """Adds `prediction`, and for a classifier `probabilities`, a MAP from each label as text (otherwise NULL).

    `model` names the result of `train`. Columns match by name. The prediction has the target's type for a classifier,
    is an INTEGER for k-means, and else a DOUBLE. A row with a gap gets NULL unless the method or `preprocess` handles
    gaps. Values match by value, whatever their type, case and outer spaces. An unseen category has the average effect
    in a linear or logistic model, and counts as a gap elsewhere. Pass `by` as in training; a group with no model gets
    NULL.
    """
    return plan_predicting(call, model)
