"""What a trained model says of itself."""

from __future__ import annotations

import itertools
from typing import Any

from duckmine.declare import Call, Columns, UserError, np, sql_function
from duckmine.models.applying.class_argument import LastLabel, class_places
from duckmine.models.applying.describing import model_function
from duckmine.models.applying.importance_step import HeldOut, WeighedModel, plan_importance
from duckmine.models.methods.kmeans import level_shares
from duckmine.models.model import Model
from duckmine.models.sql.expression import DialectName, ModelSql
from duckmine.runtime.stacks import alike

_BAYES = "WITH model AS (FROM train('customers', ['age', 'visits', 'region'], 'churned', 'naive_bayes'))\n"


@model_function(
    returns={"metric": "VARCHAR", "value": "DOUBLE"}, example=_BAYES + "FROM model_summary('model')", takes_stacks=True
)
def model_summary(model: Model) -> Columns:
    """Gives the figures of a model's fit, as `metric` and `value`: `rows` first, and then those of its method.

    `entities` counts the sets of rows that belong together, by the columns that the model's `options` name.
    Linear regression has `r2`, `adj_r2`, `sigma`, `f`, `df_residual`, `rss`, `aic` and `bic`. Logistic regression has
    `deviance`, `null_deviance`, `r2` (McFadden's), `df_residual`, `aic`, `bic` and `separation`. k-means has `sse`.
    """
    figures: dict[str, Any] = {"rows": model.rows}
    if model.method.task == "classification":
        figures["classes"] = len(model.labels)
    if "entities" in model.parameters:
        figures["entities"] = model["entities"][0]
    figures |= model.method.summary(model)
    values = np.empty((*model.stack, len(figures)))
    for place, value in enumerate(figures.values()):
        values[..., place] = value
    return {"metric": list(figures), "value": values}


@sql_function(example=_BAYES + "FROM importance('model')", draws=True)
def importance(call: Call, model: WeighedModel, reference: HeldOut | None = None) -> str:
    """Gives each `feature` and its `importance`, highest first, as shares that sum to 1 (all 0 if none matters).

    A list has a row for each position, and a MAP or text one for each term, such as `body[refund]`.

    With `reference`, a table of rows that the model has not seen, it is permutation importance, which does not favour
    features with many values. Each feature's values are shuffled among those rows, a list or text as a whole. That adds
    `loss_increase`, the rise in the squared error of the predictions or probabilities, and its `std_error`.
    """
    return plan_importance(call, reference)


@model_function(
    returns={"term": "VARCHAR", **dict.fromkeys(("estimate", "std_error", "statistic", "p_value"), "DOUBLE")},
    example="WITH model AS (FROM train('customers', ['visits', 'income', 'region'], 'spend', 'linear_regression'))\n"
    "FROM coefficients('model')",
    takes_stacks=True,
)
def coefficients(model: Model) -> Columns:
    """Gives each `term` of a linear or logistic model, with its `estimate`, `std_error`, `statistic` and `p_value`.

    Terms read `(intercept)`, `age` and `season=spring`; the first level in sort order is the baseline. `statistic` is t
    or z. A term that the earlier ones wholly explain has a NULL estimate. Under `l2`, `balance`, `self_train` or
    `together` there are only estimates. A logistic model gives the log odds of the second class against the first. With
    more classes, each term starts with its class, as in `virginica:width`.
    """
    from duckmine.models.methods.regression import Regression, has_inference, term_names

    if not isinstance(model.method, Regression):
        raise UserError(f"a model of method {model.method.name!r} has no coefficients; use importance")
    included = alike(model["included"], model.stack) > 0
    terms = list(itertools.compress(term_names(model), included))
    estimates, errors = (
        model[name][..., included, :].mT.reshape(*model.stack, -1) for name in ("estimates", "std_errors")
    )
    if not has_inference(model):
        errors = np.full(errors.shape, np.nan)
    with np.errstate(all="ignore"):
        statistics = estimates / errors
    return {
        "term": [f"{label}:{term}" for label in model.labels[1:] for term in terms] if model.labels[2:] else terms,
        "estimate": estimates,
        "std_error": errors,
        "statistic": statistics,
        "p_value": model.method.p_values(model, statistics),
    }


@model_function(
    returns={"cluster": "INTEGER", "size": "BIGINT", "feature": "VARCHAR", "value": "DOUBLE"},
    example="WITH model AS (FROM train('customers', ['age', 'income'], method := 'kmeans', "
    "options := {k: 4, standardize: true}))\nFROM centroids('model')",
    takes_stacks=True,
)
def centroids(model: Model) -> Columns:
    """Gives the centres of a k-means model, as `cluster`, `size`, `feature`, and `value` in the source's units.

    A category has a row for each level, such as `region=north`, with its share of the cluster. For a feature that
    `preprocess` takes the `log` of, the value is a geometric mean. Under the metric 'cosine' a centre is a direction,
    which has length 1 before any scaling is undone.
    """
    if model.method.name != "kmeans":
        raise UserError(f"a model of method {model.method.name!r} has no centroids; train one with method := 'kmeans'")
    centers = model["centers"] * model["unit"][..., None, :] + model["shift"][..., None, :]
    shares = iter(np.moveaxis(level_shares(model), -1, 0))
    names, values = [], []
    for index, (name, levels) in enumerate(zip(model.names, model.levels, strict=True)):
        if levels is None:
            names.append(name)
            values.append(model.in_source_units(index, centers[..., index]))
        else:
            names += [f"{name}={level}" for level in levels]
            values += itertools.islice(shares, len(levels))
    clusters = np.arange(len(model.labels)).repeat(len(names))
    return {
        "cluster": clusters + 1,
        "size": model["sizes"][..., clusters],
        "feature": names * len(model.labels),
        "value": np.stack(values, axis=-1).reshape(*model.stack, -1),
    }


@model_function(
    returns={"sql": "VARCHAR"},
    example="WITH model AS (FROM train('customers', ['visits', 'region'], 'spend', 'linear_regression'))\n"
    "FROM model_sql('model', dialect := 'postgres')",
)
def model_sql(model: Model, dialect: DialectName = "duckdb", class_: LastLabel | None = None) -> Columns:
    """Writes a model as `sql`: one plain expression over the feature columns, which equals `prediction`.

    The expression needs no duckmine. With `class`, one of a classifier's labels, it is the probability of that class
    instead. It includes the steps of `preprocess`, and the rules for missing values and unseen categories. `dialect` is
    'duckdb', 'postgres', 'sqlite', 'mysql', 'spark', 'databricks', 'clickhouse', 'bigquery', 'snowflake' or 'tsql'.

    A model is refused if it has a MAP or text feature, imputes by 'knn' or 'regression', is too large, or needs
    something that the dialect cannot express.
    """
    written = ModelSql(model, dialect)
    if class_ is None:
        return {"sql": [written.prediction()]}
    return {"sql": [written.probability(int(class_places(class_, [model])[0]))]}
