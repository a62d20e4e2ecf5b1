"""What a trained model says of itself."""

from __future__ import annotations

from duckmine.core.arrow import Columns
from duckmine.models.model import Model
from duckmine.models.reading import model_function
from duckmine.runtime.lazy import np

_BAYES = "WITH model AS (FROM train('customers', ['age', 'visits', 'region'], 'churned', 'naive_bayes'))\n"


@model_function(returns={"metric": "VARCHAR", "value": "DOUBLE"}, example=_BAYES + "FROM model_summary('model')")
def model_summary(model: Model) -> Columns:
    """Figures of the fit, as `metric` and `value`: `rows` for every model, and then those of its method.

    Linear regression has `r2`, `adj_r2`, `sigma`, `f`, `df_residual`, `rss`, `aic` and `bic`. Logistic regression has
    `deviance`, `null_deviance`, `r2` (McFadden's), `df_residual`, `aic`, `bic` and `separation`. k-means has `sse`.
    """
    figures = {"rows": model.rows} | ({"classes": len(model.labels)} if model.method.task == "classification" else {})
    figures_of_method = model.method.summary(model)
    return {"metric": [*figures, *figures_of_method], "value": [*figures.values(), *figures_of_method.values()]}


@model_function(returns={"feature": "VARCHAR", "importance": "DOUBLE"}, example=_BAYES + "FROM importance('model')")
def importance(model: Model) -> Columns:
    """Each `feature` and its `importance`, highest first, as shares that sum to 1 (all 0 if none matters).

    A list has a row for each position, and a MAP or text one for each term, such as `body[refund]`.
    """
    values = model.method.importance(model)
    order = np.argsort(-values, kind="stable")
    return {"feature": [model.names[index] for index in order], "importance": values[order] / (values.sum() or 1)}
